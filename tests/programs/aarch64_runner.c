/* Runs the code in a file that it shares with a test, from the registers there, up to the first
   trap or fault. Each byte of input is one run, or a number of threads that call the code. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#define SHARED 0x20000000L
#define SHARED_SIZE 0x80000
#define TAGGED 0x28000000L
#define CODE 0x30000000L
#define CODE_SIZE 0x10000

struct shared {
    unsigned long registers[34], thread_pointer, signal, length, calls, vectors[32];
    char code[CODE_SIZE];
};

static struct shared *const shared = (void *)SHARED;
static char signal_stack[1 << 17];

static void *call(void *number) {
    for (unsigned long n = 0; n < shared->calls; n++)
        ((void (*)(void *, unsigned long))shared->registers[32])(number, n);
    return NULL;
}

static void call_in_threads(long count) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, call, (void *)i);
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void on_stop(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    /* The sp, pc and pstate follow x30. */
    memcpy(shared->registers, machine->regs, sizeof shared->registers);
    shared->signal = number;
    shared->thread_pointer = (unsigned long)__builtin_thread_pointer();
    for (unsigned char threads = 1; threads;) {
        if (write(STDOUT_FILENO, "", 1) != 1 || read(STDIN_FILENO, &threads, 1) != 1) _exit(0);
        for (unsigned long at = 0; at < shared->length; at += 4)
            if (memcmp((char *)CODE + at, shared->code + at, 4))
                memcpy((char *)CODE + at, shared->code + at, 4);
        __builtin___clear_cache((char *)CODE, (char *)CODE + shared->length);
        if (threads) call_in_threads(threads);
    }
    memcpy(machine->regs, shared->registers, sizeof shared->registers);
    struct fpsimd_context *neon = (void *)machine->__reserved;
    for (int n = 0; n < 32; n++) neon->vregs[n] = shared->vectors[n];
}

int main(int argc, char **argv) {
    int file = open(argv[1], O_RDWR), access = PROT_READ | PROT_WRITE;
    if (mmap(shared, SHARED_SIZE, access, MAP_SHARED, file, 0) != shared) abort();
    if (mmap((void *)CODE, CODE_SIZE, access | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != (void *)CODE) abort();
    if (prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE | PR_MTE_TCF_SYNC, 0, 0, 0)) abort();
    if (mmap((void *)TAGGED, 4096, access | PROT_MTE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != (void *)TAGGED) abort();
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_stop, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    int stops[] = {SIGTRAP, SIGSEGV, SIGBUS, SIGILL};
    for (int i = 0; i < 4; i++) sigaction(stops[i], &action, NULL);
    __builtin_trap();
}
