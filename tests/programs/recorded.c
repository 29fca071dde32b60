/* Makes calls that a test records. `recorded HOW CALLS [THREADS ROUNDS]` */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long calls;
static volatile long latest;

__attribute__((noipa)) void pair(long who, int number) { latest = who * 1000003 + number; }

__attribute__((noipa)) void finished(void) { latest = 0; }

static void *work(void *who) {
    for (long number = 0; number < calls; number++)
        pair((long)who, -number);
    return NULL;
}

/* Each thread is replaced as soon as it ends, so its successor gets its thread pointer. */
static void relay(int width, int rounds) {
    pthread_t threads[width];
    for (long who = 0; who < width * (rounds + 1); who++) {
        if (who >= width)
            pthread_join(threads[who % width], NULL);
        if (who < width * rounds)
            pthread_create(&threads[who % width], NULL, work, (void *)who);
    }
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    calls = atol(argv[2]);
    if (!strcmp(how, "gated")) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    if (argc > 3)
        relay(atoi(argv[3]), atoi(argv[4]));
    else
        work(NULL);
    if (!strcmp(how, "exec"))
        execl("/bin/true", "true", NULL);
    if (!strcmp(how, "crash"))
        *(volatile int *)8 = 0;
    if (!strcmp(how, "kill"))
        kill(getpid(), SIGKILL);
    if (!strcmp(how, "gated")) {
        puts("done");
        fflush(stdout);
        getchar();
    }
    finished();
    return 0;
}
