/* Instructions that are awkward to step or to break on, each under a label. */
#include "common.h"
#include "cpu.h"

FUNCTION(nops, "nop;" LABEL(second_nop) "nop;" LABEL(third_nop) "nop;" LABEL(nops_return) "ret");
#ifdef __i386__
FUNCTION(own_pid, "mov $20, %eax;" LABEL(pid_syscall) "int $0x80;" LABEL(after_syscall) "ret");
#else
FUNCTION(own_pid, SYSCALL_NUMBER(SYS_getpid) LABEL(pid_syscall) SYSCALL ";" LABEL(after_syscall) "ret");
#endif
#ifdef __aarch64__
FUNCTION(wide, "ldr x0, 1f; ret; 1: .quad 0x1122334455667788");
FUNCTION(flags, "mrs x0, nzcv; mov x1, x0; mov x0, x1;" LABEL(pop_flags) "msr nzcv, x0; ret");
FUNCTION(fill, "mov w2, #7; add x0, x0, x1; sturb w2, [x0, #-1]; ret");
FUNCTION(descend, OPEN_FRAME "cbz x0, 1f; sub x0, x0, #1;" LABEL(recursive_call) "bl descend;"
                  LABEL(after_call) "add x0, x0, #1; 1:" CLOSE_FRAME "ret");
#elif defined __i386__
FUNCTION(wide, "mov $0x55667788, %eax; mov $0x11223344, %edx; ret");
FUNCTION(flags, "pushf; pop %eax; push %eax;" LABEL(pop_flags) "popf; ret");
FUNCTION(fill, "mov %edi, %edx; mov 4(%esp), %edi; mov 8(%esp), %ecx; mov $7, %al;"
               LABEL(repeated) "rep stosb;" LABEL(filled) "mov %edx, %edi; ret");
FUNCTION(descend, "test %eax, %eax; jz 1f; dec %eax;" LABEL(recursive_call) "call descend;"
                  LABEL(after_call) "inc %eax; 1: ret");
#else
FUNCTION(wide, "movabs $0x1122334455667788, %rax; ret");
FUNCTION(flags, "pushfq; pop %rax; push %rax;" LABEL(pop_flags) "popfq; ret");
FUNCTION(fill, "mov %rsi, %rcx; mov $7, %al;" LABEL(repeated) "rep stosb;" LABEL(filled) "ret");
FUNCTION(descend, "test %rdi, %rdi; jz 1f; dec %rdi;" LABEL(recursive_call) "call descend;"
                  LABEL(after_call) "inc %rdi; 1: mov %rdi, %rax; ret");
#endif

void nops(void), fill(char *, long);
long long wide(void);
long flags(void), own_pid(void);
BY_REGISTER long descend(long);

static char buffer[1 << 22];

int main(void) {
    for (int i = 0; i < 3; i++) nops();
    fill(buffer, sizeof buffer);
    long depth = descend(5), pid = own_pid(), trap_flag = flags() >> 8 & 1;
    say("wide %llx, trap flag %ld, last %d, pid %d, depth %ld\n", wide(), trap_flag,
        buffer[sizeof buffer - 1], pid == getpid(), depth);
    return 0;
}
