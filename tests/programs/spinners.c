/* spinners THREADS [churn]: threads call tick() until a line is read, then check their counts.
   With a second argument, short-lived threads come and go meanwhile. */
#include "common.h"

volatile long ticks[16];
static volatile int done;

VISIBLE void tick(long index) { ticks[index]++; }

static void *spin(void *index) {
    long own = 0;
    while (!done) tick((long)index), own++;
    return (void *)own;
}

static void *brief(void *unused) {
    tick(15);
    return unused;
}

static void *churn(void *unused) {
    for (pthread_t id; !done; pthread_join(id, NULL)) pthread_create(&id, NULL, brief, NULL);
    return unused;
}

int main(int argc, char **argv) {
    long threads = atol(argv[1]), wrong = 0;
    pthread_t ids[16], churner;
    for (long i = 0; i < threads; i++) pthread_create(&ids[i], NULL, spin, (void *)i);
    if (argc > 2) pthread_create(&churner, NULL, churn, NULL);
    say("ready\n");
    await_line();
    done = 1;
    for (long i = 0; i < threads; i++) {
        void *own;
        pthread_join(ids[i], &own);
        wrong += (long)own != ticks[i];
    }
    say("%ld wrong\n", wrong);
    return 0;
}
