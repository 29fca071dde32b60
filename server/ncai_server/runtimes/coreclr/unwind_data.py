"""The unwind data of managed code on x86-64. On Linux too, it is in the format of Windows.

It describes only prologues. An epilogue has so fixed a form that it is told by its instructions.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.arch.x86_64.frames import FRAMES
from ncai_server.arch.x86_64.inference import GENERAL
from ncai_server.runtimes.memory import Memory
from ncai_server.unwind.rules import Rule

RECORD = struct.Struct("<III")
"""A RUNTIME_FUNCTION: the start, the end and the unwind codes, each from some base."""

_WORD = 8
_BY_ENCODING = (
    *(GENERAL[name] for name in ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi")),
    *(GENERAL[f"r{n}"] for n in range(8, 16)),
)
_VERSION, _CHAINED = 1, 4
_PUSH, _ALLOCATE_LARGE, _ALLOCATE_SMALL, _SET_FRAME, _SAVE, _SAVE_FAR = range(6)
_SAVE_VECTOR, _SAVE_VECTOR_FAR = 8, 9
# CoreCLR's own: on Linux `rbp` may be further up the frame than Windows allows.
_SET_FRAME_FAR = 11
_OPERAND_SLOTS = {
    **dict.fromkeys((_PUSH, _ALLOCATE_SMALL, _SET_FRAME), 0),
    **dict.fromkeys((_ALLOCATE_LARGE, _SAVE, _SAVE_VECTOR), 1),
    **dict.fromkeys((_SAVE_FAR, _SAVE_VECTOR_FAR, _SET_FRAME_FAR), 2),
}
_LONGEST_CHAIN = 8
_LONGEST_EPILOGUE = 32
# An indirect tail call has a REX.W prefix that it does not need, to tell it from a `switch`.
_EPILOGUE = re.compile(
    rb"(?P<pops>(?:\x41?[\x58-\x5f])*)"
    rb"(?:\xf3?\xc3|\xff\x25|[\x48-\x4f]\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]"
    rb"|\xe9(?P<distance>.{4}))",
    re.DOTALL,
)
_POP = re.compile(rb"(\x41?)([\x58-\x5f])")


class Function(NamedTuple):
    """Code with a frame of its own: a method's body, or one of its handlers, a funclet."""

    base: int
    code: range
    codes_at: int

    @classmethod
    def at(cls, memory: Memory, base: int, record: int) -> "Function":
        start, end, codes = RECORD.unpack(memory.read(record, RECORD.size))
        return cls(base, range(base + start, base + end), base + codes)


class _Step(NamedTuple):
    """One instruction of a prologue."""

    end: int
    operation: int
    register: int
    amount: int


def find(memory: Memory, base: int, table: int, count: int, address: int) -> Function | None:
    """In a table of records, which is sorted."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        function = Function.at(memory, base, table + middle * RECORD.size)
        if address in function.code:
            return function
        low, high = (low, middle) if address < function.code.start else (middle + 1, high)
    return None


def rule_at(memory: Memory, function: Function, pc: int, in_call: bool) -> Rule:
    if not in_call and (rule := _in_epilogue(memory, function, pc)):
        return rule
    done = list(_steps_done(memory, function, pc - function.code.start))
    # From the frame's address, where the stack pointer stood after each step.
    top, saved, frame = -_WORD, {FRAMES.pc: -_WORD}, None
    for step in reversed(done):
        if step.operation == _PUSH:
            top -= _WORD
            # Code that has replaced a running method pushes `rbp` a second time.
            saved.setdefault(step.register, top)
        elif step.operation in (_ALLOCATE_SMALL, _ALLOCATE_LARGE):
            top -= step.amount
        elif step.operation in (_SET_FRAME, _SET_FRAME_FAR):
            frame = step.register, -(top + step.amount)
    for step in done:
        if step.operation in (_SAVE, _SAVE_FAR):
            saved.setdefault(step.register, top + step.amount)
    return Rule(*(frame or (FRAMES.sp, -top)), saved)


def _in_epilogue(memory: Memory, function: Function, pc: int) -> Rule | None:
    """Until its first `pop` the frame is whole, and needs no rule of its own."""
    found = _EPILOGUE.match(memory.read(pc, min(_LONGEST_EPILOGUE, function.code.stop - pc)))
    if found is None:
        return None
    if found["distance"] and not found["pops"]:
        target = pc + found.end() + int.from_bytes(found["distance"], "little", signed=True)
        if target in function.code[1:] or _is_split_from(memory, function):
            return None
    popped = [_BY_ENCODING[op[0] % 8 + 8 * len(rex)] for rex, op in _POP.findall(found["pops"])]
    size = _WORD * (len(popped) + 1)
    saved = {register: _WORD * index - size for index, register in enumerate(popped)}
    return Rule(FRAMES.sp, size, saved | {FRAMES.pc: -_WORD})


def _is_split_from(memory: Memory, function: Function) -> bool:
    """Whether it is the cold part of a method, which jumps back into the rest."""
    return bool(memory.read(function.codes_at, 1)[0] >> 3 & _CHAINED)


def _steps_done(memory: Memory, function: Function, offset: int | None) -> Iterator[_Step]:
    """The latest first."""
    for _ in range(_LONGEST_CHAIN):
        first, _, count, frame = memory.read(function.codes_at, 4)
        if first & 7 != _VERSION:
            raise memory.torn(f"the unwind data at {function.codes_at:#x} has no known version")
        slots = memory.read(function.codes_at + 4, 2 * count) if count else b""
        for step in _steps(memory, slots, frame):
            if offset is None or step.end <= offset:
                yield step
        if not first >> 3 & _CHAINED:
            return
        record = function.codes_at + 4 + 2 * (count + count % 2)
        function, offset = Function.at(memory, function.base, record), None
    raise memory.torn(f"the unwind data at {function.codes_at:#x} is chained in a loop")


def _steps(memory: Memory, slots: bytes, frame: int) -> Iterator[_Step]:
    at = 0
    while at < len(slots):
        end, operation, detail = slots[at], slots[at + 1] & 15, slots[at + 1] >> 4
        if operation not in _OPERAND_SLOTS:
            raise memory.torn(f"unwind data has the unknown operation {operation}")
        size = 2 * (_OPERAND_SLOTS[operation] + (operation == _ALLOCATE_LARGE and detail > 0))
        operand = slots[at + 2 : at + 2 + size]
        if len(operand) < size:
            raise memory.torn("unwind data ends in the middle of an operation")
        # An operand of one slot counts words, and one of two counts bytes.
        amount = int.from_bytes(operand, "little") * (_WORD if size == 2 else 1)
        if operation == _ALLOCATE_SMALL:
            amount = _WORD * (detail + 1)
        elif operation in (_SET_FRAME, _SET_FRAME_FAR):
            detail, amount = frame & 15, 16 * (amount if size else frame >> 4)
        yield _Step(end, operation, _BY_ENCODING[detail], amount)
        at += 2 + size
