/* Uses the old version of a function, and IFUNCs that are bound lazily. */
#include "common.h"
#include <dlfcn.h>
#include <math.h>

int edition(void), indirect(void);
__asm__(".symver edition, edition@V1");

int main(int argc, char **argv) {
    say("%d %d %g\n", edition(), indirect(), floor(argc + 0.5));
    for (int i = 1; i < argc; i++) say("%s %p\n", argv[i], dlsym(RTLD_DEFAULT, argv[i]));
    return 0;
}
