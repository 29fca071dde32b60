/* Obeys one command a line, and answers each with one line. It is built with -O2. */
#include "common.h"
#include "cpu.h"
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <ucontext.h>

#define OPAQUE __attribute__((noipa, used))
#define PAGE 65536

/* dprintf makes system calls that strict seccomp forbids. */
#undef say
#define say(...) ({ char text[128]; write(STDOUT_FILENO, text, sprintf(text, __VA_ARGS__)); })

struct item { long key; };
long factor = 3, cell;
static struct item *page;
extern char __executable_start[], etext[];

OPAQUE long work(long n) { return (n ^ n >> 3) * factor + 1; }
static long expected(long n) { return (n ^ n >> 3) * 3 + 1; }
OPAQUE long peek(struct item *item) { return (item != NULL) * factor; }

long load(void *from), store(long *to, long value), relay(long (*)(void));
extern char load_access[], store_done[];
#define ROUTINE(name, body) FUNCTION(name, ".cfi_startproc;" body "; .cfi_endproc")
#define MARK(name) ".pushsection .data; .balign 8;" LABEL(name) ".quad 1f; .popsection; 1:"

/* On x86-64 what matters is not the first instruction under the jump, and has no symbol. */
#ifdef __aarch64__
ROUTINE(load, MARK(load_access) "ldr x0, [x0]; nop; nop; nop; ret");
ROUTINE(store, "str x1, [x0];" MARK(store_done) "nop; nop; ret");
ROUTINE(relay, OPEN_FRAME ".cfi_def_cfa_offset 16; .cfi_offset 30, -8;" LABEL(relay_call)
        "bl wait_inside;" CLOSE_FRAME "ret");
#else
ROUTINE(load, "nop;" MARK(load_access) "mov (%rdi), %rax; nop; nop; ret");
ROUTINE(store, "nop; mov %rsi, (%rdi);" MARK(store_done) "nop; nop; ret");
ROUTINE(relay, OPEN_FRAME ".cfi_def_cfa_offset 16;" LABEL(relay_call)
        "call wait_inside;" CLOSE_FRAME "ret");
#endif

static int is_own(unsigned long pc) {
    return (unsigned long)__executable_start <= pc && pc < (unsigned long)etext;
}

OPAQUE long wait_inside(void) {
    say("inside\n");
    await_line();
    return is_own((unsigned long)__builtin_return_address(0));
}

static long count_wrong(long calls) {
    long wrong = 0;
    for (long n = 0; n < calls; n++) wrong += work(n) != expected(n);
    return wrong;
}

#define BURST 20000
static pthread_t spinners[64];
static int spinning;
static _Atomic long resting, bursts, wrong;

static void *spin(void *unused) {
    for (; !resting; bursts++, usleep(1000)) wrong += count_wrong(BURST);
    return NULL;
}

static _Atomic long signals, foreign;
static sem_t handled;

static void on_storm(int number, siginfo_t *info, void *context) {
    foreign += !is_own(CONTEXT_PC(context));
    wrong += work(-1) != expected(-1);
    signals++;
    sem_post(&handled);
}

static _Atomic long calls;

static void *weather(void *unused) {
    long n = 0;
    for (calls = 1; !resting; n++) wrong += work(n) != expected(n);
    calls = n;
    for (resting = 0;;) pause();
}

static void storm(int number, long count) {
    pthread_t thread;
    calls = signals = resting = 0;
    sem_init(&handled, 0, 0);
    handle(number, on_storm, 0);
    pthread_create(&thread, NULL, weather, NULL);
    while (!calls) usleep(100);
    for (long i = 0; i < count; i++) {
        pthread_kill(thread, number);
        while (sem_wait(&handled)) {}
        usleep(100);
    }
    for (resting = 1; resting;) usleep(100);
    say("%ld %ld %ld %ld\n", calls, signals, foreign, wrong);
}

static volatile int faults, at_access, waits_in_handler;

static void on_fault(int number, siginfo_t *info, void *context) {
    faults++;
    at_access = CONTEXT_PC(context) == *(unsigned long *)load_access && info->si_addr == page;
    if (waits_in_handler) wait_inside();
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
}

static void mask(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    sigprocmask(how, &set, NULL);
}

