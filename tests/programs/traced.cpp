// Makes the calls that each line of its input names, then prints "done".
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#define CALLED extern "C" __attribute__((noipa))

int rounds;

CALLED int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

CALLED int greet(const char *name, double weight) { return strlen(name) + weight; }

CALLED int spin(int turns) {
again:
    __asm__ volatile("");
    if (--turns > 0) goto again;
    return turns;
}

CALLED int fail(int how) {
    if (how) throw how;
    return 7;
}

CALLED void attempt(int how) {
    try {
        fail(how);
    } catch (int) {
    }
}

CALLED int block() { return getchar(); }

CALLED void crash(int *nowhere) { *nowhere = 1; }

extern "C" int leaf(int n) __attribute__((alias("real_leaf")));
CALLED int real_leaf(int n) { return n + 1; }

CALLED int forward(int n) { return real_leaf(n * 2); }

static inline __attribute__((always_inline)) int folded(int n) { return n * rounds; }

static void *worker(void *) {
    pthread_setname_np(pthread_self(), "worker");
    fib(5);
    return nullptr;
}

int main() {
    char line[4096];
    setvbuf(stdout, nullptr, _IOLBF, 0);
    puts("ready");
    for (; fgets(line, sizeof line, stdin); rounds++, puts("done")) {
        char *argument = strchrnul(line, ' ');
        line[strcspn(line, "\n")] = 0;
        if (*argument) *argument++ = 0;
        int n = atoi(argument);
        if (!strcmp(line, "fib")) fib(n);
        if (!strcmp(line, "greet")) greet(argument, 1.5);
        if (!strcmp(line, "spin")) spin(n);
        if (!strcmp(line, "attempt")) attempt(n);
        if (!strcmp(line, "block")) block();
        if (!strcmp(line, "crash")) crash(nullptr);
        if (!strcmp(line, "forward")) forward(n);
        if (!strcmp(line, "fold")) rounds += folded(n);
        if (!strcmp(line, "load"))
            ((int (*)(int))dlsym(dlopen(argument, RTLD_NOW), "plugin_work"))(21);
        if (!strcmp(line, "threads")) {
            pthread_t threads[4];
            for (auto &each : threads) pthread_create(&each, nullptr, worker, nullptr);
            for (auto &each : threads) pthread_join(each, nullptr);
        }
    }
    return 5;
}
