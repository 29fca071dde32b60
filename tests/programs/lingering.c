/* lingering SCENE: between two lines of input, it is somewhere awkward for a debugger to leave. */
#include "common.h"
#include <sys/mman.h>
#include <ucontext.h>

__asm__(".text; .globl load; .type load, @function; load: mov (%rdi), %eax; ret; .size load, .-load;"
        ".type call_out, @function; call_out: push %rax; .globl at_call; at_call: call linger;"
        "pop %rcx; ret; .size call_out, .-call_out");
int load(void *), call_out(void);

static int *page;

VISIBLE int linger(void) {
    say("lingering\n");
    await_line();
    return 42;
}

static void repair(int number, siginfo_t *info, void *context) {
    greg_t pc = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    linger();
    if (pc != (greg_t)load || info->si_addr != page) say("the fault was elsewhere\n");
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    *page = 42;
}

static void describe(int number, siginfo_t *info, void *context) {
    say("code %d, sender %d, value %d\n", info->si_code, info->si_pid, info->si_value.sival_int);
}

int main(int argc, char **argv) {
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, repair, 0);
    handle(SIGRTMIN, describe, SA_RESTART);
    say("ready\n");
    await_line();
    say("got %d\n", strcmp(argv[1], "fault") ? call_out() : load(page));
    return 0;
}
