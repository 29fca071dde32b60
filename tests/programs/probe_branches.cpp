// A function with a jump table and landing pads. Each line of input runs all of its paths.
#include <cstdio>

#define OPAQUE extern "C" __attribute__((noipa))

static long total;
struct Guard {
    long n;
    ~Guard() { total += n; }
};

OPAQUE void risky(long n) {
    if (n % 3 == 1) throw n;
    if (n % 3 == 2) throw "text";
}

OPAQUE long branches(long n, long x) {
    try {
        Guard guard{n};
        switch (n) {
        case 0: x++; [[fallthrough]];
        case 1: x *= 2; [[fallthrough]];
        case 2: x ^= 5; [[fallthrough]];
        case 3: x--; [[fallthrough]];
        case 4: x = ~x; [[fallthrough]];
        case 5: x <<= 2; [[fallthrough]];
        case 6: x = -x; break;
        case 7: return 1;
        }
        risky(n);
    } catch (long thrown) {
        x += thrown;
    } catch (...) {
        x -= 9;
    }
    return x;
}

int main() {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    puts("ready");
    while (getchar() == '\n') {
        total = 0;
        for (long n = 0; n < 9; n++) total = total * 31 + branches(n, n + 40);
        printf("%ld\n", total);
    }
}
