/* Threads blocked in system calls that a stop interrupts. A line of input ends them all. */
#include "common.h"
#include "cpu.h"
#include <sys/epoll.h>

FUNCTION(raw_read, SYSCALL_NUMBER(SYS_read) LABEL(read_syscall) SYSCALL "; ret");
long raw_read(int, void *, long);

static int wake[2];

VISIBLE void escape(void) { say("escaped\n"), _exit(0); }

static void *poller(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, wake[0], &event);
    return (void *)(long)epoll_wait(epoll, &event, 1, -1);
}

static void *signal_waiter(void *set) { return (void *)(long)sigwaitinfo(set, NULL); }

int main(void) {
    sigset_t set;
    pthread_t ids[2];
    void *polled, *waited;
    char line[64];
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    if (pipe(wake)) return 1;
    pthread_create(&ids[0], NULL, poller, NULL);
    pthread_create(&ids[1], NULL, signal_waiter, &set);
    say("ready\n");
    long count = raw_read(STDIN_FILENO, line, sizeof line);
    if (write(wake[1], "", 1) != 1) return 1;
    pthread_kill(ids[1], SIGUSR1);
    pthread_join(ids[0], &polled), pthread_join(ids[1], &waited);
    say("read %ld, epoll %ld, signal %ld\n", count, (long)polled, (long)waited);
    return 0;
}
