/* What the pytest plugin's tests steer. The first argument chooses what it does. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int counter;
long total;
pthread_mutex_t left = PTHREAD_MUTEX_INITIALIZER, right = PTHREAD_MUTEX_INITIALIZER;
sigjmp_buf recovery;

int answer(int n) { return n; }

int weigh(const char *text, int factor) { return strlen(text) * factor; }

void milestone(int n) {}

int ask(int n) { return answer(n); }

static void count(int times) {
    for (int n = 0; n < times; n++) {
        int got = answer(n); // asks
        printf("%d ", got);
    }
    printf("%d\n", ask(times));
}

static void allocate(void) {
    void *blocks[4];
    int errors[4];
    for (int n = 0; n < 4; n++) {
        errno = 0;
        blocks[n] = malloc(100 + n);
        errors[n] = errno;
    }
    for (int n = 0; n < 4; n++) printf("%s ", blocks[n] ? "ok" : strerror(errors[n]));
}

static void fill(int size) {
    char *buffer = malloc(size);
    int filler = 'x';
    buffer[8] = filler; // crashes
}

static void *increment(void *unused) {
    int seen = counter;
    counter = seen + 1; // writes
    return NULL;
}

static void *increment_locked(void *unused) {
    pthread_mutex_lock(&left);
    increment(NULL);
    pthread_mutex_unlock(&left);
    return NULL;
}

static void *sum(void *times) {
    for (int n = 0; n < (long)times; n++) {
        __atomic_add_fetch(&total, answer(0), __ATOMIC_RELAXED);
        if (n % 10 == 0) milestone(n);
    }
    return NULL;
}

static void *forwards(void *unused) {
    pthread_mutex_lock(&left);
    pthread_mutex_lock(&right); // forwards has one
    pthread_mutex_unlock(&right);
    pthread_mutex_unlock(&left);
    return NULL;
}

static void *backwards(void *unused) {
    pthread_mutex_lock(&right);
    pthread_mutex_lock(&left); // backwards has one
    pthread_mutex_unlock(&left);
    pthread_mutex_unlock(&right);
    return NULL;
}

static void *early(void *unused) {
    puts("early"); // early speaks
    return NULL;
}

static void *late(void *unused) {
    milestone(0);
    if (getchar() != EOF) puts("late"); // late speaks
    return NULL;
}

static void together(void *(*one)(void *), void *(*other)(void *), int size, long argument) {
    pthread_t threads[size];
    for (int n = 0; n < size; n++)
        pthread_create(&threads[n], NULL, n % 2 ? other : one, (void *)argument);
    for (int n = 0; n < size; n++) pthread_join(threads[n], NULL);
}

static void recover(int number) { siglongjmp(recovery, 1); }

static void serve(const char *path) {
    FILE *reply = fopen(path, "w");
    fprintf(reply, "%d", answer(1));
    fclose(reply);
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    setvbuf(stdout, NULL, _IONBF, 0);
    if (!strcmp(mode, "count")) count(atoi(argv[2]));
    if (!strcmp(mode, "allocate")) allocate();
    if (!strcmp(mode, "serve")) serve(argv[2]);
    if (!strcmp(mode, "order")) together(early, late, 2, 0);
    if (!strcmp(mode, "lock")) together(forwards, backwards, 2, 0);
    if (!strcmp(mode, "open")) puts(open("/dev/null", O_RDONLY) < 0 ? strerror(errno) : "opened");
    if (!strcmp(mode, "fill")) {
        puts("filling");
        fill(4096);
    }
    if (!strcmp(mode, "crash")) {
        puts("about to");
        fill(-1);
    }
    if (!strcmp(mode, "recover")) {
        signal(SIGSEGV, recover);
        if (!sigsetjmp(recovery, 1)) fill(-1);
        puts("recovered");
    }
    if (!strcmp(mode, "race")) together(increment, increment, 2, 0);
    if (!strcmp(mode, "mended")) together(increment_locked, increment_locked, 2, 0);
    if (counter) printf("%d\n", counter);
    if (!strcmp(mode, "sum")) {
        together(sum, sum, 4, atoi(argv[2]));
        printf("%ld\n", total);
    }
    if (!strcmp(mode, "fork")) {
        int status;
        if (!fork()) return answer(5);
        wait(&status);
        printf("%d %d\n", WEXITSTATUS(status), answer(5));
    }
    if (!strcmp(mode, "echo")) {
        puts("ready");
        for (int c; (c = getchar()) != EOF;) printf("%d\n", answer(c - '0'));
    }
    return 0;
}
