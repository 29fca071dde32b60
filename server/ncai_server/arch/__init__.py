"""What differs between CPUs. This module finds the register tables; `machines` has the rest."""

import platform
from importlib import import_module

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.registers import Arch

# Each table's package, and how uname, Debian, Go, Docker and GNU triplets spell it. A package is
# imported only once it is asked for, since a tracer has no memory to spare.
_TABLES = {
    "x86_64": ("x86_64", "amd64 x86-64 x64"),
    "i386": ("i386", "i486 i586 i686 x86 386 ia32"),
    "aarch64": ("aarch64", "arm64"),
    "arm": ("arm", "armhf armel arm32 armv5tel armv5tejl armv6 armv6l armv7 armv7l armv7hl armv8l"),
    "ppc": ("ppc", "powerpc ppc32"),
    "ppc64": ("ppc", "powerpc64"),
    "ppc64le": ("ppc", "ppc64el powerpc64le"),
    "s390": ("s390", ""),
    "s390x": ("s390", "systemz"),
    "sh": ("sh", "sh4 sh4a superh"),
    "sparc": ("sparc", "sparc32 sparcv8"),
    "sparc64": ("sparc", "sparcv9"),
    "mips": ("mips", "mips32 mipseb"),
    "mipsel": ("mips", "mipsle mips32el"),
    "mips64": ("mips", ""),
    "mips64el": ("mips", "mips64le"),
}


def find(spelling: str) -> Arch:
    for name, (package, others) in _TABLES.items():
        if spelling.lower() in (name, *others.split()):
            module = import_module(f"ncai_server.arch.{package}.registers")
            found: Arch = getattr(module, name.upper())
            return found
    raise RpcError(
        Code.ILLEGAL_ARGUMENT,
        f"unknown architecture {spelling!r}; the known ones: {', '.join(_TABLES)}",
    )


def host() -> Arch:
    return find(platform.machine())
