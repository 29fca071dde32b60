// Makes the calls that each line of its input names, then prints "done".
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>
#include <string>
#include <unistd.h>

#ifdef __clang__
#define CALLED extern "C" __attribute__((noinline))
#else
#define CALLED extern "C" __attribute__((noipa))
#endif

struct Pair { int low; float high; long whole; };
struct Big { long words[5]; const char *label; };
enum Colour { RED, GREEN };

volatile long sink;
static jmp_buf escape;

CALLED int fib(int n) { sink = n; return n < 2 ? n : fib(n - 1) + fib(n - 2); }
CALLED long leaf(long n) { sink = n; return n + 1; }
CALLED long other(long n) { sink = n; return n - 1; }
CALLED long forward(long n) { sink = n; return leaf(n * 2); }
CALLED double half(double x, float y) { sink = 1; return x / 2 + y; }
CALLED const char *skip(const char *text, char by) { sink = by; return text ? text + by : text; }
CALLED Pair pair(int n, Colour colour) { sink = n; return {n + colour, n / 2.f, -n}; }
CALLED Big big(Pair from) { sink = 2; return {{from.low, 2, 3, 4, from.whole}, "big"}; }
CALLED long double wide(int n) { sink = n; return n * 1.5L; }
CALLED size_t measure(const std::string &text) { sink = 3; return text.size(); }
CALLED void handler(int number) { sink = number; }
CALLED int fail(int how) {
    sink = how;
    if (how == 1) throw how;
    if (how == 2) longjmp(escape, 1);
    return how;
}
CALLED int attempt(int how) {
    sink = how;
    try {
        if (!setjmp(escape)) sink = fail(how);
    } catch (int) {
        sink = -1;
    }
    return 7;
}

long (*volatile chosen[])(long) = {leaf, other};

static void *worker(void *count) {
    for (long n = 0; n < (long)count; n++) sink = chosen[n & 1](n);
    return nullptr;
}

static void values(int n) {
    static char lengthy[1000];
    memset(lengthy, 'x', sizeof lengthy - 1);
    const char *texts[] = {"hello", nullptr, lengthy, (const char *)8};
    for (const char *each : texts) sink = (long)skip(each, each == texts[0]);
    sink = half(n, 0.25f);
    sink = big(pair(n, GREEN)).words[0];
    sink = wide(n);
    sink = measure("a string");
    sink = forward(n);
    sink = fib(3);
    for (volatile int how = 0; how < 4; how = how + 1) sink = attempt(how);
    raise(SIGUSR1);
}

int main(int, char **argv) {
    char line[4096];
    setvbuf(stdout, nullptr, _IOLBF, 0);
    signal(SIGUSR1, handler);
    puts("ready");
    for (; fgets(line, sizeof line, stdin); puts("done")) {
        char *argument = strchrnul(line, ' ');
        line[strcspn(line, "\n")] = 0;
        if (*argument) *argument++ = 0;
        long n = atol(argument);
        if (!strcmp(line, "values")) values(n);
        if (!strcmp(line, "loop")) worker((void *)n);
        if (!strcmp(line, "exec")) execv(argv[0], argv);
        if (!strcmp(line, "load")) {
            void *library = dlopen(argument, RTLD_NOW);
            auto work = (int (*)(int))dlsym(library, "plugin_work");
            for (volatile int n = 0; n < 3; n = n + 1) sink = work(n);
            dlclose(library);
        }
        if (!strcmp(line, "threads")) {
            pthread_t threads[8];
            for (auto &each : threads) pthread_create(&each, nullptr, worker, (void *)n);
            for (auto &each : threads) pthread_join(each, nullptr);
        }
    }
    return 5;
}