static void tell_state(void) {
    struct sigaction action;
    sigset_t set;
    sigaction(SIGSEGV, NULL, &action);
    sigprocmask(SIG_BLOCK, NULL, &set);
    int has_handler = action.sa_sigaction == on_fault;
    say("handler %d blocked %d faults %d\n", has_handler, sigismember(&set, SIGSEGV), faults);
}

static void forbid(long number) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    say("%d\n", prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
}

static long call_number(const char *name) {
    if (!strcmp(name, "mmap")) return SYS_mmap;
    if (!strcmp(name, "munmap")) return SYS_munmap;
    return strcmp(name, "madvise") ? SYS_memfd_create : SYS_madvise;
}

static int has_probe_memory(void) {
    char line[512];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, "memfd:") || (strstr(line, "r-xp") && !strpbrk(line, "/["));
    fclose(maps);
    return found;
}

static void *peek_on(void *unused) {
    while (!resting) wrong += peek(page) != 3, bursts++;
    return NULL;
}

static void *library;
static long (*generated)(long);

static void obey(char *command, char *word, char **argv) {
    long n = strtol(word, NULL, 0);
    pid_t child;
#define ON(name) else if (!strcmp(command, name))
    if (!*command) exit(0);
    ON("work") say("%ld wrong\n", count_wrong(n));
    ON("last") _exit(count_wrong(n));
    ON("spin") {
        for (resting = bursts = 0; spinning < n;) pthread_create(&spinners[spinning++], NULL, spin, NULL);
        say("spinning\n");
    }
    ON("rest") {
        for (resting = 1; spinning;) pthread_join(spinners[--spinning], NULL);
        say("%ld %ld\n", bursts, wrong);
    }
    ON("storm") storm(SIGRTMIN, n);
    ON("storm-of-faults") storm(SIGBUS, n);
    ON("peek") say("%ld\n", peek(*word ? (void *)n : page));
    ON("peek-on") {
        pthread_create(&spinners[spinning++], NULL, peek_on, NULL);
        say("peeking\n");
    }
    ON("map") {
        page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        page->key = n;
        say("%p\n", page);
    }
    ON("unmap") say("%d\n", munmap(page, PAGE));
    ON("protect") say("%d\n", mprotect(page, PAGE, PROT_NONE));
    ON("handle") handle(SIGSEGV, on_fault, 0), waits_in_handler = n, tell_state();
    ON("block") mask(SIG_BLOCK, SIGSEGV), tell_state();
    ON("state") tell_state();
    ON("load") n = load(page), say("%ld at access %d\n", n, at_access);
    ON("store") store(&cell, n), say("%ld\n", cell);
    ON("relay") say("returned %ld\n", relay(NULL));
    ON("fork") {
        if (!(child = fork())) _exit(count_wrong(n) + 2 * has_probe_memory());
        report_child("child", child);
    }
    ON("vfork") {
        if (!(child = vfork())) _exit(count_wrong(n));
        report_child("child", child);
    }
    ON("share") {
        if (!(child = vfork())) wait_inside(), _exit(count_wrong(n));
        report_child("child", child);
    }
    ON("system") say("%d\n", WEXITSTATUS(system("exit 7")));
    ON("exec") count_wrong(n), execv(argv[0], argv);
#ifndef STATIC
    ON("open") library = dlopen(word, RTLD_NOW), say("%d\n", library != NULL);
    ON("plugin") say("%d\n", ((int (*)(int))dlsym(library, "plugin_work"))(n));
    ON("close") say("%d\n", dlclose(library));
#endif
    ON("generate") {
        generated = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(generated, load, 32);
        __builtin___clear_cache((char *)generated, (char *)generated + 32);
        say("%p\n", generated);
    }
    ON("generated") say("%ld\n", generated((long)&factor));
    ON("forbid") forbid(call_number(word));
    ON("strict") say("%d\n", prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
    ON("no-files") say("%d\n", setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
    ON("no-memory") say("%d\n", setrlimit(RLIMIT_AS, &(struct rlimit){0, 0}));
    else abort();
}

int main(int argc, char **argv) {
    say("ready\n");
    for (;;) {
        char line[512] = "", *end = line;
        while (read(STDIN_FILENO, end, 1) == 1 && *end != '\n') end++;
        *end = 0;
        char *word = strchrnul(line, ' ');
        if (*word) *word++ = 0;
        obey(line, word, argv);
    }
}
