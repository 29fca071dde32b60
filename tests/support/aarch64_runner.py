"""Runs aarch64 code under qemu-user from given registers, in memory that the test shares."""

import mmap
import signal
import struct
import subprocess
from pathlib import Path

from ncai_server.arch.aarch64.context import Arm64Context
from support.programs import build

SHARED, SHARED_SIZE, CODE = 0x2000_0000, 0x80000, 0x3000_0000
TAGGED = 0x2800_0000
"""A page whose memory tags are checked. They are all zero."""
FREE = SHARED + 0x20000
"""From here on, the shared memory is the test's."""

_REGISTERS = 34 * 8
_THREAD_POINTER, _SIGNAL, _LENGTH, _CALLS, _VECTORS = range(
    SHARED + _REGISTERS, SHARED + _REGISTERS + 40, 8
)
_STAGED = _VECTORS + 32 * 8


class Runner:
    def __init__(self, folder: Path):
        flags = ("--target=aarch64-linux-gnu", "-fuse-ld=lld", "-O1", "-static")
        program = build("aarch64_runner", *flags, compiler="clang")
        path = folder / "shared"
        path.write_bytes(bytes(SHARED_SIZE))
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), SHARED_SIZE)
        # With SVE, a signal frame has the vector registers in another place.
        argv = ["qemu-aarch64", "-cpu", "max,pauth-impdef=on,sve=off,sme=off", program, path]
        self._process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._await_stop()
        self.thread_pointer = self.word(_THREAD_POINTER)

    def read(self, address, size):
        at = address - SHARED
        return self._memory[at : at + size] if at >= 0 else b""

    def write(self, address, data):
        self._memory[address - SHARED : address - SHARED + len(data)] = data

    def word(self, address):
        return int.from_bytes(self.read(address, 8), "little")

    def set_words(self, address, *words):
        self.write(address, struct.pack(f"<{len(words)}Q", *words))

    def set_vectors(self, values):
        self.set_words(_VECTORS, *values)

    def set_code(self, address, code):
        self.write(_STAGED + address - CODE, code)
        self.set_words(_LENGTH, max(self.word(_LENGTH), address - CODE + len(code)))

    def run(self, context):
        """The registers at the first trap or fault, and its signal."""
        self._go(context, 0)
        return Arm64Context(self.read(SHARED, _REGISTERS)), signal.Signals(self.word(_SIGNAL))

    def call_in_threads(self, context, threads, calls):
        """Each calls the function at the pc with its own number, and that of the call."""
        self.set_words(_CALLS, calls)
        self._go(context, threads)

    def _go(self, context, threads):
        self.write(SHARED, context.pack()[:_REGISTERS])
        self._process.stdin.write(bytes([threads]))
        self._await_stop()

    def _await_stop(self):
        assert self._process.stdout.read(1), f"it ended with {self._process.wait()}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process, self._memory:
            self._process.kill()
