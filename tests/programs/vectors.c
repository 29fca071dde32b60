/* vectors LEVEL: loads registers from `given`, and after `loaded` prints what they hold.
   LEVEL 0 is x87 and SSE, 1 adds AVX, 2 adds AVX-512. */
#include "common.h"

unsigned char given[64], out[5][64];
long double real = 1.5L;

static void show(const char *name, unsigned char *bytes, int size) {
    say("%s ", name);
    for (int i = 0; i < size; i++) say("%02x", bytes[i]);
    say("\n");
}

int main(int argc, char **argv) {
    long level = atol(argv[1]), r12;
    for (int i = 0; i < 64; i++) given[i] = i + 1;
    __asm__ volatile(
        "fldt real(%%rip); movups given(%%rip), %%xmm1; movabs $0x1122334455667788, %%r12\n"
        "cmp $1, %1; jb 1f; vmovdqu given(%%rip), %%ymm2\n"
        "cmp $2, %1; jb 1f; vmovdqu64 given(%%rip), %%zmm3; vmovdqu64 given(%%rip), %%zmm20\n"
        "kmovw given(%%rip), %%k3\n"
        "1: .globl loaded; loaded:\n"
        "fstpt real(%%rip); movups %%xmm1, out(%%rip); mov %%r12, %0\n"
        "cmp $1, %1; jb 2f; vmovdqu %%ymm2, out+64(%%rip)\n"
        "cmp $2, %1; jb 2f; vmovdqu64 %%zmm3, out+128(%%rip); vmovdqu64 %%zmm20, out+192(%%rip)\n"
        "kmovw %%k3, out+256(%%rip)\n"
        "2:"
        : "=&r"(r12) : "r"(level) : "r12", "xmm1", "xmm2", "xmm3", "memory", "cc");
    say("r12 %lx\nst0 %Lg\n", r12, real);
    show("xmm1", out[0], 16), show("ymm2", out[1], 32), show("zmm3", out[2], 64);
    show("zmm20", out[3], 64), show("k3", out[4], 2);
    return 0;
}
