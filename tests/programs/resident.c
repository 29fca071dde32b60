// A container's main process, with a second thread. With an argument it has a child too, and with
// "nested" that child is the first of a PID namespace of its own.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    int named[2];
    char byte;
    umask(027);
    pthread_create(&thread, NULL, idle, NULL);
    if (argc > 1) {
        if (pipe(named) || (!strcmp(argv[1], "nested") && unshare(CLONE_NEWPID))) return 1;
        if (!fork()) {
            prctl(PR_SET_NAME, "worker");
            close(named[1]);
            idle(NULL);
        }
        close(named[1]);
        if (read(named[0], &byte, 1)) return 1;
    }
    puts("ready");
    fflush(stdout);
    idle(NULL);
}
