/* Threads in calls with a timeout, which a stop would make fail or begin again. */
#include "common.h"
#include <sys/epoll.h>
#include <sys/socket.h>

static void *in_epoll(void *unused) {
    struct epoll_event event;
    say("epoll %d\n", epoll_wait(epoll_create1(0), &event, 1, 300));
    return unused;
}

static void *in_sigtimedwait(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    int result = sigtimedwait(&none, NULL, &(struct timespec){0, 300000000});
    say("sigtimedwait %d %s\n", result, strerrorname_np(errno));
    return unused;
}

static void *in_recv(void *unused) {
    int pair[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
    long result = recv(pair[0], pair, 1, 0);
    say("recv %ld %s\n", result, strerrorname_np(errno));
    return unused;
}

int main(void) {
    void *(*calls[])(void *) = {in_epoll, in_sigtimedwait, in_recv};
    pthread_t ids[3];
    for (int i = 0; i < 3; i++) pthread_create(&ids[i], NULL, calls[i], NULL);
    for (int i = 0; i < 3; i++) pthread_join(ids[i], NULL);
    await_line();
    return 0;
}
