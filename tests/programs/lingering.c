/* lingering SCENE: between two lines of input, it is somewhere awkward for a debugger to leave. */
#include "common.h"
#include "cpu.h"
#include <sys/mman.h>
#include <ucontext.h>

FUNCTION(load, LOAD_INT "ret");
FUNCTION(call_out, OPEN_FRAME LABEL(at_call) CALL "linger;" CLOSE_FRAME "ret");
BY_REGISTER int load(void *), call_out(void);

static int *page;

VISIBLE int linger(void) {
    say("lingering\n");
    await_line();
    return 42;
}

static void repair(int number, siginfo_t *info, void *context) {
    greg_t pc = CONTEXT_PC(context);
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
