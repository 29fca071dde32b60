// What the JITs compile. Its code needs no relocation, so it runs wherever it is copied.
#ifndef FACTOR
#define FACTOR 2
#endif
#ifndef NAME
#define NAME scale
#endif

struct pair {
    int given, scaled;
};

struct pair last_pair = {20, 22};

static inline __attribute__((always_inline)) int hand_on(int (*callback)(int), int value) {
    return callback(value); // hands on
}

int NAME(int (*callback)(int), int n) {
    struct pair pair = {n, n * FACTOR}; // first
    // no code
    int answer = hand_on(callback, pair.scaled); // calls
    return answer + 1; // last
}

#ifdef LATER
int later(int (*callback)(int), int n) {
    return callback(n) + 100; // later
}
#endif
