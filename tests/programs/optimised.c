// Variables that an optimiser keeps in registers, in pieces, in the caller, or not at all.
#include "cpu.h"
#include <stdio.h>

#define APART __attribute__((noinline))

struct pair { long first, second; };
struct mixed { int count; float ratio; short flags[2]; };

volatile long sink;

APART void stop(void) { __asm__ volatile("" : : : "memory", ARGUMENT_REGISTERS); }

APART long forgets(long given, long kept) {
    sink = given;
    stop();
    return kept + 1;
}

APART long in_pieces(struct pair pair, int bump) {
    struct pair moved = {pair.second + bump, pair.first};
    const int fixed = 99;
    sink = moved.first;
    stop();
    return moved.second * fixed;
}

static inline long through(const long *pointer, long by) {
    long product = *pointer * by;
    sink = product;
    stop();
    return product + *pointer;
}

APART long points_at_nothing(long seed) {
    long local = seed + 3;
    return through(&local, 5) + 1;
}

APART double reals(double x, float y, int rounds) {
    struct mixed mixed = {rounds, y, {1, 2}};
    double total = 0;
    for (int i = 0; i < rounds; i++) {
        double term = x * i + mixed.ratio;
        total += term;
        mixed.count += i;
        sink = mixed.count;
    }
    return total;
}

APART long jumped_to(long argument) {
    sink = argument;
    stop();
    return sink;
}

APART long jumps(long argument) { return jumped_to(argument + 1000); }

APART long ping(long n);
APART long pong(long n) { sink = n; return ping(n - 1); }
APART long ping(long n) {
    if (n > 0)
        return pong(n);
    sink = n;
    stop();
    return sink;
}

APART long exercise(long n) {
    long total = forgets(1234, n + 6);
    total += in_pieces((struct pair){n + 10, n + 20}, 3);
    total += points_at_nothing(n);
    total += (long)reals(n + 0.5, 0.25f, n + 2);
    total += jumps(7);
    total += ping(2);
    return total;
}

int main(int argc, char **argv) {
    (void)argv;
    printf("%ld\n", exercise(argc));
    return 0;
}
