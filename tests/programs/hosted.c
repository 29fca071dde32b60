/* hosted LIBRARY [chroot FOLDER | memfd]: waits for lines, in a call through LIBRARY.
   With -DLIBRARY this is that library, and with -DWHOLE both in one. */
#include "common.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#if defined LIBRARY || defined WHOLE
#ifndef PRIVATE
#define PRIVATE private_part
#endif
#ifndef MARK
#define MARK 1
#endif

VISIBLE static int PRIVATE(int (*wait)(void)) {
    volatile int mark = MARK;
    return wait() * mark; // private
}

VISIBLE int exported(int (*wait)(void)) {
    return PRIVATE(wait) && getppid() >= 0; // exported
}
#endif

#ifndef LIBRARY
VISIBLE int waiting(void) {
    say("ready\n");
    return await_line(); // waiting
}

int main(int argc, char **argv) {
#ifndef WHOLE
    char name[32], *path = argv[1];
    if (argc == 3) {
        int copy = memfd_create("library", 0);
        if (sendfile(copy, open(path, O_RDONLY), NULL, 1 << 30) < 0) return 1;
        sprintf(path = name, "/proc/self/fd/%d", copy);
    }
    int (*exported)(int (*)(void)) = dlsym(dlopen(path, RTLD_LAZY), "exported");
    if (argc == 4 && chroot(argv[3])) return 1;
#endif
    while (exported(waiting)) {}
    return 0;
}
#endif
