// A function for each way in which the ABI returns a value.
#include <string>

struct Ints { int a, b, c; };
struct Reals { float x, y; double z; };
struct Mixed { double real; char letter; };
struct Shared { float real; int whole; };
struct Large { long parts[3]; };
struct Flags { unsigned low : 3; int high : 9; };
struct Extended { long double real; };
struct __attribute__((packed)) Unaligned { char tag; int number; };
union Either { float real; int whole; };
struct Destroyed { int number; ~Destroyed() {} };
struct Copied { int number; Copied(int n) : number(n) {} Copied(const Copied &o) : number(o.number) {} };
struct Defaulted { int number; ~Defaulted() = default; };
struct Holder { Destroyed inner; };
typedef float Lanes __attribute__((vector_size(16)));
int global = 5;

void nothing() {}
bool truth() { return true; }
signed char narrow() { return -3; }
#ifdef __SIZEOF_INT128__
__int128 vast() { return -((__int128)1 << 70); }
#else
long long vast() { return -(1LL << 38); }
#endif
float single() { return 0.1f; }
double real() { return -2.5; }
long double extended() { return 1.1L; }
_Complex float small_complex() { return {1, 2}; }
_Complex double complex() { return {3, -4}; }
_Complex long double large_complex() { return {5, 6}; }
int &reference() { return global; }
Ints ints() { return {1, -2, 3}; }
Reals reals() { return {1.5, 2.5, 3.5}; }
Mixed mixed() { return {0.5, 'm'}; }
Shared shared() { return {1.5, 7}; }
Large large() { return {{7, 8, 9}}; }
Flags flags() { return {5, -100}; }
Extended wrapped() { return {2.5L}; }
Unaligned unaligned() { return {'u', 77}; }
Either either() { return {1.0f}; }
Destroyed destroyed() { return {11}; }
Copied copied() { return 12; }
Defaulted defaulted() { return {13}; }
Holder holder() { return {{14}}; }
Lanes lanes() { return Lanes{1, 2, 3, 4}; }
std::string text() { return "returned"; }

int main() {
    nothing(), truth(), narrow(), vast(), single(), real(), extended();
    small_complex(), complex(), large_complex(), reference();
    ints(), reals(), mixed(), shared(), large(), flags(), wrapped(), unaligned(), either();
    destroyed(), copied(), defaulted(), holder(), lanes(), text();
}
