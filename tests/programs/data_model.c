// Values whose bytes differ from one CPU to the next. It crashes at the end of its input.
#include <complex.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <wchar.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

struct bits { unsigned low : 3; int negative : 5; bool set : 1; unsigned long long wide : 40; };
struct __attribute__((packed)) tight { char tag; unsigned straddling : 30; short after; };
struct small { signed char first; unsigned char second; short third; };
struct two { int left; float right; };
enum colour { RED, GREEN = 500, BLUE = -2 };

struct bits bits = {5, -3, true, 0x8877665544};
struct tight tight = {'t', 123456789, -9};
union { uint32_t whole; uint8_t bytes[4]; } word = {0x11223344};
enum colour colour = BLUE;
char high = '\xfe';
long lowest = -2147483647L - 1;
unsigned long long huge = 0xfedcba9876543210;
float single = 0.1f;
double real = -2.25;
long double extended = 1.1L, third = 0.3333333333333333333333333333333333333333L;
double complex wave = 1.5 - 2.0 * I;
long double complex wide_wave = 0.5L + 4.0L * I;
const wchar_t *wide = L"zürich";
short grid[2][3] = {{1, 2, 3}, {4, 5, -6}};
int *volatile nowhere;
volatile double sink;

// What the compiler makes of each expression.
#define CLAIM(expression) {#expression, sizeof(expression), (long long)(expression)}
struct claim { const char *text; int size; long long value; } *claims;
int claim_count;

// Optimised, it has its arguments in registers at the fault.
APART static int leaf(int *where, short narrow, struct small small, float ratio, double scale) {
#ifndef __OPTIMIZE__
    // Or on s390x it would save registers in floating-point ones, which QEMU's cores lack.
    getchar();
#endif
    // GCC may say that it is in a slot on the stack before it has put it there.
    __asm__ volatile("" : : "r"(small.first) : "memory");
    *(volatile int *)where = 1;
    __asm__ volatile("" : : : "memory");
    sink = ratio * scale;
    return narrow + small.first + small.second + small.third;
}

// And this one has what outlives the call in registers that a callee must preserve, or in pieces.
APART static int middle(long long seed, float start) {
    long long large = seed * 3;
    signed char tiny = seed;
    float ratio = start * 3;
    double scale = start * 5.0;
    struct two two = {seed >> 32, start + 1};
    const short folded = -7;
    const float constant = 0.75f;
    int result = leaf(nowhere, -300, (struct small){-1, 200, -2000}, ratio, scale);
    sink = result * ratio;
    sink = result * scale + constant;
    sink = result * two.right;
    return (large >> result) + tiny * result + two.left / result + folded;
}

// On i386 it keeps these in x87 registers, whose format is neither's.
APART double mixed(float ratio, double scale) {
    float product = ratio * (float)scale;
    sink = product;
    double sum = product + scale * sink;
    sink = sum;
    sink = sum * product - sink;
    sink = sum / product + sink;
    return sum - product * sink;
}

int main(void) {
    struct claim made[] = {
        CLAIM(sizeof(long)), CLAIM(sizeof(void *)), CLAIM(sizeof(long double)),
        CLAIM(sizeof(size_t)), CLAIM(sizeof(ptrdiff_t)), CLAIM(sizeof(int64_t)),
        CLAIM(sizeof 1.0L), CLAIM(sizeof(struct bits)), CLAIM(sizeof wide_wave),
        CLAIM(1L), CLAIM(-1UL), CLAIM(2147483648), CLAIM(0x80000000L), CLAIM(-1L < 1U),
        CLAIM(1LL << 40), CLAIM((unsigned long)-1 >> 4), CLAIM((long)huge),
        CLAIM((char)200), CLAIM(+'\xfe'), CLAIM(high), CLAIM("\xfe"[0]), CLAIM(high < 0),
        CLAIM(lowest + 1U), CLAIM(huge >> 36), CLAIM((uintptr_t)(char *)-1),
        CLAIM(&grid[0][0] - &grid[0][2]), CLAIM(grid[1][2]), CLAIM(colour + 0),
        CLAIM(word.bytes[0]), CLAIM(*(uint16_t *)word.bytes), CLAIM(*(char *)&huge),
        CLAIM(bits.negative * 2), CLAIM((long long)bits.wide), CLAIM(tight.straddling + 1),
        CLAIM((int)(extended * 100.5)), CLAIM((int)(long double)real), CLAIM((int)(single * 25)),
    };
    sink = mixed(1.5f + sink, 2.5 + sink);
    sink = extended * sink;
    claims = made;
    claim_count = sizeof made / sizeof *made;
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    return middle(0x11223344556677f8, 0.5f) + claims->size;
}
