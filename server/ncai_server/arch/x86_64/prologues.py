"""Finds the shape of a frame that never returns, and so has no epilogue to show it.

Such are `abort`, a thread's start routine and many a main loop. The code is run symbolically from
where the function may start, up to the instruction in question. No symbol need say where that is:
the ABI aligns the stack at a call, so a start is told from the middle of a function, where the
stack is 8 bytes off.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from ncai_server.arch.frames import Inferred, Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.x86_64.inference import (
    CALLEE_SAVED,
    DEAD_ENDS,
    GENERAL,
    Path,
    Value,
    decode,
)

_SP, _FP = GENERAL["rsp"], GENERAL["rbp"]
_PAGE = 4096
_PAGES_BACK = 2
_MOST_INSTRUCTIONS = 2000
# What a function may follow: a return, a jump, a call that never returns, a trap, or padding.
_BOUNDARY = re.compile(
    rb"(?<=[\xc3\xcc\xf4\x90])|(?<=\xeb.|\xff[\xe0-\xe7]|\x0f\x0b)|(?<=\x0f\x1f\0)"
    rb"|(?<=\x0f\x1f\x40\0|\0\0\0\0)|(?<=[\xe8\xe9].{4}|\x0f\x1f\x44\0\0)|(?<=\xff\x25.{4})",
    re.DOTALL,
)
_PADDING = re.compile(r"\bnop\b|^xchg ax, ax|^add byte ptr \[rax\], al")
_RUN_UP = 32
_FUNCTION_ALIGNMENT = 16
_NO_START = re.compile(rb"\x66*\x2e?(\x0f\x1f|\x90)|[\0\xcc]")
# In `clone`, the child clears the frame pointer and calls its function.
_THREAD_START = re.compile(rb"\x0f\x05.{2,16}\x31\xed.{0,12}\xff[\xd0-\xd7]\Z", re.DOTALL)
_LONGEST_THREAD_START = 34


def starts_thread(read: Read, pc: int) -> bool:
    start = max(pc - _LONGEST_THREAD_START, 0)
    return bool(_THREAD_START.search(read(start, pc - start)))


def infer_from_start(read: Read, pc: int, sp: int) -> Iterator[Inferred]:
    instruction_at = cache(partial(decode, read))
    tried: set[tuple[int, Value]] = set()
    for start in _starts(read, pc):
        if _follows_an_end(instruction_at, start):
            for path in _arrivals(instruction_at, start, pc, tried):
                if frame := _frame(path, sp):
                    yield frame
                    if path.pc != pc:
                        # A jump table further back could only be another function's.
                        return
                elif path.pc == pc and path.registers["rsp"].base != _SP:
                    # The stack pointer is lost on the way, wherever the function starts.
                    return
        if len(tried) >= _MOST_INSTRUCTIONS:
            return


def _follows_an_end(instruction_at: Callable[[int], Instruction | None], start: int) -> bool:
    """The pattern also matches the tails of other instructions, some of them in prologues."""
    # Decoding from a wrong place soon falls into step.
    at, last = max(start - _RUN_UP, 0), None
    while at < start:
        last = instruction_at(at)
        at = last.end if last else at + 1
    if at > start or last is None:
        return start % _FUNCTION_ALIGNMENT == 0
    ends = last.flow in (Flow.RETURN, Flow.JUMP, Flow.CALL) or last.text in DEAD_ENDS
    return ends or bool(_PADDING.search(last.text))


def _starts(read: Read, pc: int) -> Iterator[int]:
    """The nearest first."""
    code, low = b"", pc
    for _ in range(_PAGES_BACK + 1):
        page = (low - 1) // _PAGE * _PAGE
        if page < 0 or len(more := read(page, low - page)) < low - page:
            break
        code, low = more + code, page
    offsets = [match.start() for match in _BOUNDARY.finditer(code)]
    return (low + at for at in reversed(offsets) if not _NO_START.match(code, at))


def _arrivals(
    instruction_at: Callable[[int], Instruction | None],
    start: int,
    pc: int,
    tried: set[tuple[int, Value]],
) -> Iterator[Path]:
    """The state at `pc`, if it can be reached from `start`."""
    paths = [Path.at(start)]
    seen: set[int] = set()
    switches: list[Path] = []
    while paths and len(tried) < _MOST_INSTRUCTIONS:
        path = paths.pop()
        if path.pc == pc:
            yield path
            return
        state = path.pc, path.registers["rsp"]
        if path.pc in seen or state in tried:
            continue
        seen.add(path.pc)
        tried.add(state)
        instruction = instruction_at(path.pc)
        if not instruction or instruction.text in DEAD_ENDS or instruction.flow is Flow.RETURN:
            continue
        if instruction.flow is not Flow.JUMP:
            path.run(instruction)
            path.pc = instruction.end
            paths.append(path)
        elif instruction.target is None:
            is_switch = "[rip" not in instruction.text and path.registers["rsp"] != (_SP, 0)
            if is_switch and path.pc < pc:
                switches.append(path)
        else:
            onward = [instruction.target, *[instruction.end] * ("jmp" not in instruction.text)]
            # The one that is last before `pc` is taken first.
            onward.sort(key=lambda address: (address <= pc, address))
            paths += map(path.fork, onward)
    # A jump table's cases cannot be followed, but each starts with the stack as it is there.
    yield from switches


def _frame(path: Path, sp: int) -> Inferred | None:
    stack, pointer = path.registers["rsp"], path.registers["rbp"]
    if pointer.base == _SP and path.stored.get(pointer) == (_FP, 0):
        # It may have moved its stack pointer by any amount, on another way here.
        base, depth = _FP, -pointer.offset
    elif stack.base == _SP and stack.offset <= 0 and (sp - stack.offset + 8) % 16 == 0:
        base, depth = _SP, -stack.offset
    else:
        return None
    saved = {value: at for at, value in reversed(path.stored.items()) if at.base == _SP}
    slots, complete = {}, True
    for name in CALLEE_SAVED:
        original = Value(GENERAL[name])
        if at := saved.get(original):
            slots[GENERAL[name]] = base, at.offset + depth
        elif path.registers[name] != original:
            complete = False
    return Inferred((base, depth + 8), False, slots, complete)
