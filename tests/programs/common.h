/* What the test programs share. A test finds its places by symbol, so these must not be inlined. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define VISIBLE __attribute__((noinline, used))
/* For a function whose first argument a test, or assembly, looks for in a register. */
#ifdef __i386__
#define BY_REGISTER __attribute__((regparm(1)))
#else
#define BY_REGISTER
#endif

/* Unbuffered, so that a fork does not repeat it and a test can wait for it. */
#define say(...) dprintf(STDOUT_FILENO, __VA_ARGS__)

/* Returns 0 at the end of the input. */
static inline int await_line(void) {
    char c;
    while (read(STDIN_FILENO, &c, 1) == 1)
        if (c == '\n') return 1;
    return 0;
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    sigaction(number, &action, NULL);
}

static inline void report_child(const char *what, pid_t child) {
    int status;
    waitpid(child, &status, 0);
    if (WIFEXITED(status)) say("%s exited %d\n", what, WEXITSTATUS(status));
    else say("%s killed %d\n", what, WTERMSIG(status));
}
