/* Functions to call and to cut short. With an argument it does that; else it waits for a line. */
#include "common.h"
#include "cpu.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <time.h>

struct pair { int whole; double real; };
struct large { long parts[4]; };
struct pair a_pair = {3, 0.5};
struct large a_large = {{1, 2, 3, 4}};
int counter, handled;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
jmp_buf back;

VISIBLE void stop(void) {}
VISIBLE int add(int a, int b) { return a + b; }
VISIBLE void bump(void) { counter++; }
VISIBLE int negative(signed char c) { return c < 0; }
VISIBLE float halve(float x) { return x / 2; }
VISIBLE long double extend(int n, long double x) { return n * x; }
VISIBLE const char *skip(const char *text, int n) { return text + n; }
VISIBLE struct pair twice(struct pair p) { return (struct pair){2 * p.whole, 2 * p.real}; }
VISIBLE struct large shift(struct large l, long by) {
    for (int i = 0; i < 4; i++) l.parts[i] += by;
    return l; // shifted
}
VISIBLE long digits(int a, int b, int c, int d, int e, struct pair p, int f, char g, long h) {
    return (((((((a * 10L + b) * 10 + c) * 10 + d) * 10 + e) * 10 + p.whole) * 10 + f) * 10 + g) * 10 + h;
}
VISIBLE double reals(double a, double b, double c, double d, double e, double f, double g, double h,
                     float i, double j) { return a + b + c + d + e + f + g + h + 100 * i + 1000 * j; }
VISIBLE double total(int n, ...) {
    va_list rest;
    double sum = 0;
    va_start(rest, n);
    while (n--) sum += va_arg(rest, double);
    return sum;
}
VISIBLE int aligned(long a, long b, long c, long d, long e, long f, long g) {
    return (long)((void **)__builtin_frame_address(0) + 2) % 16 == 0;
}
int (*operation)(int, int) = add;

VISIBLE int crash(int *p) { return *p; }
VISIBLE void take_lock(void) { pthread_mutex_lock(&lock), pthread_mutex_unlock(&lock); }
VISIBLE void hang(void) { say("hanging\n"); for (;;) pause(); }
VISIBLE void escape(void) { longjmp(back, 1); }
VISIBLE int raising(void) { raise(SIGUSR1); return handled; }
VISIBLE void clobber(void) {
    errno = EDOM;
    SPOIL_REGISTERS();
}
VISIBLE int forks(void) {
    int status;
    pid_t child = fork();
    if (child) waitpid(child, &status, 0);
    return child && WIFEXITED(status);
}

/* It uses every callee-saved register, and so does its caller. */
long busy(void), keeps(void);
#ifdef __aarch64__
#define PUSH(r, n) "str " r ", [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_rel_offset " r ", 0; mov " r ", #" n ";"
#define POP(r) "ldr " r ", [sp], #16; .cfi_adjust_cfa_offset -16; .cfi_restore " r ";"
#define SAVING(a, b, c, body) ".cfi_startproc;" PUSH("x30", "0") \
    PUSH("x19", a) PUSH("x29", b) PUSH("x22", c) PUSH("x25", a) PUSH("x28", b) body \
    POP("x28") POP("x25") POP("x22") POP("x29") POP("x19") POP("x30") "ret; .cfi_endproc"
FUNCTION(busy, SAVING("7", "8", "9", "nop; mov x0, #0; nop;"));
FUNCTION(keeps, SAVING("1000", "2000", "6000", "bl busy; add x0, x0, x19; add x0, x0, x29;"
                       "add x0, x0, x22; add x0, x0, x25; add x0, x0, x28;"));
#elif defined __i386__
#define PUSH(r, n) "push %" r "; .cfi_adjust_cfa_offset 4; .cfi_rel_offset %" r ", 0; mov $" n ", %" r ";"
#define POP(r) "pop %" r "; .cfi_adjust_cfa_offset -4; .cfi_restore %" r ";"
#define SAVING(a, b, c, body) ".cfi_startproc;" PUSH("ebx", a) PUSH("ebp", b) PUSH("esi", c) PUSH("edi", a) \
    body POP("edi") POP("esi") POP("ebp") POP("ebx") "ret; .cfi_endproc"
FUNCTION(busy, SAVING("7", "8", "9", "std; xor %eax, %eax; cld;"));
FUNCTION(keeps, SAVING("1000", "2000", "8000", "call busy; add %ebx, %eax; add %ebp, %eax;"
                       "add %esi, %eax; add %edi, %eax;"));
