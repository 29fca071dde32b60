# A 32-bit program that needs no 32-bit C library.
.globl _start
_start:
    mov $1, %eax
    xor %ebx, %ebx
    int $0x80
