/* calls THREADS COUNT: each thread calls work(0) ... work(COUNT - 1), all starting together. */
#include "common.h"

long total;
static long count;
static pthread_barrier_t start;

VISIBLE BY_REGISTER long work(long n) { return __atomic_add_fetch(&total, n + 1, __ATOMIC_RELAXED); }
VISIBLE void all_started(void) { __asm__ volatile(""); }
VISIBLE void finished(void) { __asm__ volatile(""); }

static void *worker(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    pthread_barrier_wait(&start);
    pthread_barrier_wait(&start);
    for (long n = 0; n < count; n++) work(n);
    return unused;
}

int main(int argc, char **argv) {
    int threads = atoi(argv[1]);
    pthread_t ids[threads];
    count = atol(argv[2]);
    pthread_barrier_init(&start, NULL, threads + 1);
    for (int i = 0; i < threads; i++) pthread_create(&ids[i], NULL, worker, NULL);
    pthread_barrier_wait(&start);
    all_started();
    pthread_barrier_wait(&start);
    for (int i = 0; i < threads; i++) pthread_join(ids[i], NULL);
    finished();
    say("total %ld\n", total);
    return 0;
}
