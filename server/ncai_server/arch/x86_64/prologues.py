"""Finds the shape of a frame that never returns, and so has no epilogue to show it.

Such are `abort`, a thread's start routine and many a main loop. The code is run symbolically from
where the function may start, up to the instruction in question. No symbol need say where that is:
the ABI aligns the stack at a call, so a start is told from the middle of a function, where the
stack is a word off.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from ncai_server.arch.frames import Inferred, Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.x86_64.inference import DEAD_ENDS, Path, Value

_PAGE = 4096
_PAGES_BACK = 2
_MOST_INSTRUCTIONS = 2000
# What a function may follow: a return, a jump, a call that never returns, a trap, or padding.
_BOUNDARY = re.compile(
    rb"(?<=[\xc3\xcc\xf4\x90])|(?<=\xeb.|\xff[\xe0-\xe7]|\x0f\x0b)|(?<=\x0f\x1f\0)"
    rb"|(?<=\x0f\x1f\x40\0|\0\0\0\0)|(?<=[\xe8\xe9].{4}|\x0f\x1f\x44\0\0)|(?<=\xff\x25.{4})"
    rb"|(?<=\x8d\x76\0|\x74\x26\0)",
    re.DOTALL,
)
_RUN_UP = 32
_FUNCTION_ALIGNMENT = 16
_NO_START = re.compile(rb"\x66*\x2e?(\x0f\x1f|\x90)|[\0\xcc]|\x8d([\x76\xb6]|[\x74\xb4]\x26)\0")
# In `clone`, the child clears the frame pointer and calls its function.
_THREAD_START = re.compile(rb"\x0f\x05.{2,16}\x31\xed.{0,12}\xff[\xd0-\xd7]\Z", re.DOTALL)
_LONGEST_THREAD_START = 34


def starts_thread(read: Read, pc: int) -> bool:
    start = max(pc - _LONGEST_THREAD_START, 0)
    return bool(_THREAD_START.search(read(start, pc - start)))


def infer_from_start(read: Read, pc: int, sp: int, kind: type[Path] = Path) -> Iterator[Inferred]:
    instruction_at = cache(partial(kind.decode, read))
    tried: set[tuple[int, Value]] = set()
    for start in _starts(read, pc):
        if _follows_an_end(kind, instruction_at, start):
            for path in _arrivals(instruction_at, kind.at(start), pc, tried):
                if frame := _frame(path, sp):
                    yield frame
                    if path.pc != pc:
                        # A jump table further back could only be another function's.
                        return
                elif path.pc == pc and path.registers[kind.SP].base != kind.NUMBERS[kind.SP]:
                    # The stack pointer is lost on the way, wherever the function starts.
                    return
        if len(tried) >= _MOST_INSTRUCTIONS:
            return


def _follows_an_end(
    kind: type[Path], instruction_at: Callable[[int], Instruction | None], start: int
) -> bool:
    """The pattern also matches the tails of other instructions, some of them in prologues."""
    # Decoding from a wrong place soon falls into step.
    at, last = max(start - _RUN_UP, 0), None
    while at < start:
        last = instruction_at(at)
        at = last.end if last else at + 1
    if at > start or last is None:
        return start % _FUNCTION_ALIGNMENT == 0
    ends = last.flow in (Flow.RETURN, Flow.JUMP, Flow.CALL) or last.text in DEAD_ENDS
    return ends or bool(kind.PADDING.search(last.text))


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
    start: Path,
    pc: int,
    tried: set[tuple[int, Value]],
) -> Iterator[Path]:
    """The state at `pc`, if it can be reached from `start`."""
    paths = [start]
    seen: set[int] = set()
    switches: list[Path] = []
    while paths and len(tried) < _MOST_INSTRUCTIONS:
        path = paths.pop()
        if path.pc == pc:
            yield path
            return
        state = path.pc, path.registers[path.SP]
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
            has_frame = path.registers[path.SP] != (path.NUMBERS[path.SP], 0)
            is_switch = has_frame and not path.is_tail_call(instruction)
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
    stack, pointer = path.registers[path.SP], path.registers[path.FP]
    numbers = path.NUMBERS
    sp_number, fp_number = numbers[path.SP], numbers[path.FP]
    if pointer.base == sp_number and path.stored.get(pointer) == (fp_number, 0):
        # It may have moved its stack pointer by any amount, on another way here.
        base, depth = fp_number, -pointer.offset
    elif (
        stack.base == sp_number and stack.offset <= 0 and (sp - stack.offset + path.WORD) % 16 == 0
    ):
        base, depth = sp_number, -stack.offset
    else:
        return None
    saved = {value: at for at, value in reversed(path.stored.items()) if at.base == sp_number}
    slots, complete = {}, True
    for name in path.PRESERVED:
        original = Value(numbers[name])
        if at := saved.get(original):
            slots[numbers[name]] = base, at.offset + depth
        elif path.registers[name] != original:
            complete = False
    return Inferred((base, depth + path.WORD), False, slots, complete)
