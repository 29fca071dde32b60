// The native half of Sandwich.cs.
#include <unistd.h>

int sandwich_call(int (*callback)(int), int value) {
    return callback(value) + 1; // call
}

int sandwich_wait(void) {
    char letter = 0;
    while (letter != '\n' && read(0, &letter, 1) != 0) { // wait
    }
    return 19;
}
