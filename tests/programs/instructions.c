/* Instructions that are awkward to step or to break on, each under a label. */
#include "common.h"

#define LABEL(name) ".globl " #name "; " #name ": "
#define FUNCTION(name, body) \
    __asm__(".text; .type " #name ", @function;" LABEL(name) body "; .size " #name ", .-" #name)

FUNCTION(nops, "nop;" LABEL(second_nop) "nop;" LABEL(third_nop) "nop;" LABEL(nops_return) "ret");
FUNCTION(wide, "movabs $0x1122334455667788, %rax; ret");
FUNCTION(flags, "pushfq; pop %rax; push %rax;" LABEL(pop_flags) "popfq; ret");
FUNCTION(fill, "mov %rsi, %rcx; mov $7, %al;" LABEL(repeated) "rep stosb;" LABEL(filled) "ret");
FUNCTION(own_pid, "mov $39, %eax;" LABEL(pid_syscall) "syscall;" LABEL(after_syscall) "ret");
FUNCTION(descend, "test %rdi, %rdi; jz 1f; dec %rdi;" LABEL(recursive_call) "call descend;"
                  LABEL(after_call) "inc %rdi; 1: mov %rdi, %rax; ret");

void nops(void), fill(char *, long);
long wide(void), flags(void), own_pid(void), descend(long);

static char buffer[1 << 22];

int main(void) {
    for (int i = 0; i < 3; i++) nops();
    fill(buffer, sizeof buffer);
    say("wide %lx, trap flag %ld, last %d, pid %d, depth %ld\n", wide(), flags() >> 8 & 1,
        buffer[sizeof buffer - 1], own_pid() == getpid(), descend(5));
    return 0;
}
