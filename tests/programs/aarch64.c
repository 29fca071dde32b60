/* What only aarch64 has. Each letter of input names a scene, so that one session can play many. */
#include "common.h"
#include "cpu.h"

#include <setjmp.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

VISIBLE void stop(void) {}

/* Exclusive sequences, with and without a retry of their own. */

long counter;
void add_one(long *);
int try_swap(long *, long expected, long desired);
FUNCTION(add_one, "ldxr x1, [x0];" LABEL(adding) "add x1, x1, #1;" LABEL(storing)
         "stxr w2, x1, [x0]; cbnz w2, add_one;" LABEL(added) "ret");
FUNCTION(try_swap, "ldaxr x3, [x0]; cmp x3, x1;" LABEL(comparing) "b.ne mismatch; stlxr w4, x2, [x0];"
         LABEL(tried) "eor w0, w4, #1; ret;" LABEL(mismatch) "clrex; mov w0, #0; ret");

static void exclusive(void) {
    counter = 0;
    stop();
    for (int i = 0; i < 3; i++) add_one(&counter);
    try_swap(&counter, -1, 0);
    /* Any interrupt may fail it too. */
    while (!try_swap(&counter, 3, 10)) continue;
    say("counter %ld\n", counter);
}

/* Each kind of instruction that refers to its own address. */

long far_away = 100;
long relative(long);
FUNCTION(relative, "adr x1, 8f; ldr x1, [x1]; ldr x2, 8f; ldrsw x3, 9f; ldr d0, 8f; fmov x4, d0;"
         "adrp x5, far_away; ldr x5, [x5, :lo12:far_away];"
         "add x1, x1, x2; add x1, x1, x3; add x1, x1, x4; add x1, x1, x5;"
         "cbz x0, 1f; add x1, x1, #1000; 1: tbnz x0, #0, 2f; add x1, x1, #2000;"
         "2: cmp x0, #1; b.eq 3f; add x1, x1, #4000; 3: b 4f; udf #0;"
         "4: mov x9, x30; bl 5f; mov x0, x1; ret x9; 5: ret;"
         LABEL(relative_data) "8: .quad 7; 9: .word -1");

static void moved(void) {
    long first = relative(0), second = relative(1);
    say("relative %ld %ld\n", first, second);
}

/* Code on a page of its own, where an indirect branch must come to a landing pad. */

#define PAGE 65536
#define OWN_PAGE ".text; .balign " NUMBER(PAGE)
long landing(long), signs(long);
__asm__(OWN_PAGE);
FUNCTION(landing, ".cfi_startproc; hint #34; add x0, x0, #1; ret; .cfi_endproc");
FUNCTION(signs, "hint #25;" LABEL(has_signed) "add x0, x0, #2; hint #29; ret");
__asm__(OWN_PAGE);

static void guarded(void) {
    long (*volatile first)(long) = landing, (*volatile second)(long) = signs, sum = 0;
    if (mprotect(landing, PAGE, PROT_READ | PROT_EXEC | PROT_BTI)) abort();
    for (long n = 0; n < 5; n++) sum += first(n) + second(n);
    say("guarded %ld\n", sum);
}

/* One instruction that touches two watched words. */

struct { long first, second; } __attribute__((aligned(16))) pair;
long *tagged;

static void watched(void) {
    tagged = (long *)((uintptr_t)&pair.second | 0x5aUL << 56);
    stop();
    __asm__ volatile("mov x1, #1; mov x2, #2; stp x1, x2, [%0]; ldp x1, x2, [%0];"
                     :: "r"(&pair) : "x1", "x2", "memory");
    /* Not through the tagged pointer: under QEMU no watchpoint sees that. */
    pair.second = 3;
    say("pair %ld %ld\n", pair.first, pair.second);
}

/* Vector registers, at a length that is not the default. */

unsigned char wide[32], predicate[4];

static void vectors(void) {
    prctl(PR_SVE_SET_VL, sizeof wide);
    __asm__ volatile(".arch armv8.2-a+sve; index z3.b, #0, #1; ptrue p2.h;" LABEL(vectors_set)
                     "str z3, [%0]; str p2, [%1]" :: "r"(wide), "r"(predicate) : "v3", "memory");
    say("vectors %d %d %d\n", wide[0], wide[31], predicate[3]);
}

