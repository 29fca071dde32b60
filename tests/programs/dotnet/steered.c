#include <stdlib.h>

int steered_add(int a, int b)
{
    int sum = a + b; // add
    return sum; // sum
}

int steered_call(int (*callback)(int), int x)
{
    int result = callback(x); // call
    return result + 1; // called
}

void steered_crash(void)
{
    *(volatile int *)8 = 1; // crash
}
