"""A traced process in which trampolines run, with no server."""

import os
import signal
import struct
import subprocess
from contextlib import contextmanager
from random import Random

from ncai_server.arch import ir
from ncai_server.arch.probes import Surroundings
from ncai_server.arch.x86_64.context import X86Context
from ncai_server.arch.x86_64.probes.prober import X86Prober
from ncai_server.arch.x86_64.registers import X86_64
from ncai_server.linux import ptrace
from support.ir import World, random_word
from support.programs import build

PROBER = X86Prober()
HARDWARE = {26: 2}

SITE = 0x20_0000_0000
DATA = SITE + (1 << 32)
DATA_SIZE = 8192
"""It has the stack, and nothing is mapped on either side."""
SP = DATA + 2048
SHARED = DATA + (1 << 20)
BOARD = ir.Board(SHARED, SHARED + 64, SHARED + 4096, 1024, SHARED + 512, SHARED + 128)
COUNTER, OVERFLOWS, MARK = SHARED + 192, SHARED + 200, SHARED + 208
SHARED_SIZE = 8192

INTEGER = [f"r{name}" for name in ("ax", "dx", "cx", "bx", "si", "di", "bp", "sp", *range(8, 16))]
# All that a program can set, but for the trap and alignment flags.
FLAGS = 0xCD5

_NT_PRFPREG, _XMM = 2, slice(160, 416)


def surroundings(size: int, targets=(), room: int = 64, shadow_stack: bool = False):
    function = range(SITE, SITE + size)
    return Surroundings(function, SITE + room, frozenset(targets), shadow_stack, HARDWARE)


class Rig:
    def __init__(self, pid: int, memory: int) -> None:
        self._pid, self._memory = pid, memory
        self._first = self.context.pack()

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def write(self, address: int, data: bytes) -> None:
        assert os.pwrite(self._memory, data, address) == len(data)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def set_words(self, address: int, *words: int) -> None:
        self.write(address, struct.pack(f"<{len(words)}Q", *words))

    @property
    def context(self) -> X86Context:
        return X86Context(ptrace.get_register_set(self._pid, ptrace.NT_PRSTATUS))

    @context.setter
    def context(self, context: X86Context) -> None:
        ptrace.set_register_set(self._pid, ptrace.NT_PRSTATUS, context.pack())

    @property
    def vectors(self) -> bytes:
        return ptrace.get_register_set(self._pid, _NT_PRFPREG)

    def scramble(self, random: Random, **fixed: int) -> X86Context:
        """Puts the thread at the site, with random registers."""
        context = X86Context(self._first)
        for name, value in ({each: random_word(random) for each in INTEGER} | fixed).items():
            context.set(name, value)
        context.set("rsp", fixed.get("rsp", SP))
        context.set("eflags", 0x202 | random.getrandbits(12) & FLAGS)
        context.jump(SITE)
        self.context = context
        vectors = bytearray(self.vectors)
        vectors[_XMM] = random.randbytes(256)
        ptrace.set_register_set(self._pid, _NT_PRFPREG, bytes(vectors))
        return context

    def world(self, ranges) -> World:
        context = self.context
        values = {
            X86_64.dwarf(name): context.get(name)
            for name in (*INTEGER, "rip", "fs_base", "gs_base")
        }
        lows = struct.unpack("<" + "Q8x" * 16, self.vectors[_XMM])
        self.set_words(BOARD.ranges, len(ranges), *(bound for each in ranges for bound in each))
        return World(values | dict(enumerate(lows, X86_64.dwarf("xmm0"))), self.read, ranges)

    def install(self, script: ir.Script, around: Surroundings, low: int = 0, choice: int = 0):
        """At the code that is at the site, with the lowest trampoline from `low` on."""
        patches = PROBER.patches(self.read, SITE, around)
        patch = patches[choice % len(patches)]
        blueprint = PROBER.assemble(patch, script, BOARD, around)
        address = blueprint.first(low)
        if address in range(SITE - blueprint.size, SITE + 4096):
            address = blueprint.first(SITE + 4096)
        if address is None:
            return None
        trampoline = blueprint.place(address)
        assert len(trampoline.code) <= blueprint.size
        self.write(address, trampoline.code)
        self.write(patch.start, trampoline.jump)
        return trampoline

    def run(self, how: ptrace.Run = ptrace.Run.FREELY) -> signal.Signals:
        ptrace.resume(self._pid, how)
        return signal.Signals(os.WSTOPSIG(os.waitpid(self._pid, 0)[1]))

    def step(self) -> signal.Signals:
        return self.run(ptrace.Run.ONE_INSTRUCTION)


def registers(context: X86Context) -> dict[str, int]:
    """All that a probe must keep."""
    return {name: context.get(name) for name in INTEGER} | {"flags": context.get("eflags") & FLAGS}


@contextmanager
def rig():
    spans = (SITE - (2 << 30), 1 << 30, SITE - (1 << 30), 1 << 30, SITE, 1 << 30)
    spans += (SITE + (1 << 30), (1 << 30) + (1 << 20), DATA, DATA_SIZE, SHARED, SHARED_SIZE)
    command = [build("bare_memory"), *map(hex, spans)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), "the memory could not be mapped"
            ptrace.seize_quietly(process.pid)
            ptrace.interrupt(process.pid)
            os.waitpid(process.pid, 0)
            with open(f"/proc/{process.pid}/mem", "r+b", buffering=0) as memory:
                yield Rig(process.pid, memory.fileno())
        finally:
            process.kill()
