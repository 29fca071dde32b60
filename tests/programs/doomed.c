// Dies with three other threads blocked, or with `wait` stays so for a debugger to dump.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct order {
    int id;
    double price;
    const char *note;
    struct order *next;
};

int plugin_work(int);

pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t started;
__thread int own_number = -1;
const char motto[] = "only in the executable";
long counter = 1;
int (*library_function)(int);
char *mapped, *secret;
int *volatile nowhere = (int *)0x1230;

static void *work(void *argument) {
    own_number = (int)(long)argument;
    pthread_barrier_wait(&started);
    pthread_mutex_lock(&ledger);
    return NULL;
}

static void give_up(int number) { abort(); }

static int settle(struct order *order, int depth, const char *how) {
    if (depth)
        return settle(order->next, depth - 1, how) + 1; // recursion
    puts("ready");
    fflush(stdout);
    getchar();
    if (!strcmp(how, "abort"))
        abort();
    if (!strcmp(how, "handler"))
        signal(SIGSEGV, give_up);
    return *nowhere; // fault
}

int main(int argc, char **argv) {
    struct order *last = malloc(sizeof *last), first = {1, 2.5, "first", last};
    *last = (struct order){2, 99.25, strdup("on the heap"), NULL};
    counter = plugin_work(21);
    library_function = plugin_work;
    own_number = 100;
    secret = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    strcpy(secret, "hidden");
    madvise(secret, 4096, MADV_DONTDUMP);
    if (argc > 2)
        mapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(argv[2], O_RDONLY), 0);
    pthread_mutex_lock(&ledger);
    pthread_barrier_init(&started, NULL, 4);
    for (long number = 1; number <= 3; number++)
        pthread_create(&(pthread_t){0}, NULL, work, (void *)number);
    pthread_barrier_wait(&started);
    return settle(&first, 1, argv[1]);
}
