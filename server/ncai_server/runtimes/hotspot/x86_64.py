"""How HotSpot uses x86-64, and how to get out of its code from any instruction.

The VM describes a frame only where it calls something. Anywhere else, the code is run forward,
symbolically, to a place where the frame's shape is known: a return, a tail jump or such a call.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.x86_64.inference import DEAD_ENDS, GENERAL, Path, Value, decode
from ncai_server.runtimes.hotspot.vm import WORD
from ncai_server.unwind.frames import NativeFrame

BYTECODE_POINTER = SENDER_SP = GENERAL["r13"]
"""The second, between a call into the interpreter and the start of its frame."""
THROWING_PC = GENERAL["rdx"]
"""On entry to a method's exception handler."""

# An interpreted frame's slots, from its frame pointer.
RETURN_SLOT, SENDER_SP_SLOT, METHOD_SLOT, BYTECODE_SLOT = 8, -8, -24, -64

CALL_STUB_SAVES = {
    GENERAL[name]: -WORD * slot
    for slot, name in enumerate(("rbx", "r12", "r13", "r14", "r15"), start=7)
}
"""From the frame pointer of the stub through which C++ calls Java."""

_MOST_INSTRUCTIONS = 600
_ALIGN = "and rsp, 0xfffffffffffffff0"
_LONGEST_EXIT = 128
# Between the two, JDK 25 clears a flag of the thread's that holds off its sampler.
_LEAVE_AND_POP = re.compile(rb"\xc9(?:\x41\xc6(?:\x87....|\x47.)\0)?\x41?[\x58-\x5f]", re.DOTALL)
_LONGEST_LEAVE = 12


class Caller(NamedTuple):
    pc: int
    sp: int | None
    """It matters only to a compiled caller."""
    fp: int | None


def out_of_method(
    frame: NativeFrame, code: range, size: int, is_recorded: Callable[[int], bool]
) -> Caller | None:
    """`size` is that of the whole frame, which is there wherever the VM has a record."""
    for instruction, path in _ahead(frame, code):
        text, flow = instruction.text, instruction.flow
        whole = (
            (flow is Flow.CALL and is_recorded(instruction.end))
            or (text.startswith("test ") and "[" in text and is_recorded(instruction.address))
            or (text.startswith("jmp ") and _is_a_switch(text))
        )
        if whole:
            top = path.registers["rsp"].plus(size)
            return _caller(frame, path.load(top.plus(-8)), top, path.load(top.plus(-16)))
        if _leaves(instruction, code):
            return _returning(frame, path)
    return None


def out_of_stub(frame: NativeFrame, code: range, is_adapter: bool) -> Iterator[Caller]:
    """Each way that might be right, the likeliest first."""
    for instruction, path in _ahead(frame, code):
        if instruction.flow is Flow.RETURN or _leaves(instruction, code):
            # An adapter moves the return address, and tells the interpreter where it was.
            enters_interpreter = is_adapter and instruction.text == "jmp rcx"
            if caller := _returning(frame, path, "r13" if enters_interpreter else None):
                yield caller
            if instruction.flow is Flow.RETURN or is_adapter:
                return


def out_of_unwinder(frame: NativeFrame, code: range, thread_slot: int) -> Iterator[Caller]:
    """For a stub that looks for an exception's handler, and then jumps there.

    By then the stack is the handler's, and the address that threw is in a register or, at
    `thread_slot`, in the `JavaThread`.
    """
    for instruction, path in _ahead(frame, code):
        if instruction.text.removeprefix("jmp ") in GENERAL:
            registers = path.registers
            for pc in (registers["rdx"], path.load(registers["r15"].plus(thread_slot))):
                if caller := _caller(frame, pc, registers["rsp"], registers["rbp"]):
                    yield caller
            return
        if instruction.flow is Flow.RETURN:
            return


def out_of_entry(frame: NativeFrame, code: range) -> Caller | None:
    """In one of the interpreter's entries. None unless the frame has yet to be built."""
    for instruction, path in _ahead(frame, code):
        text, registers = instruction.text, path.registers
        if text == "mov rbp, rsp":
            top = registers["rsp"]
            return _caller(frame, path.load(top.plus(8)), registers["r13"], path.load(top))
        if text.startswith("jmp ") and (returns_through := registers.get(text[4:])):
            return _caller(frame, returns_through, registers["rsp"], registers["rbp"])
        if text == "leave" or (text.startswith("jmp ") and instruction.target is None):
            break
    return None