#else
#define PUSH(r, n) "push %" r "; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %" r ", 0; mov $" n ", %" r ";"
#define POP(r) "pop %" r "; .cfi_adjust_cfa_offset -8; .cfi_restore %" r ";"
#define SAVING(name, a, b, c, body) ".globl " name "; .type " name ", @function;" name ": .cfi_startproc;" \
    PUSH("rbx", a) PUSH("rbp", b) PUSH("r12", c) PUSH("r13", a) PUSH("r14", b) PUSH("r15", c) body \
    POP("r15") POP("r14") POP("r13") POP("r12") POP("rbp") POP("rbx") "ret; .cfi_endproc; .size " name ", .-" name ";"
__asm__(".text;" SAVING("busy", "7", "8", "9", "std; xor %eax, %eax; cld;")
        SAVING("keeps", "1000", "2000", "3000", "call busy; add %rbx, %rax; add %rbp, %rax;"
               "add %r12, %rax; add %r13, %rax; add %r14, %rax; add %r15, %rax;"));
#endif

static inline __attribute__((always_inline)) void inlined(void) {
    counter += 2; // inside
}

static void on_signal(int number, siginfo_t *info, void *context) { handled++, say("signal %d\n", info->si_code); }
static void *holder(void *unused) {
    pthread_mutex_lock(&lock);
    say("ready\n");
    await_line();
    pthread_mutex_unlock(&lock);
    return NULL;
}
static volatile int finished;
static void on_timer(int number, siginfo_t *info, void *context) {}
static void *worker(void *unused) {
    double real = 0;
    long whole = 0;
    for (; !finished; real += 0.5) {
        whole += add(1, 1);
        if (whole % 16 == 0) usleep(100);
    }
    say("%s\n", whole == 4 * real ? "sound" : "broken");
    return NULL;
}
static void *asker(void *name) {
    for (int i = 0; i < 4; i++) {
        long result = syscall(SYS_getppid);
        say("%s %s\n", (char *)name, result < 0 ? strerrorname_np(errno) : "ok");
    }
    return NULL;
}
/* Its array lies where the frames of a call that was jumped out of were. */
static void fork_over_zeros(void) {
    long zeros[256] = {0}, any = 0;
    if (fork()) return;
    for (int i = 0; i < 256; i++) any |= zeros[i];
    say("%s child\n", any ? "broken" : "sound");
    _exit(0);
}

int main(int argc, char **argv) {
    const char *what = argc > 1 ? argv[1] : "";
    pthread_t other;
    handle(SIGUSR1, on_signal, SA_RESTART);
    if (!strcmp(what, "results")) {
        int sum = add(1, 2);
        bump();
        float half = halve(1);
        long double wide = extend(1, 1);
        struct pair pair = twice(a_pair);
        struct large large = shift(a_large, 10);
        say("%d %d %g %Lg %d %g %ld %ld\n", sum, counter, half, wide, pair.whole, pair.real, large.parts[0], large.parts[3]);
        inlined();
    } else if (!strcmp(what, "registers")) {
        for (int i = 0; i < 22; i++) say("%ld\n", keeps());
    } else if (!strcmp(what, "malloc")) {
        stop();
        say("%s\n", malloc(10) ? "memory" : "none");
    } else if (!strcmp(what, "crash")) {
        say("%d\n", crash(NULL));
    } else if (!strcmp(what, "lock")) {
        pthread_create(&other, NULL, holder, NULL), pthread_join(other, NULL);
    } else if (!strcmp(what, "ask")) {
        asker("main");
        pthread_create(&other, NULL, asker, "other"), pthread_join(other, NULL);
    } else if (!strcmp(what, "crowd")) {
        pthread_t second;
        handle(SIGALRM, on_timer, SA_RESTART);
        pthread_create(&other, NULL, worker, NULL), pthread_create(&second, NULL, worker, NULL);
        ualarm(5000, 5000);
        say("ready\n");
        await_line();
        finished = 1;
        pthread_join(other, NULL), pthread_join(second, NULL);
    } else if (!strcmp(what, "sleep")) {
        say("ready\n");
        say("slept %d\n", nanosleep(&(struct timespec){1000}, NULL));
    } else if (!strcmp(what, "jump")) {
        if (!setjmp(back)) stop();
        else say("jumped\n"), await_line();
    } else if (!strcmp(what, "jump and fork")) {
        if (!setjmp(back)) stop();
        else fork_over_zeros(), await_line();
    } else {
        char line[16];
        errno = EXDEV;
        say("ready\n");
        for (long count = 1; count;) {
            count = read(STDIN_FILENO, line, sizeof line);
            say("read %ld, %s\n", count, strerrorname_np(errno));
            if (count < 0) break;
        }
    }
    return 0;
}
