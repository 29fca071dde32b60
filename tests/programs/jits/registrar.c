// The GDB JIT interface, with local symbols as in Python wheels, unless LINKAGE says otherwise.
#include <stdint.h>
#include <stdlib.h>

#ifndef LINKAGE
#define LINKAGE static
#endif
#ifndef ANNOUNCER
#define ANNOUNCER __jit_debug_register_code
#endif

struct entry {
    struct entry *next, *previous;
    const char *image;
    uint64_t size;
};

LINKAGE struct {
    uint32_t version, action;
    struct entry *relevant, *first;
} __jit_debug_descriptor = {1, 0, 0, 0};

LINKAGE __attribute__((noinline)) void ANNOUNCER(void) { __asm__ volatile("" ::: "memory"); }

void *enlist(const char *image, uint64_t size) {
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){__jit_debug_descriptor.first, 0, image, size};
    if (entry->next) entry->next->previous = entry;
    __jit_debug_descriptor.first = __jit_debug_descriptor.relevant = entry;
    __jit_debug_descriptor.action = 1;
    ANNOUNCER();
    return entry;
}

void delist(struct entry *entry) {
    if (entry->next) entry->next->previous = entry->previous;
    *(entry->previous ? &entry->previous->next : &__jit_debug_descriptor.first) = entry->next;
    __jit_debug_descriptor.relevant = entry;
    __jit_debug_descriptor.action = 2;
    ANNOUNCER();
    free(entry);
}
