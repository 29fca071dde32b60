"""What the probes' intermediate form means, written as plainly as can be, and random examples."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from ncai_server.arch import ir

MASK = ir.MASK
LOWEST = 1 << 63


class DoubtError(Exception):
    """Compiled code must trap."""


class FaultError(DoubtError):
    """It reads what is not there, so the kernel traps for it."""


def signed(word: int, bits: int = 64) -> int:
    return word - (word >> bits - 1 << bits)


def _quotient(left: int, right: int) -> int:
    if right == 0 or (left, right) == (-LOWEST, -1):
        raise DoubtError
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": _quotient,
    "sdiv": lambda a, b: _quotient(signed(a), signed(b)),
    "urem": lambda a, b: a - b * _quotient(a, b),
    "srem": lambda a, b: a - b * _quotient(signed(a), signed(b)),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << b % 64,
    "shr": lambda a, b: a >> b % 64,
    "sar": lambda a, b: signed(a) >> b % 64,
    "eq": operator.eq,
    "ne": operator.ne,
    "ult": operator.lt,
    "ule": operator.le,
    "slt": lambda a, b: signed(a) < signed(b),
    "sle": lambda a, b: signed(a) <= signed(b),
}


@dataclass
class World:
    """A thread at a site. Each method raises DoubtError."""

    registers: Mapping[int, int]
    """By DWARF number."""
    read: Callable[[int, int], bytes]
    """It gives fewer bytes where memory ends."""
    ranges: Sequence[tuple[int, int]] | None = None
    """What the board calls readable. None is whatever can be read."""
    clock: int = 0

    def value(self, node: ir.Node) -> int:
        match node:
            case ir.Const(value):
                return value & MASK
            case ir.Reg(dwarf):
                return self.registers[dwarf] & MASK
            case ir.Load(address, size, checked):
                return int.from_bytes(self._bytes(self.value(address), size, checked), "little")
            case ir.Extend(value, bits, has_sign):
                low = self.value(value) % (1 << bits)
                return signed(low, bits) & MASK if has_sign else low
            case ir.Binary(name, left, right):
                return OPERATORS[name](self.value(left), self.value(right)) & MASK
            case ir.Choice(condition, then, otherwise):
                return self.value(then if self.value(condition) else otherwise)
            case ir.Clock():
                return self.clock
        assert isinstance(node, ir.Doubt), node
        raise DoubtError

    def field(self, field: ir.Field) -> bytes:
        if isinstance(field, ir.Word):
            return self.value(field.value).to_bytes(8, "little")
        address, data = self.value(field.address), b""
        if isinstance(field, ir.Block):
            data = self._bytes(address, field.length, field.checked)
        else:
            while address and len(data) < field.size and not data.endswith(b"\0"):
                data += self._bytes(address + len(data), 1, True)
        return data.ljust(field.size, b"\0")

    def record(self, record: ir.Record) -> bytes:
        return record.header.to_bytes(8, "little") + b"".join(map(self.field, record.fields))

    def _bytes(self, address: int, size: int, checked: bool) -> bytes:
        ranges = self.ranges if checked else None
        if ranges is not None and not any(low <= address <= high - size for low, high in ranges):
            raise DoubtError
        if len(data := self.read(address, size)) < size:
            raise DoubtError if checked and ranges is None else FaultError
        return data


def random_word(random: Random) -> int:
    """Mostly near where an encoding or a sign changes."""
    if random.random() < 0.25:
        return random.getrandbits(64)
    edge = random.choice((0, 0, 0, *(1 << bits for bits in (6, 7, 8, 12, 15, 16, 31, 32, 63))))
    return (edge * random.choice((1, -1)) + random.choice((-1, 0, 0, 1, 2))) & MASK


@dataclass
class Examples:
    random: Random
    registers: Sequence[int]
    """DWARF numbers."""
    bases: Sequence[ir.Node]
    """Addresses that have a few hundred bytes on either side, some of which may not be readable."""

    def node(self, depth: int) -> ir.Node:
        random = self.random
        kind = random.random() if depth else 0
        if kind < 0.15:
            if random.random() < 0.5:
                return ir.Const(random_word(random))
            return ir.Reg(random.choice(self.registers))
        if kind < 0.30:
            return self._load(depth)
        if kind < 0.42:
            bits = random.choice((8, 16, 32, 32, random.randrange(1, 64)))
            inner = self._load(depth) if random.random() < 0.4 else self.node(depth - 1)
            return ir.Extend(inner, bits, random.random() < 0.5)
        if kind < 0.54:
            arms = [random.choice((ir.TRUE, ir.FALSE, *[self.node(depth - 1)] * 3)) for _ in "ab"]
            return ir.Choice(self.node(depth - 1), *arms)
        if kind < 0.55:
            return ir.Doubt()
        operands = [self.node(random.randrange(depth)), self.node(depth - 1)]
        random.shuffle(operands)
        return ir.Binary(random.choice(list(OPERATORS)), *operands)

    def address(self, depth: int) -> ir.Node:
        random = self.random
        base, kind = random.choice(self.bases), random.random()
        if kind < 0.6:
            offset = ir.Const(random.randrange(-120, 200) & MASK)
            return ir.Binary(random.choice(("add", "add", "add", "sub")), base, offset)
        if kind < 0.8:
            return ir.Binary("add", base, ir.Binary("and", self.node(depth - 1), ir.Const(0x7F)))
        return base

    def field(self, depth: int) -> ir.Field:
        random = self.random
        kind = random.random()
        if kind < 0.5:
            return ir.Word(self.node(depth))
        if kind < 0.75:
            length = random.randrange(1, random.choice((20, 150)))
            return ir.Block(self.address(depth), length, random.random() < 0.7)
        address = ir.FALSE if random.random() < 0.1 else self.address(depth)
        return ir.Text(address, 8 * random.randrange(1, 5))

    def _load(self, depth: int) -> ir.Load:
        size, checked = self.random.choice((1, 2, 4, 8)), self.random.random() < 0.5
        return ir.Load(self.address(depth), size, checked)
