/* signals SCENE: a program that gets signals in one of several ways. */
#include "common.h"
#include "cpu.h"
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/time.h>

FUNCTION(load, LOAD_INT LABEL(loaded) "ret");
BY_REGISTER int load(void *);

static volatile int received;
static int *page;
static sigjmp_buf escape;

VISIBLE void tick(void) { __asm__ volatile(""); }
VISIBLE void on_signal(int number, siginfo_t *info, void *context) {
    received++;
    if (number == SIGTRAP) PASS_OWN_TRAP(context);
    if (number == SIGRTMIN) say("queued %d\n", info->si_value.sival_int);
    else if (number != SIGALRM) say("got %d\n", number);
}
static void repair(int number, siginfo_t *info, void *context) { mprotect(page, 4096, PROT_READ); }
static void bail_out(int number, siginfo_t *info, void *context) { siglongjmp(escape, 1); }

int main(int argc, char **argv) {
    const char *scene = argv[1];
    int plain[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGRTMIN};
    for (int i = 0; i < 4; i++) handle(plain[i], on_signal, SA_RESTART);
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(scene, "raise")) {
        raise(SIGUSR1);
    } else if (!strcmp(scene, "tick")) {
        tick();
    } else if (!strcmp(scene, "crash")) {
        load((void *)0x1234);
    } else if (!strcmp(scene, "trap")) {
        handle(SIGTRAP, on_signal, 0);
        __asm__ volatile(LABEL(own_trap) OWN_TRAP);
    } else if (!strcmp(scene, "repair")) {
        handle(SIGSEGV, repair, 0);
        say("ready\n");
        await_line();
        for (int i = 0; i < 5; i++) load(page), mprotect(page, 4096, PROT_NONE);
    } else if (!strcmp(scene, "longjmp")) {
        handle(SIGSEGV, bail_out, 0);
        for (volatile int i = 0; i < 5; i++)
            if (!sigsetjmp(escape, 1)) load(page);
    } else if (!strcmp(scene, "timer")) {
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
        for (int i = 0; i < 2000; i++) tick();
        setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
        say("alarms %s\n", received ? "came" : "never came");
    }
    say("done\n");
    return 0;
}
