/* spawners SCENE: after a line of input, makes threads or children in one of several ways. */
#include "common.h"
#include "cpu.h"
#include <spawn.h>

FUNCTION(raw_fork, RAW_FORK(LABEL(at_fork)));
FUNCTION(raw_vfork, RAW_VFORK(LABEL(at_vfork)));
FUNCTION(raw_execve, SYSCALL_NUMBER(SYS_execve) LABEL(at_execve) SYSCALL "; ret");
__attribute__((returns_twice)) long raw_fork(void), raw_vfork(void);
long raw_execve(char *, char **, char **);

static char *again[] = {NULL, "again", NULL};
static volatile long failed, spins;
static int requests[2];

VISIBLE BY_REGISTER int work(int n) { return n + 1; }

static void *call_work(void *unused) { return work(0), unused; }

static void *spin(void *unused) {
    for (;; usleep(100)) spins++;
}

static void *spawn_many(void *by_vfork) {
    for (int i = 0; i < 10; i++) {
        int status;
        pid_t child;
        if (!by_vfork) posix_spawn(&child, again[0], NULL, NULL, again, environ);
        else if (!(child = vfork())) usleep(1000), _exit(work(6));
        work(0);
        if (waitpid(child, &status, 0) != child || status != 7 << 8) failed = 1;
    }
    return NULL;
}

VISIBLE void serve(int request) { say("served %c\n", request); }

int main(int argc, char **argv) {
    const char *scene = argv[1];
    pthread_t ids[4];
    pid_t child;
    again[0] = argv[0];
    if (!strcmp(scene, "again")) return work(6);
    pthread_create(ids, NULL, spin, NULL);
    say("ready\n");
    await_line();
    if (!strcmp(scene, "thread")) {
        pthread_create(ids, NULL, call_work, NULL);
        pthread_join(ids[0], NULL);
    } else if (!strcmp(scene, "fork") || !strcmp(scene, "vfork")) {
        if (!(child = *scene == 'f' ? raw_fork() : raw_vfork())) _exit(work(6));
        report_child("child", child);
    } else if (!strcmp(scene, "execve")) {
        raw_execve(again[0], again, environ);
    } else if (!strcmp(scene, "many")) {
        for (long i = 0; i < 4; i++) pthread_create(&ids[i], NULL, spawn_many, (void *)(i % 2));
        for (long i = 0; i < 4; i++) pthread_join(ids[i], NULL);
    } else if (!strcmp(scene, "prefork")) {
        /* Each worker takes one request from a queue that they share. */
        char request;
        pipe(requests);
        for (int i = 0; i < 3; i++)
            if (!fork()) read(requests[0], &request, 1), serve(request), _exit(0);
        write(requests[1], "abc", 3);
        for (int status; wait(&status) > 0;) failed |= status;
    }
    say("%s\n", failed ? "failed" : "done");
    return 0;
}
