/* The assembly that the test programs need, for each CPU. support/cpu.py is the other half. */
#include <sys/syscall.h>

#define LABEL(name) ".globl " #name "; " #name ": "
#define FUNCTION(name, body) \
    __asm__(".text; .type " #name ", @function;" LABEL(name) body "; .size " #name ", .-" #name)
#define TEXT_OF(value) #value
#define NUMBER(macro) TEXT_OF(macro)

#ifdef __aarch64__

#define CALL "bl "
#define SYSCALL "svc #0"
#define SYSCALL_NUMBER(number) "mov x8, #" NUMBER(number) ";"
#define SIGRETURN SYSCALL_NUMBER(SYS_rt_sigreturn) SYSCALL
#define LOAD_INT "ldr w0, [x0];"
#define WIDE_INT "ldr w0, 1f; ret; 1: .word 0x12345678"
#define OPEN_FRAME "stp x29, x30, [sp, #-16]!;"
#define CLOSE_FRAME "ldp x29, x30, [sp], #16;"
#define LOSE_FRAME "mov x29, #0; mov x9, sp; and sp, x9, #-32;"
#define UNDEFINED "udf #0"
#define ARGUMENT_REGISTERS "x0", "x1", "x2", "x3", "x4"
#define CALL_CLOBBERS ARGUMENT_REGISTERS, "x30"
#define SPOIL_REGISTERS() __asm__ volatile("movi v7.16b, #255; mov x11, #-1" ::: "v7", "x11")

#define CONTEXT_PC(context) (((ucontext_t *)(context))->uc_mcontext.pc)
/* The trap does not advance the pc, so its handler must. */
#define OWN_TRAP "brk #0"
#define PASS_OWN_TRAP(context) (CONTEXT_PC(context) += 4)

/* There is only clone, and the return address is safe from a vfork's child in its register. */
#define RAW_FORK(label) "mov x0, #17; mov x1, #0;" SYSCALL_NUMBER(SYS_clone) label "svc #0; ret"
#define RAW_VFORK(label) "mov x0, #0x4111; mov x1, #0;" SYSCALL_NUMBER(SYS_clone) label "svc #0; ret"

/* stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; udf #0 */
#define CODE_WITH_FRAME_POINTER "\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x00\x00\x3f\xd6\0\0\0\0"
/* bl .+12; br x9; nop; ret, to be entered 16 bytes further on, at: mov x9, x30; b .-20 */
#define CODE_THAT_CALLS \
    "\x03\0\0\x94\x20\x01\x1f\xd6\x1f\x20\x03\xd5\xc0\x03\x5f\xd6\xe9\x03\x1e\xaa\xfb\xff\xff\x17"
#define CODE_THAT_CALLS_ENTRY 16

#elif defined __i386__

#define CALL "call "
/* These two make a function's first three arguments those of the system call. */
#define SYSCALL "int $0x80; pop %ebx"
#define SYSCALL_NUMBER(number) \
    "push %ebx; mov 8(%esp), %ebx; mov 12(%esp), %ecx; mov 16(%esp), %edx; mov $" NUMBER(number) ", %eax;"
#define SIGRETURN "pop %eax; mov $119, %eax; int $0x80"
#define LOAD_INT "mov (%eax), %eax;"
#define WIDE_INT "mov $0x12345678, %eax; ret"
#define OPEN_FRAME "sub $12, %esp;"
#define CLOSE_FRAME "add $12, %esp;"
#define LOSE_FRAME "xor %ebp, %ebp; and $-16, %esp;"
#define UNDEFINED "ud2"
#define ARGUMENT_REGISTERS "eax", "ecx", "edx"
#define CALL_CLOBBERS ARGUMENT_REGISTERS
#define SPOIL_REGISTERS() __asm__ volatile("pcmpeqb %%xmm7, %%xmm7; fld1; mov $-1, %%ecx" ::: "ecx")

#define CONTEXT_PC(context) (((ucontext_t *)(context))->uc_mcontext.gregs[REG_EIP])
#define OWN_TRAP "int3"
#define PASS_OWN_TRAP(context) ((void)0)

#define RAW_FORK(label) "mov $" NUMBER(SYS_fork) ", %eax;" label "int $0x80; ret"
#define RAW_VFORK(label) "pop %ecx; mov $" NUMBER(SYS_vfork) ", %eax;" label "int $0x80; push %ecx; ret"

/* push %ebp; mov %esp, %ebp; call *8(%ebp); ud2 */
#define CODE_WITH_FRAME_POINTER "\x55\x89\xe5\xff\x55\x08\x0f\x0b"
/* call .+7; ret; nop; ret */
#define CODE_THAT_CALLS "\xe8\2\0\0\0\xc3\x90\xc3"
#define CODE_THAT_CALLS_ENTRY 0

#else

#define CALL "call "
#define SYSCALL "syscall"
#define SYSCALL_NUMBER(number) "mov $" NUMBER(number) ", %eax;"
#define SIGRETURN "mov $15, %rax; syscall"
#define LOAD_INT "mov (%rdi), %eax;"
#define WIDE_INT "mov $0x12345678, %eax; ret"
#define OPEN_FRAME "push %rax;"
#define CLOSE_FRAME "pop %rcx;"
#define LOSE_FRAME "xor %ebp, %ebp; and $-16, %rsp;"
#define UNDEFINED "ud2"
#define ARGUMENT_REGISTERS "rdi", "rsi", "rdx", "rcx", "rax"
#define CALL_CLOBBERS ARGUMENT_REGISTERS
#define SPOIL_REGISTERS() \
    __asm__ volatile("pcmpeqb %%xmm7, %%xmm7; fld1; mov $-1, %%r11" ::: "xmm7", "r11")

#define CONTEXT_PC(context) (((ucontext_t *)(context))->uc_mcontext.gregs[REG_RIP])
#define OWN_TRAP "int3"
#define PASS_OWN_TRAP(context) ((void)0)

/* A vfork's child would overwrite the return address on the stack. */
#define RAW_FORK(label) SYSCALL_NUMBER(SYS_fork) label "syscall; ret"
#define RAW_VFORK(label) "pop %r8;" SYSCALL_NUMBER(SYS_vfork) label "syscall; push %r8; ret"

/* push %rbp; mov %rsp, %rbp; call *%rdi; ud2 */
#define CODE_WITH_FRAME_POINTER "\x55\x48\x89\xe5\xff\xd7\x0f\x0b"
/* call .+7; ret; nop; ret */
#define CODE_THAT_CALLS "\xe8\2\0\0\0\xc3\x90\xc3"
#define CODE_THAT_CALLS_ENTRY 0

#endif
