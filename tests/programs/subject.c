/* What the client's tests debug. The first argument chooses what it does. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BREAKABLE __attribute__((noipa))

long total;
char greeting[16] = "hello";

BREAKABLE void add(long amount) { __atomic_add_fetch(&total, amount, __ATOMIC_RELAXED); }
BREAKABLE void mapped(long *words) { (void)words; }

static void *count(void *calls) {
    for (long amount = 0; amount < (long)calls; amount++)
        add(amount);
    return NULL;
}

static void count_in_threads(long calls) {
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        pthread_create(&threads[i], NULL, count, (void *)calls);
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
}

static void echo(void) {
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        add(1);
        printf("echo %s", line);
        fflush(stdout);
    }
    fputs("done\n", stderr);
}

/* Each word holds its index, and the page after the last is unmapped. */
static void map(long bytes) {
    char *start = mmap(NULL, bytes + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    long *words = (long *)start;
    munmap(start + bytes, 4096);
    for (long index = 0; index < bytes / 8; index++)
        words[index] = index;
    mapped(words);
}

static int fork_child(void) {
    int status;
    if (fork() == 0) {
        add(7);
        _exit(total);
    }
    wait(&status);
    return WEXITSTATUS(status) + 1;
}

int main(int argc, char **argv) {
    long number = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(argv[1], "count"))
        count((void *)number);
    else if (!strcmp(argv[1], "threads"))
        count_in_threads(number);
    else if (!strcmp(argv[1], "echo"))
        echo();
    else if (!strcmp(argv[1], "map"))
        map(number);
    else if (!strcmp(argv[1], "fork"))
        return fork_child();
    printf("%s %ld\n", greeting, total);
    return 0;
}
