/* compat SCENE: what only 32-bit x86 does. `compat exec PROGRAM...` builds for either word size. */
#include "common.h"
#include "cpu.h"
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

__thread long own = 41;
long long wide;
volatile int sink;

VISIBLE long arrive(long size) { return size + own; }

#ifdef __i386__
struct one { int only; };

VISIBLE struct one boxed(int n) { return (struct one){n + 1}; }
VISIBLE __attribute__((stdcall)) int pops(int a, int b, int c) { return a * b + c; }
VISIBLE double mixed(char a, double b, long long c, float d, struct one e, long double f) {
    return a + b + c + d + e.only + f;
}
VISIBLE long long joined(int high, unsigned low) { return (long long)high << 32 | low; }
__attribute__((noinline, optimize("O2"), regparm(2))) static int local(int a, int b) { return a * b + sink; }

/* As clang's position-independent code finds its own address. */
FUNCTION(own_address, "call 1f; 1:" LABEL(address_taken) "pop %eax; ret");
char *own_address(void);
extern char address_taken[];

VISIBLE void conventions(void) {
    char *before, *after;
    __asm__ volatile("mov %%esp, %0" : "=r"(before));
    int only = boxed(1).only, popped = pops(2, 3, 4);
    double sum = mixed(1, 2.5, 1LL << 33, 0.25f, (struct one){4}, 8);
    wide = joined(1, 2);
    int right = own_address() == address_taken;
    __asm__ volatile("mov %%esp, %0" : "=r"(after));
    sink = local(sink, sink);
    say("%d %d %.2f %llx, address %d, stack %d\n", only, popped, sum, wide, right, before == after);
}

VISIBLE void plain_handler(int number) { sink++; }
VISIBLE void informed_handler(int number, siginfo_t *info, void *context) { sink++; }
VISIBLE void waiting_handler(int number) { say("ready\n"), await_line(); }
VISIBLE void interrupted(int number) { raise(number), sink++; }

/* As in glibc's memcpy, the call frame information leaves out the push. */
FUNCTION(copy, ".cfi_startproc; push $1; mov 12(%esp), %eax; mov (%eax), %eax; pop %ecx; ret; .cfi_endproc");
void copy(void *, void *, long);

enum { SOCKETPAIR = 8, SEND = 9, RECV = 10, SETSOCKOPT = 14, SEMGET = 2, SEMCTL = 3, SEMTIMEDOP = 4 };
#define SOCKETCALL(call, ...) syscall(SYS_socketcall, call, (long[]){__VA_ARGS__})

static void calls(void) {
    int pair[2];
    char text[8];
    SOCKETCALL(SOCKETPAIR, AF_UNIX, SOCK_STREAM, 0, (long)pair);
    long sent = SOCKETCALL(SEND, pair[0], (long)"hello", 5, 0);
    int error = errno;
    SOCKETCALL(RECV, pair[1], (long)text, sizeof text, MSG_DONTWAIT);
    syscall(SYS_socketcall, RECV, 1);
    pread64(open("/dev/zero", O_RDONLY), text, 1, (1LL << 32) + 7);
    syscall(SYS_ipc, SEMCTL, -1, 2, 3, &(long){4});
    void *page = mmap((void *)0xe0000000, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    say("sent %ld %s, page %p\n", sent, sent < 0 ? strerrorname_np(error) : "bytes", page);
}

/* Each would fail with EINTR at a stop, and has its timeout in another form. */
static void *timed(void *which) {
    long long none = 0, spacious[] = {0, 0xbad00000000 + 300000000};
    int narrow[] = {0, 300000000, -1, -1}, pair[2];
    struct epoll_event event;
    long result = 0;
    switch ((long)which) {
    case 0: result = syscall(SYS_rt_sigtimedwait, &none, NULL, narrow, sizeof none); break;
    case 1: result = syscall(SYS_rt_sigtimedwait_time64, &none, NULL, spacious, sizeof none); break;
    case 2: result = epoll_wait(epoll_create1(0), &event, 1, 300) - 1, errno = errno ?: EAGAIN; break;
    case 3:
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
        setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
        result = SOCKETCALL(RECV, pair[0], (long)&event, 1, 0);
        break;
    case 4: {
        long set = syscall(SYS_ipc, SEMGET, 0, 1, 0600);
        result = syscall(SYS_ipc, SEMTIMEDOP, set, 1, 0, (short[]){0, -1, 0}, narrow);
        syscall(SYS_ipc, SEMCTL, set, 0, 0, &(long){0});
    }
    }
    say("%ld: %ld %s\n", (long)which, result, strerrorname_np(errno));
    return NULL;
}

static void timeouts(void) {
    pthread_t ids[5];
    for (long n = 0; n < 5; n++) pthread_create(&ids[n], NULL, timed, (void *)n);
    for (int n = 0; n < 5; n++) pthread_join(ids[n], NULL);
    say("done\n");
    await_line();
}
#endif

int main(int count, char **words) {
    arrive(sizeof(void *));
    if (!strcmp(words[1], "exec") && count > 2) execv(words[2], words + 2);
#ifdef __i386__
    if (!strcmp(words[1], "conventions")) conventions();
    if (!strcmp(words[1], "copy")) copy(words[0], NULL, 4096);
    if (!strcmp(words[1], "calls")) calls();
    if (!strcmp(words[1], "timeouts")) timeouts();
    if (!strcmp(words[1], "waiting")) signal(SIGUSR1, waiting_handler), interrupted(SIGUSR1);
    if (!strcmp(words[1], "handlers")) {
        signal(SIGUSR1, plain_handler), handle(SIGUSR2, informed_handler, 0);
        interrupted(SIGUSR1), interrupted(SIGUSR2);
    }
#endif
    return 0;
}
