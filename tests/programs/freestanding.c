// A library that needs no header and no other library, so clang alone builds it for any CPU.
struct pair { short first; long second; };

extern int imported(int);
extern int imported_count;

struct pair shared_pair = {1, 2};
int *to_imported = &imported_count;

static inline int squared(int number) { return number * number + imported_count; }

__attribute__((noinline)) static int private_work(int number) {
    switch (imported(number)) {
    case 0: return imported(11) + 1;
    case 1: return imported(22) * 3;
    case 2: return imported(33) - 5;
    case 3: return imported(44) ^ 7;
    }
    return squared(number);
}

int plugin_work(int number) {
    int total = 0;
    for (int index = 0; index < number; index++)
        total += private_work(index) + squared(total);
    return total + shared_pair.first;
}
