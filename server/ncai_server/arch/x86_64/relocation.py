"""Rewrites one instruction to run at another address."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import capstone

from ncai_server.arch.machine import Flow, Instruction, Relocated

ROOM = 32
"""For the longest instruction and a jump to anywhere."""

# A call would push the copy's address, and a system call would keep a thread in it for long.
_MOVABLE = (Flow.PLAIN, Flow.RETURN, Flow.JUMP, Flow.REPEATS, Flow.SAVES_FLAGS)
# These trap, start a transaction with a relative fallback, or record their own address (x87).
_TIED_TO_THEIR_PLACE = ("int", "ud", "hlt", "xbegin", "f")


Jump = Callable[[int, int], bytes]
"""Gives the code that leads from one address to another."""


def relocate(instruction: Instruction, address: int, jump: Jump | None = None) -> Relocated | None:
    jump = jump or _jump
    if not instruction.valid or instruction.flow not in _MOVABLE:
        return None
    if instruction.text.startswith(_TIED_TO_THEIR_PLACE):
        return None
    if instruction.target is not None:
        return _branch(instruction, instruction.target, address, jump)
    code = _with_same_operand(instruction, address)
    if code is None:
        return None
    after = address + len(code)
    return Relocated(code + jump(after, instruction.end), {after: instruction.end})


def displacement_offset(instruction: Instruction) -> int:
    """Where in it the displacement from rip is, or 0 if capstone does not know."""
    # capstone's `disp_size` is sometimes wrong here; the displacement always has four bytes.
    at: int = next(_detailed().disasm(instruction.raw, instruction.address)).disp_offset
    return at if at and instruction.raw[at - 1] & 0xC7 == 0x05 else 0


def _branch(instruction: Instruction, target: int, address: int, jump: Jump) -> Relocated | None:
    raw = instruction.raw
    if raw[0] in (0xE9, 0xEB):
        return Relocated(jump(address, target), {})
    if raw[0] >> 4 == 0x7:
        condition = raw[0] & 15
    elif raw[0] == 0x0F and raw[1] >> 4 == 0x8:
        condition = raw[1] & 15
    else:
        return None
    not_taken = jump(address + 2, instruction.end)
    taken = address + 2 + len(not_taken)
    code = bytes([0x70 | condition, len(not_taken)]) + not_taken + jump(taken, target)
    return Relocated(code, {address + 2: instruction.end, taken: target})


def _with_same_operand(instruction: Instruction, address: int) -> bytes | None:
    if "eip" in instruction.text:
        return None
    if "[rip" not in instruction.text:
        return instruction.raw
    at = displacement_offset(instruction)
    displacement = struct.unpack_from("<i", instruction.raw, at)[0] + instruction.address - address
    if not at or not _fits(displacement):
        return None
    return instruction.raw[:at] + struct.pack("<i", displacement) + instruction.raw[at + 4 :]


def _jump(source: int, target: int) -> bytes:
    if _fits(distance := target - source - 5):
        return struct.pack("<Bi", 0xE9, distance)
    return b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)


def _fits(displacement: int) -> bool:
    return -(1 << 31) <= displacement < 1 << 31


@cache
def _detailed() -> Any:
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    return decoder
