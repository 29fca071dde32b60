/* Something of everything that a user does at the prompt. */
#include "common.h"
#include <fcntl.h>

struct item { int weight; const char *label; struct item *next; };

struct item last = {7, "last", NULL}, first = {255, "first\033[2J", &last};
int counter, many[300];
volatile int spinning = 1;

VISIBLE int weigh(struct item *item, int scale) {
    int result = item->weight * scale; // weigh
    counter += 1;
    return result; // weighed
}

VISIBLE int depth(int n) {
    int below = n ? depth(n - 1) : 0; // recurse
    return below + 1; // unwind
}

VISIBLE int add(int a, int b) { return a + b; }

VISIBLE void hang(const char *marker) {
    close(creat(marker, 0600));
    for (;;) pause();
}

VISIBLE void *idle(void *ready) {
    pthread_barrier_wait(ready);
    for (;;) pause();
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : ""; // begin
    char line[80];
    if (!strcmp(mode, "spin")) {
        pthread_t other;
        pthread_barrier_t ready;
        pthread_barrier_init(&ready, NULL, 2);
        pthread_create(&other, NULL, idle, &ready);
        pthread_barrier_wait(&ready);
        say("ready\n");
        while (spinning) usleep(1000);
    } else if (!strcmp(mode, "echo")) {
        while (fgets(line, sizeof line, stdin)) printf("got %s", line);
    } else if (!strcmp(mode, "crash")) {
        say("\033]0;title\007\033[31mred\033[0m");
        return weigh(NULL, 1);
    } else if (!strcmp(mode, "signal")) {
        raise(SIGUSR1);
    }
    int total = 0;
    for (int round = 1; round <= 3; round++) // loop
        total += weigh(&first, round); // body
    int levels = depth(8); // after
    say("total %d, levels %d\n", total, levels);
    return 3;
}
