/* Two threads deadlock, others queue behind mutexes of each kind, and main joins the first. */
#include "common.h"
#include <sys/prctl.h>
#include <time.h>

pthread_mutex_t left, right, recursive, inheriting, robust, abandoned;
pthread_cond_t never;
static pthread_barrier_t all_hold;

VISIBLE void *take_both(void *first) {
    prctl(PR_SET_NAME, first == &left ? "left" : "right");
    pthread_mutex_lock(first);
    pthread_barrier_wait(&all_hold);
    pthread_mutex_lock(first == &left ? &right : &left);
    return NULL;
}

VISIBLE void *take(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }

VISIBLE void *take_in_time(void *mutex) {
    struct timespec limit = {.tv_sec = time(NULL) + 3600};
    prctl(PR_SET_NAME, "timed");
    return (void *)(long)pthread_mutex_timedlock(mutex, &limit);
}

VISIBLE void *idle(void *title) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    prctl(PR_SET_NAME, "\033[2J\n\302\233idle");
    pthread_mutex_lock(&own);
    return (void *)(long)pthread_cond_wait(&never, &own);
}

static pthread_t spawn(void *(*work)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, argument);
    return thread;
}

static void hold(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    set(&attributes, value);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutex_lock(mutex);
    spawn(take, mutex);
}

int main(void) {
    pthread_barrier_init(&all_hold, NULL, 3);
    pthread_t first = spawn(take_both, &left);
    spawn(take_both, &right);
    pthread_barrier_wait(&all_hold);
    hold(&recursive, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
    hold(&inheriting, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
    hold(&robust, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
    pthread_join(spawn(take, &abandoned), NULL);
    spawn(take, &abandoned);
    spawn(take_in_time, &left);
    for (int count = 0; count < 10; count++) spawn(idle, "patient");
    say("ready\n");
    pthread_join(first, NULL);
}
