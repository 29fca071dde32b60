/* A thread for each way of blocking in libc, named after the function that does it. */
#include "common.h"
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER, nor = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t pair;
static pthread_t first;
static sem_t started, empty;
static volatile int sink;

static int silent(void) {
    int ends[2];
    return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : ends[0];
}

static int full(void) {
    static char block[4096];
    int socket = silent();
    while (send(socket, block, sizeof block, MSG_DONTWAIT) > 0) {}
    return socket;
}

static struct timespec far(void) { return (struct timespec){time(NULL) + 1000000, 0}; }
static int compare(const void *a, const void *b) { return pause() + sink; }
static void handler(int number, siginfo_t *info, void *context) { sink += pause(); }
static void initialise(void) { sink += pause(); }

#define WAITS(X)                                                                                   \
    X(read, char c; sink += read(silent(), &c, 1))                                                 \
    X(recv, char c; sink += recv(silent(), &c, 1, 0))                                              \
    X(fgets, char line[9]; sink += !fgets(line, 9, fdopen(silent(), "r")))                         \
    X(fscanf, int n; sink += fscanf(fdopen(silent(), "r"), "%d", &n))                              \
    X(getline, char *line = NULL; size_t n; sink += getline(&line, &n, fdopen(silent(), "r")))     \
    X(fprintf, sink += fprintf(fdopen(full(), "w"), "%9999d", sink))                               \
    X(float, sink += fprintf(fdopen(full(), "w"), "%.9999f", 1.0 / (sink + 3)))                    \
    X(sleep, sink += sleep(1000000))                                                               \
    X(poll, sink += poll(NULL, 0, -1))                                                             \
    X(select, sink += select(0, NULL, NULL, NULL, NULL))                                           \
    X(epoll, struct epoll_event event; sink += epoll_wait(epoll_create1(0), &event, 1, -1))        \
    X(accept, int s = socket(AF_UNIX, SOCK_STREAM, 0); sa_family_t any = AF_UNIX;                  \
      sink += bind(s, (void *)&any, sizeof any) + listen(s, 1); sink += accept(s, NULL, NULL))     \
    X(mutex, sink += pthread_mutex_lock(&held))                                                    \
    X(rwlock, sink += pthread_rwlock_rdlock(&written))                                             \
    X(cond, pthread_mutex_lock(&guard); sink += pthread_cond_wait(&never, &guard))                 \
    X(timedcond, struct timespec end = far(); pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;     \
      pthread_mutex_lock(&own); sink += pthread_cond_timedwait(&nor, &own, &end))                  \
    X(semaphore, sink += sem_wait(&empty))                                                         \
    X(barrier, sink += pthread_barrier_wait(&pair))                                                \
    X(join, sink += pthread_join(first, NULL))                                                     \
    X(sigwait, sigset_t none; int n; sigemptyset(&none); sink += sigwait(&none, &n))               \
    X(syscall, sink += syscall(SYS_pause))                                                         \
    X(once, static pthread_once_t once; sink += pthread_once(&once, initialise))                   \
    X(qsort, int some[9] = {0}; qsort(some, 9, sizeof *some, compare); sink++)                     \
    X(signal, sink += raise(SIGUSR1))

#define DEFINE(name, ...) VISIBLE void in_##name(void) { __VA_ARGS__; }
WAITS(DEFINE)

static const struct wait {
    const char *name;
    void (*block)(void);
} waits[] = {
#define ROW(name, ...) {"in_" #name, in_##name},
    WAITS(ROW)};

VISIBLE void *worker(void *argument) {
    const struct wait *wait = argument;
    prctl(PR_SET_NAME, wait->name);
    sem_post(&started);
    wait->block();
    abort();
}

VISIBLE void in_main(void) { sink += await_line(); }

int main(void) {
    sem_init(&started, 0, 0), sem_init(&empty, 0, 0), pthread_barrier_init(&pair, NULL, 2);
    pthread_mutex_lock(&held), pthread_rwlock_wrlock(&written);
    handle(SIGUSR1, handler, 0);
    prctl(PR_SET_NAME, "in_main");
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++) {
        pthread_t other;
        pthread_create(i ? &other : &first, NULL, worker, (void *)&waits[i]);
        sem_wait(&started);
    }
    say("ready\n");
    in_main();
    _exit(0);
}
