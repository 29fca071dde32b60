// Passes values of every kind to one function.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>

enum Colour { RED, GREEN = 5 };
struct Point { int x; short y; };
struct Shape { virtual ~Shape() {} int sides = 3; };
struct Square : Shape { int side = 7; };
struct Item {
    const char *name;
    Point at;
    int small : 5;
    unsigned flag : 1;
    char code[6];
    double weights[2];
    const char *aliases[2];
};

Item item;
Square square;
Shape shape;
std::string owner = "elsewhere";
char line[4096], essay[700];
thread_local unsigned short turn;
volatile long sink;

extern "C" [[gnu::noipa]] void take(int number, uint64_t wide, const char *text, Item *it,
                                    const Point &point, Shape *some, double real, Point pair,
                                    char letter, bool truth, Colour colour, void (*code)()) {
    sink = number + wide + (long)text + (long)it + point.x + (long)some + (real > 0) + pair.x +
           letter + truth + colour + (long)code;
}

void first() {}

int main() {
    std::memset(essay, 'e', sizeof essay - 1);
    const char *texts[] = {"plain", "", "tab\t\"\xff\xc3\xa9", nullptr, essay, (const char *)16};
    const double reals[] = {0.0, -0.0, 0.1, INFINITY, -1e300, 2};
    Shape *shapes[] = {&square, &shape, nullptr};
    for (int n = 0; n < 12; n++) {
        item = {texts[n % 5], {n, (short)-n}, n - 6, n % 2u, "abc", {n / 3.0, 1}, {"x", nullptr}};
        line[n] = 'a' + n;
        turn = 65530 + n;
        take(n - 3, -(uint64_t)n, texts[n < 6 ? n : n % 4], n == 7 ? nullptr : &item, item.at,
             shapes[n % 3], reals[n % 6], item.at, 120 + n, n & 1, Colour(n % 7),
             n % 2 ? first : nullptr);
    }
}
