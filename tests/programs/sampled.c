/* Uses a given amount of CPU time, in the way that each line of its input names, and says "done".
 * With -DPLUGIN=name it is a library that does so in a function of that name. */
#include "common.h"
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <time.h>

/* After a call, this keeps it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")
#define INLINE static inline __attribute__((always_inline))

/* Microseconds of CPU time since the last call. A long gap may be a virtual CPU's stall, which
 * yields no samples, so it counts as a short one. */
static long lap(void) {
    static long long before;
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    long long now = time.tv_sec * 1000000LL + time.tv_nsec / 1000, gap = now - before;
    before = now;
    return gap < 0 || gap > 1000 ? 1000 : gap;
}

#define FOR(milliseconds) for (long left = 1000 * (milliseconds); left > 0; left -= lap())

INLINE void spin(long milliseconds) {
    FOR(milliseconds) for (volatile int i = 0; i < 100000; i++) {}
}

#ifdef PLUGIN

VISIBLE void PLUGIN(long milliseconds) { spin(milliseconds); }
void (*work)(long) = PLUGIN;

#else

static long amount;

VISIBLE void leaf(long milliseconds) { spin(milliseconds); }
#define CALLER(name, milliseconds) VISIBLE void name(void) { leaf(milliseconds); STAY(); }
CALLER(three_parts, 3 * amount)
/* These differ, so that the compiler does not fold them into one. */
CALLER(one_part, amount)
CALLER(in_child, amount + 1)
CALLER(in_handler, amount + 2)

VISIBLE void *in_thread(void *name) {
    prctl(PR_SET_NAME, name);
    leaf(amount);
    return NULL;
}

VISIBLE void deep(int levels) {
    volatile char room[1024];
    room[0] = 0;
    if (levels) deep(levels - 1);
    else leaf(amount);
    room[1] = room[0];
}

static void handler(int number, siginfo_t *info, void *context) {
    in_handler();
    STAY();
}

VISIBLE void interrupted(int flags) {
    stack_t other = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};
    sigaltstack(&other, NULL);
    handle(SIGUSR1, handler, flags);
    raise(SIGUSR1);
    STAY();
}

VISIBLE void in_kernel(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR(amount) if (read(zero, buffer, sizeof buffer) < 0) abort();
    close(zero);
}

VISIBLE void in_vdso(void) {
    struct timespec now;
    FOR(amount) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

VISIBLE void in_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    void (**work)(long) = dlsym(library, "work");
    (*work)(amount);
    dlclose(library);
}

/* This one pops the frame pointer on which its caller's frame depends. */
VISIBLE int pops(int size) {
    volatile char *room = alloca(size);
    room[0] = size;
    return room[0];
}

VISIBLE int sized(int size) {
    volatile char *room = alloca(size);
    room[0] = pops(size);
    return room[0];
}

VISIBLE void *serve(void *program) {
    static char line[4200], word[16], text[4096];
    pthread_t thread;
    while (fgets(line, sizeof line, stdin) && sscanf(line, "%15s %ld %4095[^\n]", word, &amount, text) > 0) {
#define ON(name) if (!strcmp(word, name))
        ON("parts") three_parts(), one_part();
        ON("thread") pthread_create(&thread, NULL, in_thread, text), pthread_join(thread, NULL);
        ON("deep") deep(48);
        ON("signal") interrupted(0);
        ON("altstack") interrupted(SA_ONSTACK);
        ON("kernel") in_kernel();
        ON("vdso") in_vdso();
        ON("library") in_library(text);
        ON("sized") sized(amount);
        ON("exec") execl(text, text, NULL);
        ON("last") one_part(), _exit(0);
        ON("fork") {
            if (!fork()) in_child(), _exit(0);
            wait(NULL);
        }
        ON("leave") {
            pthread_create(&thread, NULL, serve, NULL);
            say("done\n");
            pthread_exit(NULL);
        }
        say("done\n");
    }
    exit(0);
}

int main(void) {
    say("ready\n");
    serve(NULL);
    STAY();
}

#endif
