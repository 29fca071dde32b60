/* edited MODE: what an editor shows. A marker comment names each line that a test expects. */
#include "common.h"
#include <sys/mman.h>

struct point { int x, y; };
struct shape { const char *name; struct point corner; unsigned filled : 1; };

int total, table[2500];
char *island;
pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

VISIBLE int add(int n) {
    total += n; // add
    return total; // added
}

VISIBLE int inspect(struct shape *shape, int level) {
    int negative = -2;
    {
        int level = 7;
        negative -= level - 7; // inspect
    }
    return level + negative; // inspected
}

VISIBLE int descend(int depth) {
    if (depth == 0) return 0; // descend
    return descend(depth - 1) + 1;
}

VISIBLE void *blocked(void *unused) {
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
    return unused;
}

static void threads(void) {
    pthread_t ids[3];
    pthread_mutex_lock(&gate);
    for (int i = 0; i < 3; i++) pthread_create(&ids[i], NULL, blocked, NULL);
    say("ready\n");
    await_line();
    pthread_mutex_unlock(&gate); // unlock
    add(1); // unlocked
    for (int i = 0; i < 3; i++) pthread_join(ids[i], NULL);
}

static void on_signal(int number, siginfo_t *info, void *context) { say("handled\n"); }

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "threads")) threads();
    else if (!strcmp(mode, "deep")) descend(200);
    else if (!strcmp(mode, "crash")) *(volatile int *)16 = 1; // crash
    else if (!strcmp(mode, "signal")) handle(SIGUSR1, on_signal, 0), raise(SIGUSR1), raise(SIGUSR1);
    else if (!strcmp(mode, "lines")) {
        say("ready\n");
        while (await_line()) say("total %d\n", add(1));
    } else if (!strcmp(mode, "fork")) {
        pid_t child = fork();
        if (child == 0) return add(5);
        if (argc == 2) report_child("child", child);
    } else {
        struct shape shape = {"square", {3, 4}, 1};
        island = mmap(NULL, 3 * 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(island + 4096, 4096);
        for (int i = 0; i < 2500; i++) table[i] = i;
        int result = inspect(&shape, 1); // call inspect
        for (int i = 1; i <= 10; i++) add(i); // loop
        say("%d %d %d\n", result, shape.corner.x, total); // print
    }
    return 0;
}
