/* Stacks of many shapes. The argument picks one; most say "ready" and then wait for a line. */
#include "common.h"
#include "cpu.h"
#include <alloca.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#ifdef __clang__
#define OPAQUE __attribute__((noinline, used))
#else
#define OPAQUE __attribute__((noipa, used))
#endif
#define INLINE static inline __attribute__((always_inline))

static volatile long sink;

OPAQUE void rest(void) {
    char c;
    say("ready\n");
    sink = read(STDIN_FILENO, &c, 1); // rest
}

OPAQUE __attribute__((noreturn)) void last_stop(void) {
    rest(); // last_stop
    _exit(0);
}

/* The call is its last instruction, so the return address is in whatever follows. */
OPAQUE void never_returns(void) {
    last_stop(); // never_returns
}

void (*volatile innermost)(void) = never_returns;

OPAQUE long realigns(long n) {
    _Alignas(128) volatile char aligned[128];
    volatile char *sized = alloca(n);
    aligned[0] = sized[0] = 1;
    innermost(); // realigns
    return aligned[0] + sized[0];
}

INLINE long inlined_inner(long n) {
    return realigns(n) + sink; // inlined_inner
}

INLINE long inlined_outer(long n) {
    return inlined_inner(n + 1) * 3; // inlined_outer
}

OPAQUE long hosts_inlines(long n) {
    return inlined_outer(n) + 5; // hosts_inlines
}

OPAQUE long jumps_second(long n) {
    return hosts_inlines(n + 2); // jumps_second
}

OPAQUE long jumps_first(long n) {
    return jumps_second(n * 2); // jumps_first
}

/* Either jump could have been the one taken. */
OPAQUE long jumps_either_way(long n) {
    if (sink) return jumps_first(n);
    return jumps_second(n);
}

OPAQUE void inner_handler(int number) {
    rest();
    sink++;
}

OPAQUE void outer_handler(int number, siginfo_t *info, void *context) {
    raise(SIGUSR2);
    sink++;
}

/* The alternate stack lies above the interrupted frames, so the walk has to go down to them. */
OPAQUE void interrupted(char *alternate, size_t size) {
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = size}, NULL);
    handle(SIGUSR1, outer_handler, SA_ONSTACK);
    signal(SIGUSR2, inner_handler);
    raise(SIGUSR1);
    sink++;
}

/* As in musl, the trampoline that the handler returns to has no call frame information. */
__asm__(".text; bare_restorer:" SIGRETURN);
void bare_restorer(void);

OPAQUE void interrupted_barely(void) {
    enum { RESTORER = 0x04000000 };
    long action[] = {(long)inner_handler, RESTORER, (long)bare_restorer, 0, 0};
    syscall(SYS_rt_sigaction, SIGUSR2, action, NULL, 8);
    raise(SIGUSR2);
    sink++;
}

OPAQUE void generates(void) {
    static const char code[] = CODE_WITH_FRAME_POINTER;
    int everything = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *page = mmap(NULL, sizeof code, everything, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, (char *)page + sizeof code);
    ((void (*)(void (*)(void)))page)(last_stop);
    sink++;
}

/* It never returns, and realigns its stack with no frame pointer, so nothing gives its size. */
FUNCTION(clueless, LOSE_FRAME CALL "last_stop;" UNDEFINED);
void clueless(void);

OPAQUE void calls_pointer(void (*function)(void)) {
    function(); // calls_pointer
    sink++;
}

OPAQUE void on_fault(int number, siginfo_t *info, void *context) { last_stop(); }

OPAQUE long recurse(long left) {
    if (left) recurse(left - 1); // recurse
    else rest();
    return sink++;
}

/* These two need frame pointers. */
OPAQUE void smashes_return_address(void) {
    ((long *)__builtin_frame_address(0))[1] = 0x4141414141414141;
    last_stop();
}

OPAQUE void ties_a_loop(void) {
    void **frame = __builtin_frame_address(0);
    *(void **)*frame = frame;
    last_stop();
}

OPAQUE void corrupts(void (*how)(void)) { how(), sink++; }

static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }

OPAQUE void does_nothing(void) {}

OPAQUE void finished(void) { sink++; }

/* For stepping through: lazy binding, the vDSO, a callback from libc, and frames of each kind. */
OPAQUE void tour(void) {
    int numbers[] = {3, 1, 2};
    struct timespec now;
    /* Not clock_gettime, which starts again whenever the kernel's clock ticks between two steps. */
    clock_getres(CLOCK_MONOTONIC, &now);
    qsort(numbers, 3, sizeof *numbers, compare);
    innermost = does_nothing;
    sink = jumps_first(numbers[0]);
    finished();
    sink++;
}

int main(int argc, char **argv) {
    char alternate[1 << 16];
    const char *shape = argv[1];
    if (!strcmp(shape, "chain")) sink = jumps_first(argc); // main
    if (!strcmp(shape, "ambiguous")) sink = jumps_either_way(argc);
    if (!strcmp(shape, "signals")) interrupted(alternate, sizeof alternate);
    if (!strcmp(shape, "bare")) interrupted_barely();
    if (!strcmp(shape, "generated")) generates();
    if (!strcmp(shape, "clueless")) clueless();
    if (!strcmp(shape, "null-handled")) handle(SIGSEGV, on_fault, 0), calls_pointer(NULL);
    if (!strcmp(shape, "null")) calls_pointer(NULL);
    if (!strcmp(shape, "data")) calls_pointer((void (*)(void))alternate);
    if (!strcmp(shape, "deep")) recurse(atol(argv[2]));
    if (!strcmp(shape, "smashed")) corrupts(smashes_return_address);
    if (!strcmp(shape, "loop")) corrupts(ties_a_loop);
    if (!strcmp(shape, "tour")) tour();
    return 0;
}
