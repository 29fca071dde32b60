// Maps memory for a test to put code and data in, says so, and waits.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// The arguments are pairs of an address and a size.
int main(int count, char **arguments) {
    for (int index = 1; index + 1 < count; index += 2) {
        void *wanted = (void *)strtoul(arguments[index], NULL, 0);
        size_t size = strtoul(arguments[index + 1], NULL, 0);
        int access = PROT_READ | PROT_WRITE | PROT_EXEC;
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
        if (mmap(wanted, size, access, flags, -1, 0) != wanted) return 1;
    }
    char byte = '\n';
    return write(1, &byte, 1) != 1 || read(0, &byte, 1) < 0;
}
