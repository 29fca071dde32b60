/* Memory to read, write, search and watch. */
#include "common.h"
#include <fcntl.h>
#include <sys/mman.h>

char greeting[] = "hello, target";
const char constant[] = "read only";
volatile unsigned char watched[64] __attribute__((aligned(64)));
char *edge, *large, *shared;

VISIBLE int answer(void) { return 42; }
VISIBLE void ready(void) { __asm__ volatile(""); }

static void *late_writer(void *unused) {
    watched[32] = 7;
    return unused;
}

int main(int argc, char **argv) {
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS, both = PROT_READ | PROT_WRITE;
    large = mmap(NULL, 20 << 20, both, anonymous, -1, 0);
    for (long i = 0; i < 5 << 20; i++) ((unsigned *)large)[i] = i;
    /* A page, then a page that not even a debugger may write, then a hole. */
    edge = mmap(NULL, 3 * 4096, both, anonymous, -1, 0);
    memset(edge, 'e', 4096);
    shared = mmap(edge + 4096, 4096, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED,
                  open("/proc/self/exe", O_RDONLY), 0);
    munmap(edge + 2 * 4096, 4096);
    ready();
    for (int i = 0; i < 32; i++) watched[i] = i + 1;
    int seen = watched[5];
    pthread_t id;
    pthread_create(&id, NULL, late_writer, NULL);
    pthread_join(id, NULL);
    say("%s; %s; %d; %d\n", greeting, *(const char *volatile *)&(const char *){constant}, answer(), seen);
    return 0;
}