/* Signed return addresses, on both sides of a signal frame and in code without CFI. */

__thread int own = 41;
void bare(void (*)(void));
FUNCTION(bare, "hint #25; stp x19, x30, [sp, #-32]!; blr x0; ldp x19, x30, [sp], #32; hint #29; ret");

VISIBLE void on_signal(int number, siginfo_t *info, void *context) { stop(); }
VISIBLE void raiser(void) { raise(SIGUSR2); }

VISIBLE void signing(void) {
    volatile int local = ++own;
    handle(SIGUSR2, on_signal, 0);
    bare(raiser);
    say("signed %d\n", local);
}

/* Generated code that never returns, with its frame record at the bottom of a large frame. */

static jmp_buf back;
VISIBLE void escape(void) { stop(); longjmp(back, 1); }

VISIBLE void generating(void) {
    /* stp x29, x30, [sp, #-64]!; mov x29, sp; blr x0; udf #0 */
    static const uint32_t words[] = {0xa9bc7bfd, 0x910003fd, 0xd63f0000, 0};
    char *code = mmap(NULL, sizeof words, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, words, sizeof words);
    __builtin___clear_cache(code, code + sizeof words);
    if (!setjmp(back)) ((void (*)(void (*)(void)))code)(escape);
}

/* The calling convention. */

struct floats { float x, y, z; } some_floats = {1, 2, 3};
struct mixed { double real; int whole; } some_mixed = {0.5, 7};
struct large { long values[4]; } some_large = {{1, 2, 3, 4}};

VISIBLE struct floats scale(struct floats v, double by) { return (struct floats){v.x * by, v.y * by, v.z * by}; }
VISIBLE struct mixed twice(int unused, struct mixed m) { return (struct mixed){m.real * 2, m.whole * 2}; }
VISIBLE struct large reverse(struct large l) { return (struct large){{l.values[3], l.values[2], l.values[1], l.values[0]}}; }
VISIBLE long high(int unused, __int128 n) { return n >> 64; }
VISIBLE long double half(long double x) { return x / 2; }
VISIBLE long many(long a, long b, long c, long d, long e, long f, long g, long h, char i, struct large j) {
    return a + b + c + d + e + f + g + 10 * h + 100 * i + 1000 * j.values[3];
}
VISIBLE void nap(void) { usleep(1); }

/* System calls, which keep x7 and whose first argument the kernel overwrites. */

long call_kernel(long a, long b, long c, long d, long e, long number);
long kept;
FUNCTION(call_kernel, "mov x8, x5; mov x5, #8; mov x7, #77;" LABEL(entering) "svc #0;" LABEL(left)
         "adrp x1, kept; str x7, [x1, :lo12:kept]; ret");

static void on_usr1(int number, siginfo_t *info, void *context) { say("handled\n"); }

static void polling(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event);
    handle(SIGUSR1, on_usr1, SA_RESTART);
    say("blocking\n");
    long result = call_kernel(poller, (long)&event, 1, -1, 0, SYS_epoll_pwait);
    say("result %ld, x7 %ld\n", result, kept);
}

static void reading(int flags) {
    char newline;
    handle(SIGUSR1, on_usr1, flags);
    say("blocking\n");
    long result = call_kernel(STDIN_FILENO, (long)&newline, 1, 0, 0, SYS_read);
    say("result %ld, x7 %ld\n", result, kept);
}

int main(void) {
    say("ready\n");
    for (char scene; read(STDIN_FILENO, &scene, 1) == 1;) {
        switch (scene) {
        case 'x': exclusive(); break;
        case 'm': moved(); break;
        case 'b': guarded(); break;
        case 'w': watched(); break;
        case 'v': vectors(); break;
        case 's': signing(); break;
        case 'g': generating(); break;
        case 'p': polling(); break;
        case 'r': reading(0); break;
        case 'R': reading(SA_RESTART); break;
        case 'k': call_kernel(0, 0, 0, 0, 0, SYS_getppid); say("x7 %ld\n", kept); break;
        case 't': __asm__ volatile(LABEL(own_trap) "brk #0xf000"); say("went on\n"); break;
        default: continue;
        }
        stop();
    }
}
