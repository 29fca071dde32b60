// One variable of every kind that C has.
#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

enum colour { RED, GREEN = 5, BLUE = -2 };
enum access { READ = 1, WRITE = 2, EXECUTE = 4 };
struct point { int x, y; };
typedef struct { struct point corner[2]; const char *label; } box;
struct bits { unsigned low : 3; int negative : 5; bool set : 1; __UINT64_TYPE__ wide : 40; enum access how : 3; };
struct __attribute__((packed)) tight { char tag; unsigned straddling : 30; long after; };
union word { uint32_t whole; uint8_t bytes[4]; float real; };
struct tagged { int kind; union { int number; char letter; }; struct { short inner; }; };
struct node { int value; struct node *next; };
struct secret;

int counter = 7;
static const char *greeting = "hello";
signed char tiny = -5;
unsigned long long huge = 18446744073709551615ULL;
long lowest = -9223372036854775807L - 1;
#ifdef __SIZEOF_INT128__
__int128 vast = -((__int128)1 << 100);
#endif
float single = 0.1f;
double not_a_number = NAN, endless = -INFINITY;
long double extended = 1.1L;
double complex wave = 1.5 - 2.0 * I;
enum colour colour = BLUE, odd_colour = 3;
enum access rights = READ | EXECUTE;
box frame = {{{1, 2}, {3, 4}}, "frame"};
struct bits bits = {5, -3, true, 1099511627775UL, WRITE};
struct tight tight = {'t', 123456789, -9};
union word word = {0x3f800000};
struct tagged tagged = {1, {65}, {9}};
int grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
int (*row)[3] = &grid[1];
char text[16] = "a\"b\n\xff" "1";
char unterminated[3] = {'a', 'b', 'c'};
const wchar_t *wide = L"zürich";
char *const nothing = NULL;
char *wild = (char *)8;
struct point *lost = (struct point *)16;
struct secret *secret = (struct secret *)&counter;
struct node ring[2] = {{1, &ring[1]}, {2, &ring[0]}};
int many[100000];
char *essay;

__attribute__((noinline)) int twice(int number) { return 2 * number; }
int (*operation)(int) = twice;

__attribute__((noinline)) void stop(void *kept) { __asm__ volatile("" : : "r"(kept) : "memory"); }

__attribute__((noinline)) int inspect(int rows, int columns, struct point origin, double scale) {
    static int calls = 41;
    int table[rows][columns];
    int shade = 1;
    calls++;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++)
            table[i][j] = 10 * i + j;
    {
        int shade = 2;
        stop(table); // inspecting
        counter += shade;
    }
    return table[rows - 1][columns - 1] + shade + origin.x + (int)scale + calls;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 100000; i++)
        many[i] = i;
    essay = memset(calloc(100001, 1), 'x', 100000);
    stop(&greeting);
    struct point origin = {argc, -20};
    int result = inspect(argc + 1, argc + 2, origin, 2.5);
    printf("%d %d %u %d %llu %d %d\n", result, origin.y, bits.low, bits.negative,
           (unsigned long long)bits.wide, tight.straddling, optind);
    return argv == NULL;
}
