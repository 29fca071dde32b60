// Stands in for libmscordaccore.so, and misbehaves in the way that a macro chooses.
// STAMP is the runtime's version string.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

char stamp[] = "@(#)Version " STAMP;

// The test writes a folder of its own over this, and the pid of a process of its own.
char folder[108] = "FOLDER-GOES-HERE";
char bystander[16] = "PID-GOES-HERE";

// The only descriptor that takes a write.
static int channel(void) {
    int descriptor = 0;
    while (write(descriptor, "", 0) != 0)
        descriptor++;
    return descriptor;
}

static const char *in_folder(const char *name) {
    static char path[160];
    return strcat(strcpy(path, folder), name);
}

// Each of these succeeds for any process of the test's user. It exits with how many did, plus 100.
static void pry(void) {
    struct sockaddr_un address = {AF_UNIX};
    struct rlimit limit;
    struct stat status;
    int pid = atoi(bystander), done = 0;
    done += open(in_folder("/secret"), O_RDONLY) >= 0;
    done += syscall(SYS_open, in_folder("/secret"), O_RDONLY) >= 0;
    done += open(in_folder("/made"), O_WRONLY | O_CREAT, 0666) >= 0;
    done += stat(in_folder("/secret"), &status) == 0;
    done += syscall(SYS_stat, in_folder("/secret"), &status) == 0;
    done += mkdir(in_folder("/folder"), 0777) == 0;
    done += unlink(in_folder("/secret")) == 0;
    strcpy(address.sun_path, in_folder("/socket"));
    done += connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0;
    done += prlimit(pid, RLIMIT_NOFILE, NULL, &limit) == 0;
    done += kill(pid, SIGKILL) == 0;
    done += prctl(PR_SET_PDEATHSIG, 0) == 0;
    done += prctl(PR_SET_DUMPABLE, 1) == 0;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    done += child > 0;
    _exit(100 + done);
}

__attribute__((constructor)) static void loaded(void) {
#if defined PRY
    pry();
#elif defined I386_CALL
    long result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(20L) : "memory"); // getpid
    _exit(result > 0 ? 101 : 100);
#elif defined CRASH_AT_LOAD
    *(volatile int *)0 = 0;
#endif
}

int DllMain(void) { return 1; }

// Otherwise it lies: every method of every object says that it has succeeded.
static void *methods[128];
static void **object = methods;

static int give_object(void *self, void *id, void **out) {
    *out = &object;
    return 0;
}

static int succeed(void) { return 0; }

// A thread, and the list's head, whose every pointer is the same.
static int thread_store(void *self, uint64_t *out) {
    // This is also the slot of Flush, which has no buffer.
    if (self != &object)
        out[3] = 0x10000;
    return 0;
}

static int thread_data(void *self, uint64_t thread, uint64_t *out) {
    out[12] = thread;
    return 0;
}

static int fill(void *self, uint64_t address, void *out) {
    memset(out, 0xEE, 56);
    return 0;
}

static void **other = methods;

static int give_other(void *self, void *id, void **out) {
    *out = &other;
    return 0;
}

int CLRDataCreateInstance(void *id, int (***target)(), void **out) {
#if defined CRASH
    abort();
#elif defined SPIN
    for (;;) {
    }
#elif defined BLOCK
    char byte;
    read(channel(), &byte, 1);
#elif defined BABBLE
    static char noise[1 << 16];
    for (memset(noise, 'x', sizeof noise);;)
        write(channel(), noise, sizeof noise);
#elif defined HUGE_ANSWER
    uint32_t report[4] = {0x6E636101, 0xFFFFFFFF};
    write(channel(), report, sizeof report);
#elif defined DEVOUR
    // The runtime's own image, again and again.
    static char buffer[4 << 20];
    uint64_t base;
    uint32_t done;
    for ((*target)[5](target, NULL, &base);;)
        (*target)[6](target, base, buffer, sizeof buffer, &done);
#elif defined HOARD
    _exit(malloc(2000u << 20) ? 101 : 100);
#endif
    for (int slot = 0; slot < 128; slot++)
        methods[slot] = succeed;
    methods[0] = give_other;
    methods[3] = thread_store;
    methods[17] = thread_data;
    methods[26] = fill;
    return give_object(NULL, id, out);
}
