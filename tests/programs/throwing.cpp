#include <cstdio>
#include <stdexcept>

namespace shop {
template <typename T> struct Refused { T code; };
}

__attribute__((noinline)) void fail(int how) {
    if (how) throw shop::Refused<int>{how};
    throw std::runtime_error("no");
}

int main() {
    for (int how = 0; how < 2; how++) {
        try {
            fail(how); // call
            std::puts("unreached");
        } catch (...) { // catch
            std::puts("caught"); // caught
        }
    }
}
