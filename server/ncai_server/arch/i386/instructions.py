"""What decoding and relocation do differently in 32-bit code."""

import struct
from collections.abc import Iterator

from ncai_server.arch.machine import Flow, Instruction, Relocated
from ncai_server.arch.x86_64 import instructions, relocation

_ENDBR32 = b"\xf3\x0f\x1e\xfb"
_MASK = (1 << 32) - 1


def disassemble(code: bytes, address: int, syntax: str) -> Iterator[Instruction]:
    return instructions.disassemble(code, address, syntax, bits=32)


def relocate(instruction: Instruction, address: int) -> Relocated | None:
    if instruction.flow is Flow.PLAIN and instruction.text.startswith("call"):
        # A call of the next instruction only pushes that one's address.
        push = struct.pack("<BI", 0x68, instruction.end)
        after = address + len(push)
        return Relocated(push + _jump(after, instruction.end), {after: instruction.end})
    return relocation.relocate(instruction, address, _jump)


def _jump(source: int, target: int) -> bytes:
    """Addresses wrap around, so it reaches anywhere."""
    return struct.pack("<BI", 0xE9, target - source - 5 & _MASK)


def stub_slot(entry: bytes, address: int) -> int | None:
    """jmp [address], in a program that is not position-independent."""
    return _operand(entry, b"\xff\x25", signed=False)


def stub_offset(entry: bytes) -> int | None:
    """jmp [ebx + offset], where the caller has put the global offset table's address."""
    return _operand(entry, b"\xff\xa3", signed=True)


def _operand(entry: bytes, opcode: bytes, signed: bool) -> int | None:
    jump = entry.removeprefix(_ENDBR32)
    return int.from_bytes(jump[2:6], "little", signed=signed) if jump.startswith(opcode) else None
