/* stepped [threads]: from begin() to `finale`, the same instructions in every run, awkward ones too.
   With an argument, three threads go round a loop until a line is read. */
#include "common.h"
#include "cpu.h"
#include <sys/mman.h>
#include <sys/syscall.h>

volatile long total, handled, trap_flags, done;
static volatile long pid;

VISIBLE void begin(void) { __asm__ volatile(""); }
VISIBLE void add(long amount) { total += amount; }

FUNCTION(own_pid, SYSCALL_NUMBER(SYS_getpid) SYSCALL "; ret");
FUNCTION(circle, "nop;" LABEL(circle_2) "nop;" LABEL(circle_3) "nop;" LABEL(circle_4) "ret");
long own_pid(void);
void circle(void);

static void on_signal(int number, siginfo_t *info, void *context) { handled++; }

#ifdef __aarch64__
static inline void awkward(unsigned char *code) {}
#else
/* Each call finds other instructions at the same addresses. */
static inline __attribute__((always_inline)) void awkward(volatile unsigned char *code) {
    char buffer[5], *to = buffer;
    long count = sizeof buffer;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory");
    code[0] = 0x90, code[1] = 0x90, code[2] = 0x90, code[3] = 0xc3;
    ((void (*)(void))code)();
    code[1] = 0x9c, code[2] = 0x58; /* pushf; pop the result */
    trap_flags += ((long (*)(void))code)() >> 8 & 1;
}
#endif

static void *go_round(void *unused) {
    while (!done) circle();
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        pthread_t ids[3];
        for (int i = 0; i < 3; i++) pthread_create(&ids[i], NULL, go_round, NULL);
        say("ready\n");
        await_line();
        done = 1;
        for (int i = 0; i < 3; i++) pthread_join(ids[i], NULL);
        say("done\n");
        return 0;
    }
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    unsigned char *code = mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGUSR1, on_signal, 0);
    kill(getpid(), 0);
    begin();
    for (int i = 1; i <= 3; i++) {
        add(i);
        awkward(code);
        pid = own_pid();
        kill(pid, SIGUSR1);
    }
    __asm__ volatile(LABEL(finale) "nop" ::: "memory");
    say("total %ld, handled %ld, trap flags %ld\n", total, handled, trap_flags);
    return 0;
}
