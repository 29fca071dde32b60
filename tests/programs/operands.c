/* Things to compute with and to assign to. */
#include "common.h"

enum colour { RED, GREEN = 5, BLUE };
typedef unsigned char byte;
struct point { int x, y; };
struct node { int value; struct node *next; const char *label; };
struct flags { unsigned low : 3; int middle : 5; unsigned long high : 40; };

int numbers[5] = {10, 20, 30, 40, 50};
int grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
struct node tail = {2, NULL, NULL}, head = {1, &tail, "first"};
struct point origin, corner = {3, 4};
struct flags flags = {5, -2, 1};
enum colour colour = GREEN;
char name[8] = "ada";
byte small = 200;
_Bool ready;
float ratio = 0.5f;
long double precise = 1.0L + 0x1p-60L, copy;
int class = 7;
volatile int spinning = 1;

VISIBLE void stop(void) { __asm__ volatile("" ::: "memory"); }

VISIBLE int inspect(int n, struct node *list) {
    int total = n * 2;
    stop();
    return total + list->value;
}

/* When optimised, `kept` lives in a register and `lost` nowhere. */
__attribute__((noipa)) int forget(int lost, int kept) {
    kept *= lost;
    void (*volatile call)(void) = stop;
    call();
    return kept; // forgotten
}

int main(int argc, char **argv) {
    int outer = 100;
    if (argc > 1 && !strcmp(argv[1], "spin")) {
        say("ready\n");
        while (spinning) usleep(1000);
    } else if (argc > 1) {
        say("%d\n", forget(getpid() > 0 ? 6 : rand(), argc + 5));
    } else {
        int result = inspect(21, &head);
        say("%d %d %s %d\n", result, outer, name, flags.middle);
    }
    return 0;
}
