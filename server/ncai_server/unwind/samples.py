"""A sample: a thread's registers and the top of its stack, copied while it ran on.

The thread's real stack has changed since, so no part of a walk may read that.
"""

from collections.abc import Iterator, Mapping
from typing import NoReturn

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Cpu
from ncai_server.linux.procfs import Region
from ncai_server.symbols.files import Home
from ncai_server.target.view import Candidate
from ncai_server.unwind.expressions import Unavailable
from ncai_server.unwind.spots import Spot, Survey

# Stacks are read by the page, so a copy is padded down to a multiple of this.
_PAGE = 4096
_RED_ZONE = 512


class Sample:
    """A `ThreadState`."""

    def __init__(self, cpu: Cpu, registers: Mapping[int, int], stack: bytes) -> None:
        """`stack` starts at the stack pointer."""
        abi, self._arch = cpu.frames, cpu.arch
        if missing := [self._arch.by_dwarf[n].name for n in (abi.pc, abi.sp) if n not in registers]:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"a sample cannot be unwound without {' and '.join(missing)};"
                " register.list gives each register's bit in the mask",
            )
        self._registers = registers
        self.pc, self.sp = registers[abi.pc], registers[abi.sp]
        self.fp = registers.get(abi.fp, 0)
        start = max(self.sp - _RED_ZONE, 0) // _PAGE * _PAGE
        self._memory = bytearray(self.sp - start) + stack
        self.span = range(start, self.sp + len(stack))
        """The addresses that it answers for."""

    def read(self, address: int, size: int) -> bytes:
        at = address - self.span.start
        return bytes(self._memory[at : at + size])

    def put_back(self, dwarf: int, address: int) -> None:
        """Fills a slot that an epilogue has popped, and that the copy therefore lacks.

        Compilers leave the rule for such a slot in force, since a live stack still has it.
        """
        data = self.register(dwarf)
        if data and self.span.start <= address <= self.sp - len(data):
            at = address - self.span.start
            self._memory[at : at + len(data)] = data

    def register(self, dwarf: int) -> bytes | None:
        if dwarf not in self._registers:
            return None
        size = self._arch.by_dwarf[dwarf].size
        return self._registers[dwarf].to_bytes(size, self._arch.byte_order)

    def write_register(self, dwarf: int, data: bytes) -> NoReturn:
        raise Unavailable("a sample cannot be changed")

    def write_memory(self, address: int, data: bytes) -> NoReturn:
        raise Unavailable("a sample cannot be changed")

    def delivered(self, sp: int) -> None:
        return None

    def signal_masks(self) -> tuple[int, int]:
        return 0, 0


class SampleSurvey(Survey):
    """The code is another survey's, so that what is known of it serves many samples."""

    __slots__ = ("_shared",)

    def __init__(self, shared: Survey, sample: Sample) -> None:
        view = _SampleView(shared, sample)
        super().__init__(
            view, shared.module_at, lambda: shared.walkers, make_listing=lambda: shared.listing
        )
        self._shared = shared
        self.sample = sample

    def spot(self, pc: int, in_call: bool) -> Spot:
        return self._shared.spot(pc, in_call)

    def returning_to(self, pc: int) -> Spot | None:
        return self._shared.returning_to(pc)

    def is_code(self, address: int) -> bool:
        return self._shared.is_code(address)


class _SampleView:
    """The copy, and the target's code."""

    def __init__(self, shared: Survey, sample: Sample) -> None:
        self._shared = shared
        self._view = shared.view
        self._sample = sample
        self.machine = shared.view.machine

    def read(self, address: int, size: int) -> bytes:
        if address in self._sample.span:
            return self._sample.read(address, size)
        is_lasting = self._shared.module_at(address) or self._shared.is_code(address)
        return self._view.read(address, size) if is_lasting else b""

    def regions(self) -> list[Region]:
        return self._view.regions()

    def auxiliary_vector(self) -> dict[int, int]:
        return self._view.auxiliary_vector()

    def files(self, region: Region) -> Iterator[Candidate]:
        return self._view.files(region)

    def home(self, region: Region) -> Home | None:
        return self._view.home(region)

    def open_file(self, path: bytes) -> int:
        return self._view.open_file(path)
