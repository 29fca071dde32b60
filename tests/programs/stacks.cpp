// A thread that waits under templates, lambdas, virtual calls and the standard library.
#include <algorithm>
#include <functional>
#include <thread>
#include <vector>

#include <unistd.h>

namespace shapes {

struct Base {
    virtual int visit(int) = 0;
};

struct Waiter : Base {
    __attribute__((noinline)) int visit(int depth) override {
        char c;
        return write(1, "ready\n", 6) + read(0, &c, 1) + depth;
    }
};

template <typename T> struct Box {
    T value;
    __attribute__((noinline)) T operator()(Base &base) const { return base.visit(value) + 1; }
};

}  // namespace shapes

namespace {

struct Guard {
    shapes::Base &base;
    __attribute__((noinline)) ~Guard() { result = shapes::Box<int>{2}(base); }
    static inline volatile int result;
};

}  // namespace

int main() {
    shapes::Waiter waiter;
    std::function<void()> work = [&] {
        std::vector<int> numbers{2, 1};
        std::sort(numbers.begin(), numbers.end(), [&](int a, int b) {
            Guard guard{waiter};
            return a < b;
        });
    };
    std::thread(work).join();
}
