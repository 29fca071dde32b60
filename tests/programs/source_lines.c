/* Lines with and without code, and a function that is inlined twice. With an argument, it keeps
   calling `tick` until its input ends. */
#include "common.h"

volatile int total;

static inline __attribute__((always_inline)) void accumulate(int amount) {
    total += amount; // inlined body
}

VISIBLE int scale(int value, int factor) { // opening
    int product = value * factor; // first statement
    // no code

    total += product; // after the gap
    return product;
}

VISIBLE void twice(int amount) {
    accumulate(amount); // first call
    say("between\n");
    accumulate(amount + 1); // second call
}

#ifdef DISCARDED
/* Once the linker drops this, its rows start at address 0 and reach over the real code. */
#define TIMES_8(x) x x x x x x x x
void discarded(void) {
    TIMES_8(TIMES_8(TIMES_8(TIMES_8(total++;)))) // discarded
}
#endif

VISIBLE void tick(void) { total++; }

static void *keep_ticking(void *unused) {
    for (;; usleep(1000)) tick();
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        pthread_t thread;
        pthread_create(&thread, NULL, keep_ticking, NULL);
        say("ready\n");
        while (await_line()) scale(2, 3);
        return 0;
    }
    for (int i = 0; i < 3; i++) // loop
        scale(i + argc, 7); // loop body
    twice(argc);
    return 0;
} // end