def out_of_exit(frame: NativeFrame, interpreter: range) -> list[Caller] | None:
    """None unless the interpreter has removed its frame, so that `rbp` is the caller's.

    Whether to return, to throw or to go on in compiled code, it does that with `leave`, `pop` of
    the return address and `mov rsp` of the caller's stack pointer. Running on from there shows
    where those two are now.
    """
    pc, read = frame.spot.pc, frame.walk.survey.view.read
    start = max(interpreter.start, pc - _LONGEST_EXIT)
    for found in _LEAVE_AND_POP.finditer(read(start, pc + _LONGEST_LEAVE - start)):
        after = start + found.start() + 1
        move = decode(read, start + found.end()) if after <= pc else None
        sender = GENERAL.get(move.text.removeprefix("mov rsp, ")) if move else None
        if sender is None:
            continue
        for instruction, path in _run(read, Path.at(after), range(after, pc + 1)):
            if instruction.address == pc:
                address = _held(frame, path, Value(Value(GENERAL["rsp"])))
                sp = _held(frame, path, Value(sender))
                return [Caller(address, sp, frame.fp)] if address else []
    return None


def _held(frame: NativeFrame, path: Path, wanted: Value) -> int | None:
    """A value from the start of a path that has led to where the frame is."""

    def from_registers(value: Value) -> int | None:
        for name, held in path.registers.items():
            if held.base == value.base:
                number = frame.sp if name == "rsp" else frame.word(GENERAL[name])
                if number is not None:
                    return number - held.offset + value.offset
        return None

    slots = [slot for slot, value in path.stored.items() if value == wanted]
    slots += [wanted.base] if isinstance(wanted.base, Value) else []
    address = next(filter(None, map(from_registers, slots)), None)
    return from_registers(wanted) or (address and frame.walk.memory.word(address))


def _is_a_switch(text: str) -> bool:
    """Through a table with an index. A tail jump goes through a register or a field."""
    return " + r" in text


def _leaves(instruction: Instruction, code: range) -> bool:
    if instruction.flow is Flow.JUMP and instruction.text.startswith("jmp "):
        return instruction.target is None or instruction.target not in code
    return instruction.flow is Flow.RETURN


def _ahead(frame: NativeFrame, code: range) -> Iterator[tuple[Instruction, Path]]:
    start = Path.at(frame.spot.pc, None if frame.fp is None else frame.fp - frame.sp)
    return _run(frame.walk.survey.view.read, start, code, frame.sp)


def _run(
    read: Read, start: Path, code: range, sp: int | None = None
) -> Iterator[tuple[Instruction, Path]]:
    """Each instruction that may come, and the state before it. Branches not taken are first."""
    paths = [start]
    seen: set[int] = set()
    while paths and len(seen) < _MOST_INSTRUCTIONS:
        path = paths.pop()
        instruction = decode(read, path.pc) if path.pc in code and path.pc not in seen else None
        if instruction is None or instruction.text in DEAD_ENDS:
            continue
        seen.add(path.pc)
        yield instruction, path
        if instruction.flow is Flow.JUMP:
            if instruction.target is not None:
                paths.append(path.fork(instruction.target))
            if "jmp" not in instruction.text:
                paths.append(path.fork(instruction.end))
        elif instruction.flow is not Flow.RETURN:
            top = path.registers["rsp"]
            path.run(instruction)
            if sp and instruction.text == _ALIGN and top.base == GENERAL["rsp"]:
                path.registers["rsp"] = top.plus(-((sp + top.offset) % 16))
            path.pc = instruction.end
            paths.append(path)


def _returning(frame: NativeFrame, path: Path, sp_register: str | None = None) -> Caller | None:
    top = path.registers["rsp"]
    sp = path.registers[sp_register] if sp_register else top.plus(8)
    return _caller(frame, path.load(top), sp, path.registers["rbp"])


def _caller(frame: NativeFrame, pc: Value, sp: Value, fp: Value) -> Caller | None:
    address = _now(frame, pc)
    return Caller(address, _now(frame, sp), _now(frame, fp)) if address else None


def _now(frame: NativeFrame, value: Value) -> int | None:
    base, number = value.base, None
    if base == GENERAL["rsp"]:
        number = frame.sp
    elif base == GENERAL["rbp"]:
        number = frame.fp
    elif isinstance(base, int):
        number = frame.word(base)
    elif isinstance(base, Value) and (address := _now(frame, base)) and address < 1 << 63:
        number = frame.walk.memory.word(address)
    return None if number is None else (number + value.offset) % (1 << 64)
