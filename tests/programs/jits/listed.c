/* Generates a function, prints its address, and waits in a call from it. It lists nothing. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static void wait_for_line(void)
{
    getchar(); /* wait */
}

int main(void)
{
    /* push rbp; mov rbp, rsp; call rdi; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    /* Across a boundary of 1 MiB, as some function of any large program is. */
    char *room = mmap(0, 3 << 20, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *start = (char *)((unsigned long)room | ((1 << 20) - 1)) + (1 << 20) - 3;
    memcpy(start, code, sizeof code);
    /* As V8 does with its builtins. The linker has put the code at its offset in the file. */
    extern char __executable_start[];
    unsigned long offset = (char *)wait_for_line - __executable_start;
    int file = open("/proc/self/exe", O_RDONLY);
    char *again = mmap(0, 8192, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, offset & -4096);
    printf("ready\n%p\n%p\n", start, again + offset % 4096);
    fflush(stdout);
    ((void (*)(void (*)(void)))start)(wait_for_line); /* call */
    return 0;
}
