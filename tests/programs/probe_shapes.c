/* x86-64 code that is awkward to put a jump in. Each line of input runs all of it. */
#include "common.h"
#include "cpu.h"

long looping(long), marked_loop(long), tabled(long), marked(long), tiny(long), after_tiny(long);
long indirect(long (*)(long)), keeps(long *);
extern long (*inside_tabled)(long);

FUNCTION(looping, "xor %eax, %eax; 1: inc %eax; dec %edi; jnz 1b; ret");
FUNCTION(marked_loop, "endbr64; 1: sub $1, %rdi; nop; nop; jnz 1b; mov $5, %eax; ret");
FUNCTION(marked, "endbr64; lea 1(%rdi), %rax; nop; ret");
FUNCTION(tabled, "inc %edi; 1: lea 1(%rdi), %rax; ret;"
         ".pushsection .data;" LABEL(inside_tabled) ".quad 1b; .popsection");
FUNCTION(tiny, "mov %edi, %eax; ret");
FUNCTION(after_tiny, "lea 2(%rdi), %rax; nop; ret");
FUNCTION(indirect, "push %rax; call *%rdi; pop %rcx; nop; ret");

/* Gives every register, the flags and the red zone a value, and stores what is left of them. */
#define EACH ".irp r, rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15;"
#define VECTORS ".irp v, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15;"
FUNCTION(keeps,
         "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; push (%rdi); popf;"
         ".set n, 1;" EACH "mov $n, %\\r; .set n, n + 1; .endr;"
         VECTORS "movq %rdx, %xmm\\v; movq $100 + \\v, -8 - 8 * \\v(%rsp); .endr;"
         LABEL(kept) "nop; nop; nop; nop; nop; nop; nop; nop; nop; nop;"
         ".set n, 1;" EACH "mov %\\r, 8 * n(%rdi); .set n, n + 1; .endr;"
         VECTORS "movq %xmm\\v, 120 + 8 * \\v(%rdi);"
         "mov -8 - 8 * \\v(%rsp), %rax; mov %rax, 248 + 8 * \\v(%rdi); .endr;"
         "pushf; pop (%rdi); cld; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

#define FLAGS 0xCD5

static int changed(long flags) {
    long seen[47] = {flags};
    keeps(seen);
    int wrong = (seen[0] & FLAGS) != flags;
    for (int i = 1; i < 47; i++) wrong += seen[i] != (i < 15 ? i : i < 31 ? 4 : 69 + i);
    return wrong;
}

int main(void) {
    say("ready\n");
    while (await_line()) {
        int wrong = (looping(3) != 3) + (marked_loop(3) != 5) + (marked(1) != 2);
        wrong += (tabled(1) != 3) + (inside_tabled(1) != 2) + (tiny(4) != 4) + (indirect(tiny) == -1);
        wrong += (after_tiny(1) != 3) + changed(0) + changed(FLAGS) + changed(0x801) + changed(0x4C0);
        say("%d wrong\n", wrong);
    }
    return 0;
}
