"""What the tests need to know of the CPU that they run on. programs/cpu.h is the other half."""

import os
import platform
from dataclasses import dataclass, replace

import pytest


@dataclass(frozen=True)
class Cpu:
    name: str
    pc: str
    sp: str
    fp: str
    argument: str
    """The register of a function's first argument."""
    result: str
    scratch: str
    """A register that no call preserves or passes anything in."""
    link: str | None
    """Where a call leaves its return address, unless that is the stack."""
    flags: str
    step_flag: int
    trap: bytes
    nop_size: int
    syscall_size: int
    own_trap_advances: int
    """How far the pc is past the program's own trap instruction, when that raises SIGTRAP."""
    calls: str
    """A pattern for the mnemonics that call."""
    return_7: bytes
    """The code of a function that returns 7."""
    loader: str
    epoll_wait: str
    """The system call that libc's function of this name makes."""
    protected_branches: str
    no_red_zone: tuple[str, ...]
    word_size: int = 8
    options: tuple[str, ...] = ()
    """What makes the compilers here build for it."""


X86_64 = Cpu(
    name="x86_64",
    pc="rip",
    sp="rsp",
    fp="rbp",
    argument="rdi",
    result="rax",
    scratch="r11",
    link=None,
    flags="eflags",
    step_flag=1 << 8,
    trap=b"\xcc",
    nop_size=1,
    syscall_size=2,
    own_trap_advances=1,
    calls="call",
    return_7=bytes.fromhex("b807000000 c3"),
    loader="ld-linux-x86-64.so.2",
    epoll_wait="epoll_wait",
    protected_branches="-fcf-protection",
    no_red_zone=("-mno-red-zone",),
)
I386 = replace(
    X86_64,
    name="i386",
    pc="eip",
    sp="esp",
    fp="ebp",
    argument="eax",
    result="eax",
    scratch="ecx",
    loader="ld-linux.so.2",
    word_size=4,
    options=("-m32",),
)
AARCH64 = Cpu(
    name="aarch64",
    pc="pc",
    sp="sp",
    fp="x29",
    argument="x0",
    result="x0",
    scratch="x11",
    link="x30",
    flags="pstate",
    step_flag=1 << 21,
    trap=bytes.fromhex("000020d4"),
    nop_size=4,
    syscall_size=4,
    own_trap_advances=0,
    calls="blr?",
    return_7=bytes.fromhex("e0008052 c0035fd6"),
    loader="ld-linux-aarch64.so.1",
    epoll_wait="epoll_pwait",
    protected_branches="-mbranch-protection=standard",
    no_red_zone=(),
)
_CPUS = {each.name: each for each in (X86_64, I386, AARCH64)}
CPU = _CPUS[os.environ.get("NCAI_TEST_CPU", platform.machine())]


def x86_only(reason: str) -> pytest.MarkDecorator:
    return pytest.mark.only_on(X86_64.name, I386.name, reason=reason)
