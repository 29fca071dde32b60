// Overloads, methods, references and exceptions, to be called from outside.
#include <cstdio>
#include <stdexcept>
#include <string>

struct Counter { int n; int plus(int more) const; };
int Counter::plus(int more) const { return n + more; }
Counter counter{40};
std::string name = "ncai";
long wide = 5;

int kind(int) { return 1; }
int kind(double) { return 2; }
int kind(const char *) { return 3; }
int kind(int, int) { return 4; }
void grow(long &n) { n *= 2; }
long peek(const long &n) { return n; }
std::size_t by_value(std::string text) { return text.size(); }
std::string repeated(const std::string &text) { return text + text; }
int throws() { throw std::runtime_error("no"); }
int catches() { try { return throws(); } catch (const std::exception &) { return 7; } }
extern "C" void stop() {}

int main() {
    stop();
    std::printf("%d %d\n", std::uncaught_exceptions(), bool(std::current_exception()));
}
