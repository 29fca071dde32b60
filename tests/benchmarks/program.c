/* The target of every workload. Its argument names the function at which the workload starts. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BREAKABLE __attribute__((noipa))

static volatile uint64_t latest;

BREAKABLE void tick(uint64_t number) { latest = number; }

BREAKABLE void count_up(void) {
    for (uint64_t number = 0;; number++)
        tick(number);
}

BREAKABLE void pair(uint64_t number, uint64_t triple) { latest = number + triple; }

BREAKABLE void count_pairs(void) {
    for (uint64_t number = 0;; number++)
        pair(number, 3 * number);
}

void spin(uint64_t turns);
__asm__(".pushsection .text\n"
        ".globl spin\n"
        ".type spin, @function\n"
        "spin: inc %rdi\n"
        "      jmp spin\n"
        ".size spin, . - spin\n"
        ".popsection");

BREAKABLE void filled(uint64_t *words) { latest = words[0]; }

static void fill(size_t count) {
    uint64_t *words = malloc(count * sizeof *words);
    for (size_t index = 0; index < count; index++)
        words[index] = index;
    filled(words);
}

int main(int argc, char **argv) {
    const char *start = argc > 1 ? argv[1] : "";
    if (!strcmp(start, "count_up"))
        count_up();
    else if (!strcmp(start, "count_pairs"))
        count_pairs();
    else if (!strcmp(start, "spin"))
        spin(0);
    else if (!strcmp(start, "filled"))
        fill((64 << 20) / sizeof(uint64_t));
    else
        return 2;
    return 0;
}
