"""The CPUs whose processes can be read, and among them those that can be debugged live."""

from importlib import import_module

from ncai_server.arch.machine import Cpu, Machine

IDENTIFYING_BYTES = 20

# By ELF class, byte order and machine. A package is imported only once a target needs it.
_PACKAGES = {
    (2, 1, 62): "x86_64",
    (1, 1, 3): "i386",
    (2, 1, 183): "aarch64",
    (1, 1, 40): "arm",
    (2, 1, 21): "ppc64le",
    (2, 2, 22): "s390x",
    (1, 1, 8): "mipsel",
}
_FAMILIES = {"ppc64le": "ppc", "s390x": "s390", "mipsel": "mips"}


def named(name: str) -> Cpu | None:
    """By the name of its register table."""
    if name not in _PACKAGES.values():
        return None
    cpu: Cpu = import_module(f"ncai_server.arch.{_FAMILIES.get(name, name)}.machine").MACHINE
    return cpu


def cpu_of(header: bytes) -> Cpu | None:
    """The CPU of the program or core whose file starts with `header`."""
    number = int.from_bytes(header[18:20], "big" if header[5] == 2 else "little")
    name = _PACKAGES.get((header[4], header[5], number))
    return named(name) if name else None


def for_elf(header: bytes) -> Machine | None:
    """The machine that runs the program whose file starts with `header`."""
    cpu = cpu_of(header)
    return cpu if isinstance(cpu, Machine) else None


def why_not_live(header: bytes) -> str:
    """For a program that the kernel runs, but that has no `Machine`."""
    if header[4] == 1 and header[18:20] == b"\x3e\0":
        return "it is built for the x32 ABI; build it with -m64 or -m32"
    cpu = cpu_of(header)
    kind = f"an {cpu.arch.name} program" if cpu else "a program for that CPU"
    return f"the server cannot control {kind}, only x86_64, i386 and aarch64 ones"
