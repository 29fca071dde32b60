// Functions that share a name. Each call adds one to `calls`.
volatile int calls;

#define KEPT __attribute__((noinline))

namespace geometry {
KEPT int area(int side) {
    return calls = calls + 1, side * side; // square
}
KEPT int area(int width, int height) {
    return calls = calls + 1, width * height; // rectangle
}

template <typename T> KEPT T larger(T a, T b) {
    return calls = calls + 1, a > b ? a : b; // template
}

struct Shape {
    KEPT explicit Shape(int sides);
    KEPT bool operator<(const Shape &other) const;
    __attribute__((always_inline)) int corners() const {
        return calls = calls + 1, sides; // inlined method
    }
    int sides;
};

Shape::Shape(int count) : sides(count) { calls = calls + 1; }
bool Shape::operator<(const Shape &other) const { return calls = calls + 1, sides < other.sides; }
} // namespace geometry

namespace {
KEPT int hidden(int n) { return calls = calls + 1, n; }
} // namespace

int main(int argc, char **) {
    using namespace geometry;
    Shape triangle(argc + 2), square(argc + 3);
    int sum = area(argc) + area(argc, argc + 1);
    sum += larger(argc, argc + 1) + larger(argc * 1.0, argc * 2.0);
    sum += triangle.corners();
    sum += hidden(argc) + (triangle < square);
    sum += square.corners();
    return sum != 16;
}
