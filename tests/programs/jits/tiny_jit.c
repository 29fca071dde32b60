// A JIT whose compiler is the test. It obeys commands, and answers each with a number.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "registrar.c"

typedef unsigned long long number;
typedef int (*compiled)(int (*)(int), int);

static void *(*add)(const char *, uint64_t) = enlist;
static void (*drop)(struct entry *) = delist;
static void *library;

static int callback(int value) {
    if (value < 0) {
        puts("0");
        getchar();
    }
    return value; // called back
}

static int run(char *code, int argument) {
    return ((compiled)code)(callback, argument); // enters
}

// Two versions of some code take turns at one address, and each must give its own result.
static struct version {
    char *image, *code;
    number image_size, code_size, result;
} versions[2];
static int version_count;
static char *churned;
static volatile int stopping;
static volatile number rounds;

static void *churn(void *unused) {
    for (; !stopping; rounds++) {
        struct version *version = &versions[rounds % 2];
        char *image = memcpy(malloc(version->image_size), version->image, version->image_size);
        memcpy(churned, version->code, version->code_size);
        __builtin___clear_cache(churned, churned + version->code_size);
        void *entry = add(image, version->image_size);
        if ((number)run(churned, 3) != version->result) abort();
        usleep(200);
        drop(entry);
        memset(image, 0x55, version->image_size);
        free(image);
    }
    return unused;
}

static void *idle(void *unused) {
    pause();
    return unused;
}

static number obey(const char *verb, char *at, number a, number b, const char *text) {
    static pthread_t churner;
    if (!strcmp(verb, "map")) {
        int kind = MAP_ANONYMOUS | MAP_NORESERVE | (b ? MAP_SHARED : MAP_PRIVATE);
        return (uintptr_t)mmap(0, a, PROT_READ | PROT_WRITE | PROT_EXEC, kind, -1, 0);
    } else if (!strcmp(verb, "put")) {
        for (number n = 0; text[2 * n]; n++)
            at[n] = strtol((char[]){text[2 * n], text[2 * n + 1], 0}, 0, 16);
        __builtin___clear_cache(at, at + strlen(text) / 2);
    } else if (!strcmp(verb, "register")) {
        return (uintptr_t)add(at, b);
    } else if (!strcmp(verb, "unregister")) {
        drop((struct entry *)at);
    } else if (!strcmp(verb, "call")) {
        return (unsigned)run(at, b);
    } else if (!strcmp(verb, "open")) {
        if (!(library = dlopen(text, RTLD_NOW))) abort();
        add = dlsym(library, "enlist"), drop = dlsym(library, "delist");
    } else if (!strcmp(verb, "close")) {
        dlclose(library);
        add = enlist, drop = delist;
    } else if (!strcmp(verb, "descriptor")) {
        return (uintptr_t)&__jit_debug_descriptor;
    } else if (!strcmp(verb, "fork")) {
        int status;
        if (!fork()) _exit(run(at, b));
        wait(&status);
        return status;
    } else if (!strcmp(verb, "inherited")) {
        int status;
        if (!fork()) _exit(*at);
        wait(&status);
        return WEXITSTATUS(status);
    } else if (!strcmp(verb, "version")) {
        struct version *version = &versions[version_count++];
        *version = (struct version){at, at + b, b};
        sscanf(text, "%llx,%llx", &version->code_size, &version->result);
    } else if (!strcmp(verb, "churn")) {
        churned = at;
        pthread_create(&churner, 0, churn, 0);
    } else if (!strcmp(verb, "idle")) {
        pthread_create(&(pthread_t){0}, 0, idle, 0);
    } else if (!strcmp(verb, "rest")) {
        stopping = 1;
        pthread_join(churner, 0);
        return rounds;
    } else {
        abort();
    }
    return 0;
}

int main(void) {
    char *line = 0, verb[16];
    size_t room;
    setlinebuf(stdout);
    puts("ready");
    while (getline(&line, &room, stdin) > 0) {
        number a, b;
        int used;
        line[strcspn(line, "\n")] = 0;
        if (sscanf(line, "%15s %llx %llx %n", verb, &a, &b, &used) < 3) abort();
        printf("%llx\n", obey(verb, (char *)(uintptr_t)a, a, b, line + used));
    }
    return 0;
}
