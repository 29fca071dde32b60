// A hot method whose operands are in every kind of place.
int rounds;

struct Meter {
    long seen = 0;
    double sum = 0;
    void feed(short small, int (*row)[2], const char *label, double ratio);
};

__attribute__((noinline)) void Meter::feed(short small, int (*row)[2], const char *label, double ratio) {
    __asm__ volatile("" ::: "memory");
    sum += small + (*row)[1] + label[0] + ratio;
    seen++;
}

extern "C" __attribute__((noinline)) void pause_here() { __asm__ volatile(""); }

int main() {
    for (int pass = 0; pass < 2; pass++) {
        Meter meter;
        for (rounds = 0; rounds < 400; rounds++) {
            int row[2] = {0, rounds};
            meter.feed(rounds - 200, &row, rounds % 2 ? "odd" : "even", rounds / 4.0);
        }
        pause_here();
    }
}
