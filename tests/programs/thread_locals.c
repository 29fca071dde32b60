// Thread-local variables of the program, and of this same file loaded as a library.
#ifdef LIBRARY
__thread long in_library = 100;
void set_in_library(long value) { in_library = value; }
#else
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

__thread char odd = 'o';
__thread int own __attribute__((aligned(64))) = 1;
static void (*set_in_library)(long);

__attribute__((noinline)) void stop(void) { __asm__ volatile(""); }

static void *work(void *unused) {
    own = 2;
    if (set_in_library)
        set_in_library(200);
    errno = 33;
    stop(); // all set
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1)
        set_in_library = (void (*)(long))dlsym(dlopen(argv[1], RTLD_NOW), "set_in_library");
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    return pthread_join(thread, 0);
}
#endif
