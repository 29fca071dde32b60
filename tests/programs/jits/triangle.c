// Compiled to WebAssembly.
int triangle(int n) {
    if (n == 0)
        return 0; // bottom
    return n + triangle(n - 1); // recurses
}
