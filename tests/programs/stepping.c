/* Source to step through. A marker comment names each line that a test expects. */
#include "common.h"

struct pair { long first, second; };

int plugin_work(int);

volatile int sink;
int counter;

VISIBLE int leaf(int n) {
    return n * 3; // leaf
}

static inline __attribute__((always_inline)) void inner(int n) {
    sink = n; // inner first
    sink = n + 1; // inner second
}

VISIBLE int factorial(int n) {
    if (n < 2) return 1; // factorial test
    int rest = factorial(n - 1); // factorial call
    sink = rest; // factorial after
    return n * rest;
}

VISIBLE int forward(int n) { return leaf(n + 1); } // forward

VISIBLE struct pair both(long n) { return (struct pair){n, -n}; }

VISIBLE void raise_by(int *total, int n) { *total += n; }

VISIBLE int accumulate(void) {
    int total = 0;
    for (int i = 1; i <= 4; i++) // accumulate loop
        raise_by(&total, i);
    return total;
}

static int compare(const void *a, const void *b) {
    return *(int *)a - *(int *)b; // compare
}

int main(int argc, char **argv) {
    int numbers[] = {2, 1};
    sink = leaf(argc); // call leaf
    sink = 2; // before inlined
    inner(argc); // call inlined
    sink = 3; // after inlined
    for (long i = 0; i < 20000000; i++) sink = i; // loop
    sink = factorial(5); // call factorial
    sink = forward(argc); // call forward
    sink = plugin_work(argc); // call library
    qsort(numbers, 2, sizeof *numbers, compare); // call qsort
    sink = both(7).second; // call both
    for (int i = 0; i < 10; i++)
        counter += leaf(i); // count
    say("%d %d\n", counter, accumulate()); // print
    return 0;
}
