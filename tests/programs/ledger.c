/* ledger [PAUSE]: threads repeat a calculation whose answer they know, PAUSE microseconds apart,
   while other threads and children come and go. After a line of input it says what went wrong. */
#include "common.h"
#include "cpu.h"

#define WORKERS 3
#define SEEDS 16
#define EXPECT(claim) \
    ((claim) ? 0 : (__sync_fetch_and_add(&wrong, 1), say("line %d: %s\n", __LINE__, #claim)))

volatile long total, rounds[WORKERS], latest, untouched;
static volatile long wrong, signals, done, visits;
static long answers[SEEDS], pause_for = 300;

/* For breakpoints and watchpoints that are armed, and never fire. */
VISIBLE void never(void) { untouched++; }

VISIBLE long mix(long a, long b) { return (a * 31 + b) % 1000003; }

VISIBLE long descend(long depth, long seed) {
    return depth ? mix(descend(depth - 1, seed), depth) : seed; /* recursion */
}

#ifdef __aarch64__
/* The labels are named for what x86 has there. These read the pc, the flags, or a reservation. */
VISIBLE long awkward(long seed) {
    long literal, flags;
    __asm__ volatile(LABEL(at_rep) "ldr %0, 1f; b 2f; 1: .quad 2; 2:" : "=r"(literal));
    __asm__ volatile("cmp %1, %1;" LABEL(at_pushf) "mrs %0, nzcv;" LABEL(at_popf) "b.eq 1f; mov %0, #0; 1:"
                     : "=r"(flags) : "r"(seed) : "cc");
    register long result __asm__("x0");
    __asm__ volatile(SYSCALL_NUMBER(SYS_getpid) LABEL(at_syscall) SYSCALL : "=r"(result) : : "x8");
    long pid = result;
    __asm__ volatile(LABEL(at_call) "bl mix" : : : CALL_CLOBBERS, "memory");
    return literal * seed + (flags >> 28) + (pid != getpid());
}
#define COUNT()                                                                              \
    __asm__ volatile("1: ldxr x9, [%0];" LABEL(at_add) "add x9, x9, #1; stxr w10, x9, [%0];" \
                     "cbnz w10, 1b" : : "r"(&total) : "x9", "x10", "memory")
#elif defined __i386__
VISIBLE long awkward(long seed) {
    char bytes[24], *to = bytes;
    long count = sizeof bytes, flags, pid = SYS_getpid;
    __asm__ volatile(LABEL(at_rep) "rep stosb" : "+D"(to), "+c"(count) : "a"(seed) : "memory");
    __asm__ volatile(LABEL(at_pushf) "pushf; mov (%%esp), %0;" LABEL(at_popf) "popf" : "=r"(flags));
    __asm__ volatile(LABEL(at_syscall) "int $0x80" : "+a"(pid));
    __asm__ volatile(LABEL(at_call) "call mix" : : : CALL_CLOBBERS, "memory");
    return bytes[0] + bytes[23] + (flags >> 8 & 1) + (pid != getpid());
}
#define COUNT() __asm__ volatile(LABEL(at_add) "lock incl %0" : "+m"(total))
#else
VISIBLE long awkward(long seed) {
    char bytes[24], *to = bytes;
    long count = sizeof bytes, flags, pid = 39;
    __asm__ volatile(".globl at_rep; at_rep: rep stosb" : "+D"(to), "+c"(count) : "a"(seed) : "memory");
    __asm__ volatile(".globl at_pushf; at_pushf: pushfq; mov (%%rsp), %0; .globl at_popf; at_popf: popfq"
                     : "=r"(flags));
    __asm__ volatile(".globl at_syscall; at_syscall: syscall" : "+a"(pid) : : "rcx", "r11");
    __asm__ volatile(".globl at_call; at_call: call mix" : : : "rax", "rcx", "rdx", "rsi", "rdi", "memory");
    return bytes[0] + bytes[23] + (flags >> 8 & 1) + (pid != getpid());
}
#define COUNT() __asm__ volatile(LABEL(at_add) "lock incq total(%%rip)" : : : "memory")
#endif

VISIBLE long calculate(long seed) {
    long (*volatile indirect)(long, long) = mix;
    double root = seed + 1;
    for (int i = 0; i < 3; i++) root = (root + (seed + 1) / root) / 2; /* loop */
    return indirect(descend(3, seed), awkward(seed)) + (long)(root * 1000);
}

VISIBLE void enter(long seed) {
    EXPECT(calculate(seed) == answers[seed]);
    latest = seed;
    COUNT();
}

VISIBLE void on_signal(int number, siginfo_t *info, void *context) {
    __sync_fetch_and_add(&signals, 1);
}

static void *work(void *index) {
    sigset_t mask;
    for (long own = 0; !done; usleep(pause_for)) {
        enter(own % SEEDS);
        EXPECT(++rounds[(long)index] == ++own);
    }
    sigemptyset(&mask), pthread_sigmask(SIG_BLOCK, NULL, &mask);
    EXPECT(sigisemptyset(&mask));
    return NULL;
}

static void *visit(void *seed) {
    enter((long)seed);
    return seed;
}

static void *churn(void *unused) {
    for (long turn = 0; !done; turn++, usleep(3 * pause_for)) {
        pthread_t id;
        void *seed = (void *)(turn % SEEDS), *returned;
        EXPECT(!pthread_create(&id, NULL, visit, seed) && !pthread_join(id, &returned));
        EXPECT(returned == seed);
        visits++;
        if (turn % 8) continue;
        int status;
        pid_t child = turn % 16 ? fork() : vfork();
        if (!child) _exit(calculate(1) != answers[1]);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t ids[WORKERS + 1];
    if (argc > 1) pause_for = atol(argv[1]);
    handle(SIGRTMIN, on_signal, SA_RESTART);
    for (long seed = 0; seed < SEEDS; seed++) answers[seed] = calculate(seed);
    for (long i = 0; i <= WORKERS; i++) pthread_create(&ids[i], NULL, i < WORKERS ? work : churn, (void *)i);
    say("ready\n");
    EXPECT(await_line());
    done = 1;
    for (int i = 0; i <= WORKERS; i++) pthread_join(ids[i], NULL);
    EXPECT(total == rounds[0] + rounds[1] + rounds[2] + visits);
    say("%ld wrong, %ld signals\n", wrong, signals);
    return 0;
}
