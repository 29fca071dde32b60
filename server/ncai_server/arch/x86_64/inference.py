"""Finds a frame's shape in code that has no call frame information.

The code is run forward, symbolically, to a return, to see where that takes the return address and
the callee-saved registers from. Unlike reading a prologue, this needs no symbol to say where the
function starts, and works from any instruction.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from ncai_server.arch.frames import Inferred, Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.x86_64.instructions import LONGEST, disassemble
from ncai_server.arch.x86_64.registers import X86_64

CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")

GENERAL = {X86_64.by_dwarf[dwarf].name: dwarf for dwarf in range(16)}
_WHOLE = {
    **{f"r{n}{part}": f"r{n}" for n in range(8, 16) for part in ("", "d", "w", "b")},
    **{p: f"r{n}x" for n in "abcd" for p in (f"r{n}x", f"e{n}x", f"{n}x", f"{n}l", f"{n}h")},
    **{p: f"r{n}" for n in ("si", "di", "bp", "sp") for p in (f"r{n}", f"e{n}", n, f"{n}l")},
}
_MOST_INSTRUCTIONS = 400
_NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+)")
_ADDRESS = re.compile(r"(?:qword ptr )?\[(\w+)(?: ([-+]) (0x[0-9a-f]+|\d+))?\]")
_ONLY_READ = ("cmp", "test", "call", "bt")
DEAD_ENDS = ("hlt", "ud2", "int3", "(bad)")
_PADDING_OR_PROLOGUE = ("nop ", "endbr64", "push rbp")
_PLT_HEADER = re.compile(rb"\xff\x35.{4}\xf2?\xff\x25", re.DOTALL)


class Value(NamedTuple):
    base: int | Value | str
    """A register at the start, the word then at an address, or a name for what cannot be known."""
    offset: int = 0

    def plus(self, amount: int) -> Value:
        return Value(self.base, self.offset + amount)


@dataclass(slots=True)
class Path:
    """One way onward from the instruction in question. i386 has its own constants."""

    WORD: ClassVar[int] = 8
    SP: ClassVar[str] = "rsp"
    FP: ClassVar[str] = "rbp"
    NUMBERS: ClassVar[dict[str, int]] = GENERAL
    PRESERVED: ClassVar[tuple[str, ...]] = CALLEE_SAVED
    WHOLE: ClassVar[dict[str, str]] = _WHOLE
    ADDRESS: ClassVar[re.Pattern[str]] = _ADDRESS
    PLT_HEADER: ClassVar[re.Pattern[bytes]] = _PLT_HEADER
    CALL_ALIGNMENT: ClassVar[int] = 16
    """What every call has of the stack."""
    PADDING: ClassVar[re.Pattern[str]] = re.compile(
        r"\bnop\b|^xchg ax, ax|^add byte ptr \[rax\], al"
    )
    NOT_AFTER_A_CALL: ClassVar[tuple[str, ...]] = _PADDING_OR_PROLOGUE

    pc: int
    registers: dict[str, Value]
    distance: int | None
    """From the stack pointer up to the frame pointer, at the start."""
    stored: dict[Value, Value] = field(default_factory=dict)

    @classmethod
    def at(cls, pc: int, distance: int | None = None) -> Self:
        return cls(pc, {name: Value(dwarf) for name, dwarf in cls.NUMBERS.items()}, distance)

    @classmethod
    def decode(cls, read: Read, pc: int) -> Instruction | None:
        return next(disassemble(read(pc, LONGEST), pc, "intel", 8 * cls.WORD), None)

    @staticmethod
    def is_tail_call(jump: Instruction) -> bool:
        """Through a word that the loader fills in, as a PLT entry goes."""
        return "[rip" in jump.text

    def fork(self, pc: int) -> Self:
        return type(self)(pc, dict(self.registers), self.distance, dict(self.stored))

    def run(self, instruction: Instruction) -> None:
        mnemonic, _, operands = instruction.text.partition(" ")
        target, _, source = operands.partition(", ")
        registers, unknown = self.registers, Value(f"at {instruction.address}")
        result: Value | None = None
        sp, fp, word = self.SP, self.FP, self.WORD
        if mnemonic in ("push", "pushfq", "pushfd") or (
            mnemonic == "call" and instruction.flow is Flow.PLAIN
        ):
            value = registers.get(target, unknown)
            registers[sp] = registers[sp].plus(-word)
            self.stored[self._unalias(registers[sp])] = value
            return
        if mnemonic == "leave":
            registers[sp], mnemonic, target = registers[fp], "pop", fp
        if mnemonic in ("pop", "popfq", "popfd"):
            result = self.load(registers[sp])
            registers[sp] = registers[sp].plus(word)
        elif mnemonic == "mov":
            address = self._address(source)
            result = self.load(address) if address else registers.get(source)
        elif mnemonic == "lea":
            result = self._address(source)
        elif mnemonic in ("add", "sub") and target in registers and _NUMBER.fullmatch(source):
            # capstone spells some negative immediates as unsigned ones.
            half = 1 << 8 * word - 1
            amount = (int(source, 0) + half) % (2 * half) - half
            result = registers[target].plus(amount if mnemonic == "add" else -amount)
        if instruction.flow in (Flow.CALL, Flow.SYSCALL):
            registers |= {n: unknown for n in registers if n not in (*self.PRESERVED, sp)}
        elif mnemonic in _ONLY_READ:
            return
        elif target in self.WHOLE:
            registers[self.WHOLE[target]] = (result if target in registers else None) or unknown
        elif address := self._address(target):
            self.stored[self._unalias(address)] = result or unknown

    def leave(self, arguments: int) -> Inferred | None:
        """The frame, given that its return address is now on top, under so many bytes."""
        base, offset = self.registers[self.SP].plus(arguments + self.WORD)
        slots, complete = {}, True
        for name in self.PRESERVED:
            value = self.registers[name]
            if slot := _slot(value):
                slots[self.NUMBERS[name]] = slot
            elif value != (self.NUMBERS[name], 0):
                complete = False
        if isinstance(base, int):
            return Inferred((base, offset), False, slots, complete)
        # A function that realigns its stack keeps the frame's address in a slot.
        slot = _slot(Value(base, offset))
        return Inferred(slot, True, slots, complete) if slot else None

    def _address(self, operand: str) -> Value | None:
        match = self.ADDRESS.fullmatch(operand)
        if not match or match[1] not in self.registers:
            return None
        return self.registers[match[1]].plus(int(match[2] + match[3], 0) if match[2] else 0)

    def load(self, address: Value) -> Value:
        return self.stored.get(self._unalias(address), Value(address))

    def _unalias(self, address: Value) -> Value:
        """A prologue pushes through one register what its epilogue pops through the other."""
        if address.base == self.NUMBERS[self.FP] and self.distance is not None:
            return Value(self.NUMBERS[self.SP], address.offset + self.distance)
        return address


def _slot(value: Value) -> tuple[int, int] | None:
    """If it is a word that memory held at the start, the register and offset that reach it."""
    address = value.base
    if value.offset or not isinstance(address, Value) or not isinstance(address.base, int):
        return None
    return address.base, address.offset


def infer(
    read: Read, pc: int, in_call: bool, distance: int | None, kind: type[Path] = Path
) -> Inferred | None:
    paths = [kind.at(pc, distance)]
    seen: set[int] = set()
    if in_call and not _returns_here(kind, read, pc):
        return None
    while paths and len(seen) < _MOST_INSTRUCTIONS:
        path = paths.pop()
        instruction = None if path.pc in seen else kind.decode(read, path.pc)
        if instruction is None or instruction.text in DEAD_ENDS:
            continue
        seen.add(path.pc)
        flow = instruction.flow
        if flow is Flow.RETURN or (flow is Flow.JUMP and kind.is_tail_call(instruction)):
            # The PLT's first entry goes to the loader with two words pushed.
            frame = path.leave(2 * kind.WORD if kind.PLT_HEADER.match(read(path.pc - 6, 9)) else 0)
            if frame and not (in_call and _is_misaligned(kind, frame)):
                return frame
        elif flow is Flow.JUMP:
            if instruction.target is not None:
                paths.append(path.fork(instruction.target))
            if "jmp" not in instruction.text:
                paths.append(path.fork(instruction.end))
        elif flow is not Flow.CALL or _returns_here(kind, read, instruction.end):
            path.run(instruction)
            path.pc = instruction.end
            paths.append(path)
    return None


def _is_misaligned(kind: type[Path], frame: Inferred) -> bool:
    """Calls are made on an aligned stack. If not, one that never returns has led us astray."""
    base, offset = frame.address
    on_sp = base == kind.NUMBERS[kind.SP] and not frame.indirect
    return on_sp and offset % kind.CALL_ALIGNMENT != 0


def _returns_here(kind: type[Path], read: Read, pc: int) -> bool:
    after = kind.decode(read, pc)
    return bool(after and not after.text.startswith(kind.NOT_AFTER_A_CALL))


decode = Path.decode
