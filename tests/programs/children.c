/* children SCENE: makes a child or runs another program, with work() called on every side. */
#include "common.h"
#include <sched.h>

VISIBLE BY_REGISTER int work(int n) { return n + 1; }

static int in_clone(void *unused) { return work(6); }

static void *run_again(void *program) {
    execl(program, program, "plain", NULL);
    return NULL;
}

static void *outlive(void *main_thread) {
    pthread_join(*(pthread_t *)main_thread, NULL);
    say("ready\n");
    await_line();
    exit(work(2));
}

int main(int argc, char **argv) {
    static char stack[1 << 16];
    static pthread_t id, self;
    const char *scene = argv[1];
    pid_t child;
    work(0);
    if (!strcmp(scene, "fork")) {
        if (!(child = fork())) _exit(work(6));
        report_child(scene, child);
    } else if (!strcmp(scene, "vfork")) {
        if (!(child = vfork())) _exit(work(6));
        report_child(scene, child);
    } else if (!strcmp(scene, "clone")) {
        report_child(scene, clone(in_clone, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL));
    } else if (!strcmp(scene, "system")) {
        say("system exited %d\n", WEXITSTATUS(system("exit 7")));
    } else if (!strcmp(scene, "exec")) {
        run_again(argv[0]);
    } else if (!strcmp(scene, "thread-exec")) {
        pthread_create(&id, NULL, run_again, argv[0]);
        pause();
    } else if (!strcmp(scene, "main-exits")) {
        self = pthread_self();
        pthread_create(&id, NULL, outlive, &self);
        pthread_exit(NULL);
    } else if (!strcmp(scene, "stuck")) {
        /* A vfork parent sleeps uninterruptibly until its child ends. */
        if (!(child = vfork())) _exit(write(STDOUT_FILENO, "ready\n", 6) && await_line());
        report_child(scene, child);
    }
    work(1);
    say("%s done\n", scene);
    return 0;
}
