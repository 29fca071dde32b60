/* Calls `subject` with awkward operands, lap after lap. It is C, and C++ with more in it. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __cplusplus
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#define PLAIN extern "C" __attribute__((noinline))
#else
#define PLAIN __attribute__((noinline))
#endif

#define ROWS 12
#define PICK(table, salt) table[(row * (salt) + (salt) / 2) % (sizeof table / sizeof *table)]

enum colour { RED, GREEN = 5, BLUE = 200 };
enum sign { MINUS = -1, PLUS = 1 };

struct pair {
    int low;
    short mid;
    signed char top;
    long far;
};

struct __attribute__((packed)) odd {
    unsigned lead : 3;
    long across : 63;
    unsigned long wide : 38;
};

struct node {
    int key;
    unsigned small : 4;
    int negative : 7;
    unsigned word : 32;
    bool flag;
    enum colour colour;
    struct node *next;
    short cells[4];
    char name[4];
    union {
        unsigned char bytes[8];
        double real;
    };
    struct odd odd;
};

struct node nodes[ROWS];
long counter;
unsigned char grid[3][5] = {{1, 2, 3, 4, 255}, {6, 7, 8, 9, 10}, {0, 128}};
enum sign direction;
__thread int mine;
volatile long sink;

PLAIN void lap(void) { sink = 0; }

PLAIN void consume(long number) { sink = number; }

PLAIN void keep(double real, const void *pointer) { sink = (real > 0) + (long)pointer; }

#ifdef __cplusplus
struct Left {
    long left = 11;
};
struct Right {
    int right = 22;
    static int shared;
};
int Right::shared = 33;

struct Box : Left, Right {
    std::string label;
    std::string_view view;
    std::vector<int> numbers;
    std::vector<pair> pairs;
    std::array<short, 3> three{{1, -2, 3}};
    std::unique_ptr<pair> owned;
    std::shared_ptr<int> counted;
    std::weak_ptr<int> weak;
    std::optional<long> maybe;
    __attribute__((noinline)) void visit(const int &index, Right *base, node &other);
};

void Box::visit(const int &index, Right *base, node &other) {
    consume(index); // visit
    keep(left + index, base);
    keep(other.key, this);
    keep(index, &other);
}

static void visit(int row, const char *text, node &other) {
    Box box;
    box.view = box.label = text;
    box.right = Right::shared = row - 3;
    for (int n = 0; n < row % 4; n++) {
        box.numbers.push_back(n - row);
        box.pairs.push_back({n, 2, 3, row});
    }
    if (row % 3) {
        box.owned.reset(new pair{row, 1, -1, 7});
        box.weak = box.counted = std::make_shared<int>(row);
        box.maybe = row - 4;
    }
    if (row % 2)
        box.counted.reset();
    if (row == 7)
        memset((void *)&box.view, 0x11, sizeof box.view);
    box.visit(row, row % 5 ? &box : nullptr, other);
}
#endif

PLAIN long subject(struct pair pair, int i, unsigned long u, struct node *p, signed char c,
                   double d, float f, unsigned short h, const char *text, int row) {
    long twice = 2L * i;
    const int fixed = -42;
    short local[3] = {(short)i, c, 9};
    keep(d, local);
    consume(twice); // subject
    keep(d, p);
    keep(f, text);
    consume(i);
    consume(pair.low + pair.mid + pair.top + pair.far);
    return i + u + c + h + row + fixed + twice;
}

static inline __attribute__((always_inline)) long mix(struct pair *both, long by) {
    long least = both->low < by ? both->low : by;
    unsigned third = (unsigned)both->far / 3, turned = ~third >> (by & 7);
    consume(by);
    int size = abs(both->low), rest = both->low % 7;
    (void)least, (void)turned, (void)size, (void)rest;
    return both->far + both->low;
}

/* When optimised, its variables are mostly DWARF expressions. */
PLAIN long folded(int a, long b, const short *cells, double real) {
    struct pair both = {a, 3, (signed char)(a >> 3), b};
    long total = mix(&both, b - a);
    for (int n = 0; n < 2; n++) {
        int cell = cells[n], scaled = cell * 5 - a;
        bool above = scaled > b;
        (void)above;
        total += cell;
        consume(total);
    }
    keep(real, cells);
    return total;
}

int main(int argc, char **argv) {
    static const int ints[] = {0, 1, -1, INT_MIN, INT_MAX, 31, 2, -77, 64, 3, 255};
    static const unsigned long longs[] = {0, 1, ULONG_MAX, 1ul << 63, 1ul << 32, 5, (1ul << 53) + 1};
    static const double reals[] = {0.0, -0.0, 0.1, -2.5, NAN, INFINITY, 1e-310, 0.1f, -1e300, 3, 1e-40};
    long page = sysconf(_SC_PAGESIZE);
    char *edge = (char *)mmap(0, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    edge += page;
    munmap(edge, page);
    memcpy(edge - 3, "abc", 3);
    const char *texts[] = {"abc", "", "ab", "abcd", "\xe9t\xe9", "a rather long text", "b"};
    for (int row = 0; row < ROWS; row++) {
        struct node *n = &nodes[row];
        n->key = n->small = n->negative = n->word = PICK(ints, 3);
        n->flag = row & 1;
        n->colour = row % 3 ? BLUE : GREEN;
        n->next = row % 4 ? &nodes[row - 1] : row ? (struct node *)edge : NULL;
        n->cells[row % 4] = -row;
        strncpy(n->name, PICK(texts, 2), sizeof n->name);
        n->real = PICK(reals, 5);
        n->odd.across = n->odd.wide = n->odd.lead = -row;
        n->odd.across = PICK(longs, 3) - row;
        n->odd.wide = PICK(longs, 2) - 1;
    }
    for (int laps = argc > 1 ? atoi(argv[1]) : 1; laps--; lap())
        for (int row = 0; row < ROWS; row++) {
            struct pair pair = {PICK(ints, 2), (short)-row, (signed char)(row * 40), row - 5};
            const char *text = row == 4 ? NULL : row == 9 ? edge - 3 : PICK(texts, 1);
            counter = PICK(longs, 4);
            direction = row % 2 ? MINUS : PLUS;
            errno = mine = row;
            sink = subject(pair, PICK(ints, 1), PICK(longs, 1), row == 6 ? NULL : &nodes[row],
                           PICK(ints, 5), PICK(reals, 1), row == 3 ? -2.5 : PICK(reals, 7),
                           PICK(ints, 7), text, row);
            sink = folded(row * 37 - 200, PICK(longs, 5) >> 1, nodes[row].cells, PICK(reals, 2));
#ifdef __cplusplus
            visit(row, PICK(texts, 1), nodes[row]);
#endif
        }
    return 0;
}
