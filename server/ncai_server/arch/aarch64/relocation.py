"""Rewrites one instruction to run at another address.

What stands for it is always one instruction, so that a step of the copy is a step of the original.
The kernel keeps the instruction cache coherent when a tracer writes to executable memory.
"""

import struct

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import SIZE, pack
from ncai_server.arch.machine import Flow, Instruction, Relocated

ROOM = 16

_B, _LOAD_LITERAL = 0x1400_0000, 0x5800_0000
_LITERAL_FIELD = (5, 19)


def relocate(instruction: Instruction, address: int) -> Relocated | None:
    # A call would link to the copy, and a system call would keep a thread in it for long.
    if not instruction.valid or instruction.flow in (Flow.CALL, Flow.SYSCALL):
        return None
    (word,) = encoding.unpack(instruction.raw)
    back = _aimed(_B, (0, 26), address + SIZE, instruction.end)
    if back is None or encoding.is_dead_end(word):
        return None
    originals = {address + SIZE: instruction.end}
    if (field := encoding.branch_field(word)) and instruction.target is not None:
        if not encoding.is_conditional(word):
            jump = _aimed(word, field, address, instruction.target)
            return None if jump is None else Relocated(pack(jump), {})
        taken = address + 2 * SIZE
        test = _aimed(word, field, address, taken)
        jump = _aimed(_B, (0, 26), taken, instruction.target)
        if test is None or jump is None:
            return None
        return Relocated(pack(test, back, jump), originals | {taken: instruction.target})
    if encoding.is_adr(word):
        value = struct.pack("<Q", encoding.adr_value(word, instruction.address))
        return Relocated(pack(_LOAD_LITERAL | 2 << 5 | word & 31, back) + value, originals)
    if encoding.is_literal_load(word):
        source = instruction.address + SIZE * encoding.signed(word, *_LITERAL_FIELD)
        load = _aimed(word, _LITERAL_FIELD, address, source)
        return None if load is None else Relocated(pack(load, back), originals)
    return Relocated(pack(word, back), originals)


def _aimed(word: int, field: tuple[int, int], address: int, target: int) -> int | None:
    """None if that is out of its reach."""
    shift, width = field
    distance, mask = (target - address) // SIZE, (1 << width) - 1
    if not -(1 << width - 1) <= distance < 1 << width - 1:
        return None
    return word & ~(mask << shift) | (distance & mask) << shift
