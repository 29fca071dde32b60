/* Holds memory of each kind that a core treats differently. After a line of input it crashes. */
#include "common.h"

#include <fcntl.h>
#include <sys/mman.h>

#define VAST (sizeof(long) == 8 ? 8ul << 30 : 1ul << 29)

char *vast, *shared, *secret, *guarded, *zeros;
__thread int own = 7;
volatile long turns;

VISIBLE void turn(void) { turns++; }

static char *map(size_t size, int sharing) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

VISIBLE void *work(void *unused) {
    for (own = 11;; usleep(1000)) turn();
    return unused;
}

VISIBLE int crash(volatile int *nowhere) { return *nowhere; }

int main(int argc, char **argv) {
    pthread_t id;
    strcpy((vast = map(VAST, MAP_PRIVATE)) + (256 << 20), "far in");
    strcpy((shared = map(256 << 20, MAP_SHARED)) + (128 << 20), "in common");
    zeros = mmap(NULL, 256 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                 open("/dev/zero", O_RDONLY), 0);
    strcpy(zeros + (128 << 20), "among zeros");
    secret = map(4096, MAP_PRIVATE);
    for (int i = 0; i < 16; i++) secret[i] = 'z' - 2 * (i % 8);
    madvise(secret, 4096, MADV_DONTDUMP);
    strcpy(guarded = map(4096, MAP_PRIVATE), "out of reach");
    mprotect(guarded, 4096, PROT_NONE);
    pthread_create(&id, NULL, work, NULL);
    while (!turns) usleep(1000);
    say("ready\n");
    await_line();
    return crash((int *)0x1234);
}
