/* threads COUNT [MEGABYTES]: that many threads, each blocked in read() under 24 frames, libc's
   included, and so much memory in use. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile long sink;
static char *volatile block;

__attribute__((noipa)) static void descend(int left) {
    char c;
    if (left) descend(left - 1);
    else if (read(STDIN_FILENO, &c, 1) <= 0) _exit(0);
    sink++;
}

static void *work(void *unused) {
    descend(19);
    return unused;
}

int main(int argc, char **argv) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (long count = atol(argv[1]); count > 1; count--)
        if (pthread_create(&(pthread_t){0}, &small, work, NULL)) return 1;
    for (long left = argc > 2 ? atol(argv[2]) : 0; left; left--)
        memset(block = malloc(1 << 20), 1, 1 << 20);
    puts("ready");
    fflush(stdout);
    descend(18);
    return 0;
}
