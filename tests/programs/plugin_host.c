/* plugin_host LIBRARY...: loads, calls and unloads each in turn. */
#include "common.h"
#include <dlfcn.h>

VISIBLE void between(void) { __asm__ volatile(""); }

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        int product = ((int (*)(int))dlsym(library, "plugin_work"))(10);
        say("%d %d\n", product, ((int (*)(void))dlsym(library, "indirect"))());
        dlclose(library);
        between();
    }
    return 0;
}
