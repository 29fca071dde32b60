/* own_sigtrap handled|ignored: has plans for SIGTRAP, and a worker that blocks every signal. */
#include "common.h"

static volatile int done, traps;

VISIBLE void tick(void) { __asm__ volatile(""); }
static void on_trap(int number, siginfo_t *info, void *context) { traps++; }

static void *worker(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    say("ready\n");
    while (!done) tick();
    pthread_sigmask(SIG_BLOCK, NULL, &all);
    return (void *)(long)sigismember(&all, SIGTRAP);
}

int main(int argc, char **argv) {
    pthread_t id;
    void *blocked;
    if (!strcmp(argv[1], "ignored")) signal(SIGTRAP, SIG_IGN);
    else handle(SIGTRAP, on_trap, 0);
    pthread_create(&id, NULL, worker, NULL);
    await_line();
    done = 1;
    pthread_join(id, &blocked);
    raise(SIGTRAP);
    say("blocked %ld, traps %d\n", (long)blocked, traps);
    return 0;
}
