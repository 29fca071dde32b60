// A program with CPython linked into it.
#include <Python.h>

int main(int count, char **arguments) {
    return Py_BytesMain(count, arguments); // runs
}
