/* Dies under functions that never return. */
#include "common.h"
#include <assert.h>

VISIBLE void check(int count) { assert(count > 1); }

int main(int argc, char **argv) {
    check(argc);
    return 0;
}
