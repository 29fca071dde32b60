/* An application for a sidecar to debug. Process 1 only starts it, and says how it ended.
   It does what each line of its input says. */
#include "common.h"
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sched.h>

long price = 7;
const char motto[] = "read only, and longer than a word";
char *hidden;

VISIBLE long quote(long count) {
    return count * price; // quoting
}

static void greet(int number, siginfo_t *info, void *context) { say("signalled\n"); }

static void obey(const char *line, char **argv) {
    pid_t child;
    if (!strcmp(line, "quote\n")) {
        say("%ld\n", quote(6)); // asking
    } else if (!strcmp(line, "fork\n")) {
        if (!(child = fork())) _exit(quote(1));
        report_child("child", child);
    } else if (!strcmp(line, "vfork\n")) {
        if (!(child = vfork())) _exit(quote(1));
        report_child("child", child);
    } else if (!strcmp(line, "exec\n")) {
        execv(argv[0], argv);
    } else if (!strcmp(line, "hide\n")) {
        prctl(PR_SET_DUMPABLE, 0);
        say("hidden\n");
    } else if (!strcmp(line, "stick\n")) {
        /* No debugger can stop it until the child has had a line. */
        if (!(child = syscall(SYS_clone, CLONE_VFORK | CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0))) {
            say("stuck\n");
            _exit(!await_line());
        }
        waitpid(child, NULL, 0);
        say("%ld\n", quote(6));
    }
}

int main(int argc, char **argv) {
    pid_t child = getpid() == 1 ? fork() : 0;
    if (child) {
        report_child("tenant", child);
        for (;;) pause();
    }
    /* This leaves a gap between the environment and the auxiliary vector. */
    unsetenv("PATH");
    hidden = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    strcpy(hidden + 4090, "across two pages");
    mprotect(hidden + 4096, 4096, PROT_NONE);
    handle(SIGUSR1, greet, SA_RESTART);
    say("ready %d\n", getpid());
    for (char line[32]; fgets(line, sizeof line, stdin);) obey(line, argv);
    return 0;
}
