"""Finds a frame's shape in code that has no call frame information.

The code is run forward, symbolically, to a return, to see where that takes the link register and
the callee-saved registers from. For a function that never returns, its prologue is run instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import FP, LR, SIZE, SP, signed
from ncai_server.arch.frames import Inferred, Read
from ncai_server.arch.machine import Flow

CALLEE_SAVED = tuple(range(19, 30))

_MOST_INSTRUCTIONS = 600
_FURTHEST_PROLOGUE = 2048
_LONGEST_PROLOGUE = 24
_MOST_PROLOGUES = 2
# A stub or a tail call jumps through these; a jump table, through any.
_VENEER_REGISTERS = (16, 17)
_CONSTANT = -1
# The PLT's first entry starts with `stp x16, x30, [sp, #-16]!`, which the loader undoes for it.
_PUSH_FOR_LOADER, _UNDO_PUSH = 0xA9BF_7BF0, 0x9100_43FF


class _Value(NamedTuple):
    base: int | _Value
    """A register at the start, or the word then at an address."""
    offset: int = 0

    def plus(self, amount: int) -> _Value:
        return _Value(self.base, self.offset + amount)


@dataclass(slots=True)
class _Path:
    pc: int
    distance: int | None = None
    """From the stack pointer up to the frame pointer, at the start."""
    registers: dict[int, _Value] = field(default_factory=lambda: {n: _Value(n) for n in range(32)})
    """Without those that cannot be known."""
    stored: dict[_Value, _Value | None] = field(default_factory=dict)

    def fork(self, pc: int) -> _Path:
        return _Path(pc, self.distance, dict(self.registers), dict(self.stored))

    def run(self, word: int) -> None:
        target, source = word & 31, self.registers.get(word >> 5 & 31)
        sign = -1 if word >> 30 & 1 else 1
        if encoding.flow_of(word) is Flow.CALL:
            self.registers = {n: v for n, v in self.registers.items() if n in (*CALLEE_SAVED, SP)}
        elif word & 0xBF80_0000 == 0x9100_0000:  # add or sub, of a number
            amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
            self._assign(target, source and source.plus(sign * amount))
        elif word & 0xBFE0_FC00 == 0x8B20_6000:  # and of a register, for a large frame
            other = self.registers.get(word >> 16 & 31)
            known = other if other and other.base == _CONSTANT else None
            self._assign(target, source and known and source.plus(sign * known.offset))
        elif word & 0x0A00_0000 == 0x0800_0000:
            self._transfer(word)
        elif word & 0xFFA0_F800 == 0x0420_5000:  # addvl, by an amount that the code does not say
            self._assign(target, None)
        elif target == SP:
            # Only `and` with a number can write it; to the others, 31 is the zero register.
            if word & 0xFF80_0000 == 0x9200_0000:
                self._assign(SP, None)
        elif word & 0xFFE0_FFE0 == 0xAA00_03E0:  # mov
            other_number = word >> 16 & 31
            self._assign(target, None if other_number == SP else self.registers.get(other_number))
        elif word & 0x7FE0_0000 == 0x5280_0000:  # movz
            self._assign(target, _Value(_CONSTANT, word >> 5 & 0xFFFF))
        elif _writes_an_integer(word):
            self._assign(target, None)

    def _transfer(self, word: int) -> None:
        base, first = word >> 5 & 31, word & 31
        is_vector, mode = word >> 26 & 1, 0
        if word & 0x3A00_0000 == 0x2800_0000:  # A pair.
            numbers, loads, mode = [first, word >> 10 & 31], word >> 22 & 1, word >> 23 & 3
            size = 4 << (word >> 30 if is_vector else word >> 31)
            offset = size * signed(word, 15, 7)
        elif word & 0x3B00_0000 == 0x3900_0000:
            numbers, loads, size = [first], word >> 22 & 3, 1 << (word >> 30)
            offset = size * (word >> 10 & 0xFFF)
        elif word & 0x3B20_0000 == 0x3800_0000:
            numbers, loads, size = [first], word >> 22 & 3, 1 << (word >> 30)
            offset, mode = signed(word, 12, 9), word >> 10 & 3
        else:
            if not (is_vector or first == SP or encoding.only_stores(word)):
                self._assign(first, None)
            return
        origin = self.registers.get(base)
        for index, number in enumerate([] if is_vector else numbers):
            # Mode 1 moves the base afterwards, and 3 beforehand.
            at = origin and origin.plus((0 if mode == 1 else offset) + size * index)
            if loads and number != SP:
                whole = at and size == 8 and loads == 1
                self._assign(number, self._load(at) if at and whole else None)
            elif at and not loads:
                value = self.registers.get(number) if size == 8 and number != SP else None
                self.stored[self._unalias(at)] = value
        if mode & 1:
            self._assign(base, origin and origin.plus(offset))

    def _assign(self, number: int, value: _Value | None) -> None:
        if value is None:
            self.registers.pop(number, None)
        else:
            self.registers[number] = value

    def _load(self, address: _Value) -> _Value | None:
        return self.stored.get(self._unalias(address), _Value(address))

    def _unalias(self, address: _Value) -> _Value:
        """A prologue stores through one register what its epilogue loads through the other."""
        if address.base == FP and self.distance is not None:
            return _Value(SP, address.offset + self.distance)
        return address

    def leave(self, link: int) -> Inferred | None:
        """The frame, given that it now returns through that register."""
        sp, returned = self.registers.get(SP), self.registers.get(link)
        if sp is None or sp.base not in (SP, FP) or not isinstance(sp.base, int):
            return None
        slots, complete = {}, True
        for number in CALLEE_SAVED:
            if slot := _slot(self.registers.get(number)):
                slots[number] = slot
            elif self.registers.get(number) != (number, 0):
                complete = False
        if slot := _slot(returned):
            slots[LR] = slot
        elif returned != (LR, 0):
            return None
        return Inferred((sp.base, sp.offset), False, slots, complete)


def _writes_an_integer(word: int) -> bool:
    computes = word & 0x1C00_0000 == 0x1000_0000 or word & 0x0E00_0000 == 0x0A00_0000
    compares = word & 0x1FE0_0000 == 0x1A40_0000
    # mrs, and the moves and conversions out of vector registers.
    fetches = word >> 20 == 0xD53 or word & 0xBFE0_EC00 == 0x0E00_2C00
    converts = word & 0x5F20_FC00 == 0x1E20_0000 and word >> 16 & 7 not in (2, 3, 7)
    return (computes and not compares) or fetches or converts


def _slot(value: _Value | None) -> tuple[int, int] | None:
    """If it is a word that memory held at the start, the register and offset that reach it."""
    if value is None or value.offset or not isinstance(address := value.base, _Value):
        return None
    base = address.base
    return (base, address.offset) if isinstance(base, int) and base in (SP, FP) else None


def infer(read: Read, pc: int, in_call: bool, distance: int | None) -> Inferred | None:
    paths = [_Path(pc, distance)]
    if in_call:
        # So a call that never returns cannot lead us out through the next function.
        del paths[0].registers[LR]
    seen: set[int] = set()
    while paths and len(seen) < _MOST_INSTRUCTIONS:
        path = paths.pop()
        if path.pc in seen or encoding.is_dead_end(word := encoding.word_at(read, path.pc)):
            continue
        seen.add(path.pc)
        flow, through = encoding.flow_of(word), word >> 5 & 31
        if (target := encoding.target_of(word, path.pc)) is not None and flow is Flow.JUMP:
            paths.append(path.fork(target))
            if encoding.is_conditional(word):
                paths.append(path.fork(path.pc + SIZE))
        elif flow is Flow.RETURN or (flow is Flow.JUMP and through in _VENEER_REGISTERS):
            if encoding.word_at(read, path.pc - 4 * SIZE) == _PUSH_FOR_LOADER:
                path.run(_UNDO_PUSH)
            # `retaa` names no register.
            if frame := path.leave(through if flow is Flow.RETURN and through != SP else LR):
                return frame
        elif flow is not Flow.JUMP:
            path.run(word)
            path.pc += SIZE
            paths.append(path)
    return None


def infer_from_start(read: Read, pc: int, sp: int) -> Iterator[Inferred]:
    """From the nearest instructions before the pc that save the link register."""
    words = encoding.words_before(read, pc, _FURTHEST_PROLOGUE) if not pc % SIZE else ()
    saves = [index for index, word in enumerate(words) if _saves_link(word)]
    for save in saves[: -_MOST_PROLOGUES - 1 : -1]:
        start = end = save
        while start and save - start < _LONGEST_PROLOGUE and _is_straight(words[start - 1]):
            start -= 1
        while end < len(words) and end - save < _LONGEST_PROLOGUE and _is_straight(words[end]):
            end += 1
        path = _Path(0)
        for word in words[start:end]:
            path.run(word)
        if frame := _after_prologue(path):
            yield frame


def _saves_link(word: int) -> bool:
    if word >> 5 & 31 != SP:
        return False
    if word & 0xFE40_0000 == 0xA800_0000:
        return LR in (word & 31, word >> 10 & 31)
    return word & 0xFEC0_001F == 0xF800_0000 | LR


def _is_straight(word: int) -> bool:
    return encoding.flow_of(word) is Flow.PLAIN and not encoding.is_dead_end(word)


def _after_prologue(path: _Path) -> Inferred | None:
    # With a frame pointer, it may have moved its stack pointer by any amount since.
    for base in (FP, SP):
        if (value := path.registers.get(base)) and value.base == SP:
            saved = {v: at for at, v in reversed(path.stored.items()) if at.base == SP}
            slots = {
                number: (base, saved[_Value(number)].offset - value.offset)
                for number in (*CALLEE_SAVED, LR)
                if _Value(number) in saved
            }
            # It may save more of them further on.
            return Inferred((base, -value.offset), False, slots, False) if LR in slots else None
    return None
