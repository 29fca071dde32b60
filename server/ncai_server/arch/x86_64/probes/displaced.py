"""Copies of the instructions that a jump displaces."""

from collections.abc import Sequence
from typing import NamedTuple

from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.x86_64.probes.assembler import long_jump
from ncai_server.arch.x86_64.relocation import displacement_offset

_CALL, _JUMPS = 0xE8, (0xE9, 0xEB)
# Branch hints, `bnd`, and what linkers pad a relaxed call with.
_IDLE_PREFIXES = b"\x2e\x3e\xf2\x67"
_THREAD_LOCAL_PADDING = b"\x66\x66\x48"
# push [rip + 5], which is the word after the jump that follows.
_PUSH = b"\xff\x35\x05\0\0\0"

_KINDS = {
    ("int", "ud", "hlt"): "a trap",
    ("f", "wait"): "x87 code, which records its own address",
    ("xbegin",): "the start of a transaction",
    ("ljmp", "retf", "sys"): "a far branch",
}


class Link(NamedTuple):
    """A 32-bit displacement."""

    offset: int
    origin: int
    """The offset that it counts from."""
    target: int


class Copies(NamedTuple):
    code: bytes
    links: Sequence[Link]
    starts: dict[int, int]
    """The offset for each original address."""
    originals: dict[int, int]


def objection(instruction: Instruction, shadow_stack: bool) -> str | None:
    """What it is, if it cannot be moved."""
    text, flow = instruction.text, instruction.flow
    if not instruction.valid:
        return "bytes that are no known instruction"
    if flow is Flow.SYSCALL:
        return "a system call"
    if flow is Flow.LOADS_FLAGS:
        return "an instruction that loads the flags"
    for stems, kind in _KINDS.items():
        if text.startswith(stems):
            return kind
    if flow is Flow.CALL and instruction.target is None:
        return "an indirect call"
    if flow is Flow.CALL and shadow_stack:
        return "a call under a shadow stack"
    if instruction.target is not None:
        return (
            None if _branch(instruction) else f"`{text.rpartition(' ')[0]}`, which cannot be moved"
        )
    if flow is Flow.JUMP and _branch(instruction):
        return "a branch to no code"
    if "eip" in text or ("[rip" in text and not displacement_offset(instruction)):
        return "an operand that cannot be moved"
    return None


def falls_through(instruction: Instruction) -> bool:
    is_jump = instruction.flow is Flow.JUMP and "jmp" in instruction.text
    return not is_jump and instruction.flow is not Flow.RETURN


def copy(instructions: Sequence[Instruction]) -> Copies:
    """Of those to which there is no objection. A call can only be the last."""
    code, links, starts, originals = bytearray(), [], {}, {}

    def jump(stands_for: int, target: int, when: int | None = None) -> None:
        originals[len(code)] = stands_for
        code.extend(long_jump(when))
        links.append(Link(len(code) - 4, len(code), target))

    for each in instructions:
        starts[each.address], originals[len(code)] = len(code), each.address
        if each.target is None:
            if "[rip" in each.text:
                at = displacement_offset(each)
                target = each.end + int.from_bytes(each.raw[at : at + 4], "little", signed=True)
                links.append(Link(len(code) + at, len(code) + len(each.raw), target))
            code += each.raw
        elif each.flow is Flow.CALL:
            code += _PUSH
            jump(each.target, each.target)
            code += each.end.to_bytes(8, "little")
        else:
            opcode = _branch(each)
            jump(each.address, each.target, None if opcode in _JUMPS else opcode & 15)
    last = instructions[-1]
    if falls_through(last) and last.flow is not Flow.CALL:
        jump(last.end, last.end)
    return Copies(bytes(code), links, starts, originals)


def _branch(instruction: Instruction) -> int:
    """The last byte of its opcode, or 0 if it has no form with a 32-bit displacement."""
    raw = instruction.raw.removeprefix(_THREAD_LOCAL_PADDING).lstrip(_IDLE_PREFIXES)
    if raw[0] in (_CALL, *_JUMPS) or raw[0] >> 4 == 0x7:
        return raw[0]
    return raw[1] if raw[0] == 0x0F and raw[1] >> 4 == 0x8 else 0
