"""A small project that is built for one test, so that its paths and files are the test's own."""

import subprocess
from pathlib import Path

FILES = {
    "main.c": """\
#include <stdio.h>
#include <unistd.h>
#include "include/twice.h"
int first(int), second(int);
int main(int argc, char **argv) {
    if (argc > 1) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    int sum = twice(first(1));
    if (fork() == 0) return second(sum) - 8;
    return second(sum) - 8;
}
""",
    "include/twice.h": """\
static inline __attribute__((always_inline)) int twice(int n) {
    return n * 2;
}
""",
    "util.c": "int first(int n) {\n    return n + 1;\n}\n",
    "sub/util.c": "int second(int n) {\n    return n + 4;\n}\n",
}


def project(folder, *flags, built_in=None, compiler="gcc", files=()):
    """The program's path. Its debug information says `built_in` for the folder."""
    files = FILES | dict(files)
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text, errors="surrogateescape")
    flags += (f"-fdebug-prefix-map={folder}={built_in}",) if built_in else ()
    units = [name for name in files if name.endswith(".c")]
    command = [compiler, "-g", "-Wl,--build-id", *flags, *units, "-o", "program"]
    subprocess.run(command, cwd=folder, check=True)
    return f"{folder}/program"
