"""Decoding. capstone gives the text, and nothing else."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import capstone

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import SIZE
from ncai_server.arch.machine import Flow, Instruction

_X16, _X17 = 16, 17
_BTI_C = 0xD503_245F
_LOADS_X17 = 0xF940_0000 | _X16 << 5 | _X17


@cache
def _decoder() -> Any:
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def disassemble(code: bytes, address: int, syntax: str) -> Iterator[Instruction]:
    """There is one syntax."""
    done = 0
    while done < len(code):
        at = address + done
        raw = code[done : done + SIZE - at % SIZE]
        done += len(raw)
        if len(raw) < SIZE:
            yield Instruction(at, raw, "(bad)", Flow.PLAIN, valid=False)
            continue
        word = int.from_bytes(raw, "little")
        decoded = next(_decoder().disasm_lite(raw, at), None)
        text = f"{decoded[2]} {decoded[3]}".rstrip() if decoded else f".inst {word:#010x}"
        flow, target = encoding.flow_of(word), encoding.target_of(word, at)
        yield Instruction(at, raw, text, flow, target, decoded is not None)


def stub_slot(entry: bytes, address: int) -> int | None:
    # adrp x16, page; ldr x17, [x16, offset], perhaps after a `bti`.
    words = encoding.unpack(entry)
    if words[:1] == (_BTI_C,):
        words, address = words[1:], address + SIZE
    if len(words) < 2 or words[0] & 0x9F00_001F != 0x9000_0000 | _X16:
        return None
    if words[1] & 0xFFC0_03FF != _LOADS_X17:
        return None
    return encoding.adr_value(words[0], address) + 8 * (words[1] >> 10 & 0xFFF)
