// At -O2, `jumps` leaves for `leaf` by a jump.
#define APART __attribute__((noipa))

APART int leaf(int n) { return n * 2; }
APART int jumps(int n) { return leaf(n + 1); }
APART int middle(int n) { return jumps(n) + 100; }
int main(void) { return middle(1) != 104; }
