/* For each line of input, does that many turns of fixed work and prints the seconds they took.
 * Twelve functions, each four fifths as costly as the last, run at depths that change. */
#include <stdio.h>
#include <time.h>

static unsigned table[1 << 14];

#define WORK(name, rounds) \
    __attribute__((noinline)) unsigned name(unsigned x) { \
        for (int i = 0; i < rounds; i++) x = x * 1664525 + (table[x >> 18] += x); \
        return x; \
    }
WORK(lex, 10000) WORK(parse, 8000) WORK(resolve, 6400) WORK(check, 5120)
WORK(lower, 4096) WORK(fold, 3277) WORK(hoist, 2621) WORK(unroll, 2097)
WORK(schedule, 1678) WORK(allocate, 1342) WORK(encode, 859) WORK(emit, 550)

static unsigned (*volatile passes[])(unsigned) = {
    lex, parse, resolve, check, lower, fold, hoist, unroll, schedule, allocate, encode, emit,
};

__attribute__((noinline)) unsigned descend(int depth, int pass, unsigned x) {
    volatile unsigned room[16 + depth];
    room[0] = x;
    return (depth ? descend(depth - 1, pass, x + 1) : passes[pass](x)) ^ room[0];
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    unsigned x = 1;
    for (long turns; scanf("%ld", &turns) == 1; fflush(stdout)) {
        double began = now();
        while (turns--)
            for (int pass = 0; pass < 12; pass++) x += descend(x % 24, pass, x);
        printf("%f\n", now() - began);
    }
}
