"""The tables of system calls, against the kernel's headers."""

import re
import subprocess

from ncai_server import arch
from ncai_server.linux import syscalls

# From here on, a newer header has calls that every CPU shares.
SHARED = 424


def in_header(*options):
    argv = ["gcc", *options, "-E", "-dM", "-include", "asm/unistd.h", "-x", "c", "/dev/null"]
    macros = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    return {int(n): name for name, n in re.findall(r"__NR_(\w+) (\d+)$", macros, re.MULTILINE)}


def test_i386_has_the_headers_names():
    table, header = syscalls.of(arch.find("i386")), in_header("-m32")
    assert len(header) > 400
    for number in range(SHARED):
        assert table.name(number) == header.get(number, f"syscall_{number}")


def test_each_variant_is_of_a_call_that_x86_64_has():
    table, usual = syscalls.of(arch.find("i386")), set(in_header("-m64").values())
    variants = {n: table.kind(n) for n in range(SHARED) if table.kind(n) != table.name(n)}
    assert {"futex", "mmap", "rt_sigreturn", "getuid"} < set(variants.values()) < usual
