"""A CPU's register table, and the translation from perf's order to DWARF's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from ncai_protocol.errors import Code, RpcError

GENERAL = "general"

ByteOrder = Literal["little", "big"]

PRIVATE = 0x10000
"""DWARF numbers from here on are ours, for what unwinding needs and an ABI does not number.

Clients never see them.
"""

_PERF_WORD = 8
_SHORTEST_VECTOR = 16


@dataclass(frozen=True, slots=True)
class Register:
    number: int
    name: str
    size: int
    group: str
    dwarf: int | None = None
    perf: int | None = None
    """Its bit in a sample's mask. One of 16 bytes has the next bit too."""
    role: str | None = None
    scalable: bool = False
    """Its size is that for vectors of 16 bytes, and grows with the thread's."""

    def scaled(self, vector_size: int) -> "Register":
        """As it is in a thread whose vectors have so many bytes."""
        if not self.scalable:
            return self
        return replace(self, size=self.size * vector_size // _SHORTEST_VECTOR)

    def to_wire(self) -> dict[str, Any]:
        fields = ("number", "name", "size", "group", "dwarf", "perf", "role")
        wire = {name: value for name in fields if (value := getattr(self, name)) is not None}
        if wire.get("dwarf", 0) >= PRIVATE:
            del wire["dwarf"]
        if self.scalable:
            wire["scalable"] = True
        return wire


Row = tuple[str, int, str, int | None]
"""Name, size, group and DWARF number."""


def table(rows: Iterable[Row], perf: Sequence[str | None], **roles: str) -> tuple[Register, ...]:
    """Numbers the rows. `perf` names a register for each bit, and `roles` one for each role."""
    bits = {name: bit for bit, name in enumerate(perf)}
    role_of = {name: role for role, name in roles.items()}
    return tuple(
        Register(number, name, size, group, dwarf, bits.get(name), role_of.get(name))
        for number, (name, size, group, dwarf) in enumerate(rows)
    )


@dataclass(frozen=True)
class Arch:
    name: str
    word_size: int
    byte_order: ByteOrder
    registers: tuple[Register, ...]
    aliases: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Other names that registers go by."""
    unsampled: frozenset[str] = frozenset()
    """Those that perf numbers, but for which the kernel refuses the mask or gives no value."""
    renumbered: Mapping[int, int] = field(default_factory=dict, compare=False)
    """Other DWARF numbers that compilers use, each with the table's."""

    @cached_property
    def _by_name(self) -> dict[str, Register]:
        names = {register.name: register for register in self.registers}
        roles = {register.role: register for register in self.registers if register.role}
        return {alias: names[name] for alias, name in self.aliases.items()} | roles | names

    @cached_property
    def by_dwarf(self) -> dict[int, Register]:
        own = {each.dwarf: each for each in self.registers if each.dwarf is not None}
        return own | {other: own[usual] for other, usual in self.renumbered.items()}

    def summary(self) -> dict[str, Any]:
        """As the protocol describes a CPU."""
        return {"arch": self.name, "wordSize": self.word_size, "byteOrder": self.byte_order}

    def register(self, name: str) -> Register:
        """The register of that name or role."""
        try:
            return self._by_name[name]
        except KeyError:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"{self.name} has no register {name!r}; register.list names those it has",
            ) from None

    def dwarf(self, name: str) -> int:
        """The number of a register that has one."""
        number = self.register(name).dwarf
        assert number is not None, name
        return number

    @cached_property
    def translation(self) -> dict[int, int | None]:
        """For each DWARF number, in order, its bit in a sample; None if no sample has it."""
        return {
            dwarf: None if register.name in self.unsampled else register.perf
            for dwarf, register in sorted(self.by_dwarf.items())
            if dwarf == register.dwarf
        }

    @cached_property
    def perf_mask(self) -> int:
        """What to ask perf for: the general registers that unwinding can use."""
        return sum(
            1 << bit
            for dwarf, bit in self.translation.items()
            if bit is not None and self.by_dwarf[dwarf].group == GENERAL
        )

    @cached_property
    def _sampled(self) -> list[tuple[int, int, int]]:
        """DWARF number, bit and size."""
        pairs = self.translation.items()
        return [(dwarf, bit, self.by_dwarf[dwarf].size) for dwarf, bit in pairs if bit is not None]

    def from_perf(self, mask: int, values: Sequence[int]) -> dict[int, int]:
        """A sample's registers by DWARF number. It has one value for each bit, lowest first.

        Bits that stand for nothing here are passed over: a 64-bit kernel takes one mask for its
        32-bit programs too.
        """
        if not self._sampled:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"the kernel gives no registers in perf samples on {self.name}",
            )
        if mask.bit_count() != len(values):
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"the mask {mask:#x} selects {mask.bit_count()} registers, but {len(values)} "
                "values came with it; give one for each bit, lowest first",
            )
        found = {}
        for dwarf, bit, size in self._sampled:
            if not mask >> bit & 1:
                continue
            index = (mask & ((1 << bit) - 1)).bit_count()
            if size <= _PERF_WORD:
                found[dwarf] = values[index] & ((1 << 8 * size) - 1)
            elif mask >> bit & 2:
                found[dwarf] = values[index] | values[index + 1] << 8 * _PERF_WORD
        return found

    def to_wire(self, registers: Iterable[Register] | None = None) -> dict[str, Any]:
        """What `register.list` says of these registers, by default of all."""
        listed = self.registers if registers is None else list(registers)
        wire = self.summary() | {"registers": [register.to_wire() for register in listed]}
        if self._sampled:
            numbers = {register.dwarf for register in listed}
            wire["translation"] = [
                {"dwarf": dwarf, "available": bit is not None}
                | ({} if bit is None else {"perf": bit})
                for dwarf, bit in self.translation.items()
                if dwarf in numbers and dwarf < PRIVATE
            ]
        return wire
