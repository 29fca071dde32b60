/* A library with a constructor, two versions of one function, and an IFUNC. */
#include "common.h"

VISIBLE int plugin_work(int n) { return n * FACTOR; }
VISIBLE __attribute__((constructor)) void plugin_start(void) { __asm__ volatile(""); }

VISIBLE int old_edition(void) { return 1; }
VISIBLE int new_edition(void) { return 2; }
__asm__(".symver old_edition, edition@V1; .symver new_edition, edition@@V2");

VISIBLE static int chosen(void) { return 3; }
static void *choose(void) { return chosen; }
int indirect(void) __attribute__((ifunc("choose")));
