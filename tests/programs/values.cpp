// C++ objects, and the standard library's containers.
#include <array>
#include <cstdio>
#include <cstring>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

extern "C" __attribute__((noinline)) void stop(const void *kept) {
    __asm__ volatile("" : : "r"(kept) : "memory");
}

namespace zoo {
int visitors = 12;
enum class Diet : unsigned char { Plants, Meat = 200 };

struct Animal {
    int legs = 4;
    static int born;
    virtual ~Animal() {}
};
int Animal::born = 3;
struct Swimmer : virtual Animal { int depth = 30; };
struct Flyer : virtual Animal { int height = 500; int id = 1; };
struct Duck : Swimmer, Flyer {
    int id = 2;
    Diet diet = Diet::Meat;
    __attribute__((noinline)) int quack(const int &times, Flyer &self) {
        stop(&times);
        return times + id + self.height + visitors;
    }
};
} // namespace zoo

int visitors = -1;
struct Point { int x, y; bool operator<(const Point &other) const { return x < other.x; } };
struct alignas(16) Wide { long number; };

struct Shelf {
    std::string brief = "short", lengthy = std::string(40, 'y'), binary = std::string("a\0b", 3);
    std::wstring wide = L"zürich";
    std::string_view view = "viewed";
    std::vector<int> numbers = {10, 20, 30, 40}, none;
    std::vector<bool> truths = {true, false, true};
    std::vector<std::vector<Point>> nested = {{{1, 2}}, {{3, 4}, {5, 6}}};
    std::array<short, 3> fixed = {7, 8, 9};
    std::deque<int> queue;
    std::list<std::string> chain = {"one", "two"};
    std::forward_list<int> forward = {5, 6};
    std::map<std::string, int> ages = {{"bob", 41}, {"alice", 39}, {"q\"\x01" "1", 1}};
    std::map<int, int> squares;
    std::map<Point, char> places = {{{1, 2}, 'p'}};
    std::multimap<int, int> repeated = {{1, 2}, {1, 3}};
    std::set<int> primes = {5, 2, 3};
    std::unordered_map<int, std::string> names = {{1, "uno"}, {-2, "dos"}};
    std::unordered_map<char, Wide> aligned = {{'w', {77}}};
    std::unordered_set<long> single = {8};
    std::unordered_set<double> real = {1.5};
    std::unique_ptr<Point> owned = std::make_unique<Point>(Point{11, 12}), unowned;
    std::unique_ptr<zoo::Animal> pet = std::make_unique<zoo::Duck>();
    std::shared_ptr<int> shared = std::make_shared<int>(13), again = shared;
    std::weak_ptr<int> watching = shared, expired = std::make_shared<int>(1);
    std::optional<int> some = 14, nothing;
    std::variant<int, std::string> either = "right";
    std::tuple<int, char, double> triple = {1, 'c', 2.5};
    std::pair<int, bool> couple = {3, true};
    std::vector<int>::iterator cursor = numbers.begin();
};

// Never destroyed, so that they can be spoilt.
std::vector<int> &backwards = *new std::vector<int>{1, 2, 3};
std::string &absurd = *new std::string("text");
std::list<int> &looped = *new std::list<int>{1, 2, 3, 4};

template <class... Numbers> __attribute__((noinline)) int sum(Numbers... args) {
    stop(nullptr);
    return (args + ...);
}

int main() {
    void **ends = reinterpret_cast<void **>(&backwards);
    std::swap(ends[0], ends[1]);
    reinterpret_cast<size_t *>(&absurd)[1] = size_t(1) << 35;
    void **first = *reinterpret_cast<void ***>(&looped);
    *static_cast<void **>(*first) = first;

    Shelf shelf;
    for (int i = 0; i < 3000; i++)
        shelf.squares[i] = i * i;
    for (int i = 0; i < 300; i++)
        shelf.queue.push_front(i);
    zoo::Duck duck;
    zoo::Animal *animal = &duck;
    stop(&shelf);
    std::printf("%d\n", duck.quack(3, duck) + animal->legs + zoo::Animal::born);
    return sum(1, 2L) - 3;
}
