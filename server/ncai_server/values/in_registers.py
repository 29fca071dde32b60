"""Where in a register, or in a computed word, a narrower value is, and in what form."""

from dataclasses import dataclass

from ncai_server.arch.machine import Cpu
from ncai_server.values import floats
from ncai_server.values.floats import Format
from ncai_server.values.storage import InRegister

_FORMATS = {32: floats.SINGLE, 64: floats.DOUBLE}


@dataclass(slots=True)
class Widened(InRegister):
    """A float in a register that keeps every number in one wider format."""

    held: Format
    own: Format

    def _contents(self, order: floats.ByteOrder) -> bytes:
        return _converted(InRegister._contents(self, order), self.held, self.own, order)

    def _store(self, data: bytes, order: floats.ByteOrder) -> None:
        InRegister._store(self, _converted(data, self.own, self.held, order), order)


def widening(cpu: Cpu, dwarf: int, bits: int) -> tuple[Format, Format] | None:
    """If that register would hold a float of this size in another format: that, and its own."""
    register, own = cpu.arch.by_dwarf.get(dwarf), _FORMATS.get(bits)
    if register is None or own is None:
        return None
    if register.size == floats.X87.size:
        return floats.X87, own
    return (floats.DOUBLE, own) if dwarf in cpu.abi.data.doubles_only else None


def start_in_register(cpu: Cpu, dwarf: int, bits: int, skipped: int) -> int:
    """In memory's order of bits, of a value that is `skipped` bits from the register's low end."""
    register = cpu.arch.by_dwarf.get(dwarf)
    if register is None or dwarf in cpu.abi.data.filled_from_top:
        return skipped
    return start_in_word(cpu, register.size, bits, skipped)


def start_in_word(cpu: Cpu, size: int, bits: int, skipped: int) -> int:
    return skipped if cpu.arch.byte_order == "little" else max(8 * size - bits - skipped, 0)


def float_in(cpu: Cpu, dwarf: int, data: bytes, size: int) -> bytes:
    """From a register's contents, those of the float of that size in it."""
    if len(data) <= size:
        return data
    if formats := widening(cpu, dwarf, 8 * size):
        return _converted(data, *formats, cpu.arch.byte_order)
    start = start_in_register(cpu, dwarf, 8 * size, 0) // 8
    return data[start : start + size]


def float_for(cpu: Cpu, dwarf: int, data: bytes) -> bytes:
    """A float in the format that the register has for it."""
    formats = widening(cpu, dwarf, 8 * len(data))
    return _converted(data, formats[1], formats[0], cpu.arch.byte_order) if formats else data


def _converted(data: bytes, old: Format, new: Format, order: floats.ByteOrder) -> bytes:
    return floats.encode(new, floats.decode(old, data, order), order)
