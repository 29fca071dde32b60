// Crashes at the end of its input, with threads that wait in places that are hard to unwind from.
// It has no assembly, so it builds for any CPU. Its argument is the way to crash.
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct record {
    char letter;
    short small;
    long wide;
    long long wider;
    unsigned low : 3;
    int signed_bits : 7;
    float single;
    double real;
    const char *text;
    struct record *next;
};

struct record last = {'z', 2, 3, 4, 1, 5, 0.5f, 0.25, "last", NULL};
struct record first = {'a', -2, -70000, 0x1122334455667788, 5, -9, 1.5f, -2.25, "first", &last};
unsigned char pattern[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__thread long own = 7;
__thread char aligned __attribute__((aligned(64))) = 'q';
int *volatile nowhere;
void (*volatile no_function)(void);
volatile long sink;
static const char *way;
static sem_t arrived;

APART static void rest(long mark) {
    own = mark;
    errno = mark;
    sem_post(&arrived);
    for (;;)
        if (pause() == 0) return;
}

APART static long recurse(int depth, long long total) {
    if (depth == 0) rest(101);
    else sink += recurse(depth - 1, total + 0x100000001);
    return depth + total;
}

APART static void *deep(void *unused) {
    sink = recurse(5, 1);
    return unused;
}

static void plain_handler(int number) {
    rest(102);
    sink = number;
}

static void informed_handler(int number, siginfo_t *info, void *context) {
    raise(SIGUSR1);
    sink = number + info->si_signo + !context;
}

APART static void *signalled(void *unused) {
    long kept = sink * 0 + 4242;
    raise(SIGUSR2);
    sink = kept;
    return unused;
}

static int compare(const void *left, const void *right) {
    rest(103);
    return *(const int *)left - *(const int *)right;
}

APART static void *sorting(void *unused) {
    int numbers[] = {4, 3, 2, 1};
    qsort(numbers, 4, sizeof *numbers, compare);
    sink = numbers[0];
    return unused;
}

APART static void roomy(int size) {
    char *room = alloca(size);
    volatile char large[70000];
    memset(room, 1, size);
    large[0] = large[sizeof large - 1] = 9;
    rest(104);
    sink = room[size - 1] + large[0];
}

APART static void *growing(void *unused) {
    roomy(300);
    sink++;
    return unused;
}

APART static int leaf(int *where, int what) {
    *where = what; // the fault
    return what + 1;
}

static void on_fault(int number) {
    sink = number;
    abort();
}

APART static double fail(struct record *record, int count, double scale) {
    struct record copy = *record;
    if (!strcmp(way, "call")) no_function();
    if (!strcmp(way, "library")) sink = strtol((char *)nowhere, NULL, 10);
    if (!strcmp(way, "handler")) signal(SIGSEGV, on_fault);
    sink = leaf(nowhere, count);
    return scale * count + copy.real;
}

APART static double prepare(int count, double scale) {
    double result = fail(&first, count + 1, scale * 2);
    return result * scale + count;
}

int main(int count, char **arguments) {
    void *(*bodies[])(void *) = {deep, signalled, sorting, growing};
    struct sigaction informed = {.sa_sigaction = informed_handler, .sa_flags = SA_SIGINFO};
    pthread_attr_t small;
    way = count > 1 ? arguments[1] : "leaf";
    sigaction(SIGUSR2, &informed, NULL);
    signal(SIGUSR1, plain_handler);
    sem_init(&arrived, 0, 0);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (int index = 0; index < 4; index++) {
        pthread_t thread;
        pthread_create(&thread, &small, bodies[index], NULL);
        sem_wait(&arrived);
    }
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    own = errno = 100;
    return prepare(41, 1.25) > aligned;
}
