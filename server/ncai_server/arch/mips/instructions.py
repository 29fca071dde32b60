"""Decoding of little-endian MIPS32 code, for listings and for the simulator."""

import re
from collections.abc import Iterator

import capstone

from ncai_server.arch import reading
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.mips.registers import MIPSEL
from ncai_server.arch.reading import number
from ncai_server.arch.simulation import Add, Effect, Load, Lose, Step, Store, Sum

_CPU = (capstone.CS_ARCH_MIPS, capstone.CS_MODE_MIPS32)
_NUMBERS = {f"${each.name}": each.number for each in MIPSEL.registers[:32]} | {"$fp": 30}
_CALL = re.compile(r"jal[rx]?(\.hb)?|bal|b(ge|lt)zall?")
_JUMP = re.compile(r"jr?(\.hb)?|b|b(eq|ne|[lg][et]z|eqz|nez|c1[tf])l?")
_WRITES_NOTHING = re.compile(r"s[bhw][lr]?|mt\w+|ctc1|multu?|divu?|m(add|sub)u?|t[a-z]+")
_STACK = (_NUMBERS["$sp"], _NUMBERS["$fp"])


def disassemble(code: bytes, address: int, syntax: str) -> Iterator[Instruction]:
    return reading.listing(*_CPU, code, address, _flow, lambda bad: 4)


def stub_slot(entry: bytes, address: int) -> int | None:
    """lui t7, high; lw t9, low(t7). Only programs at fixed addresses have such stubs."""
    if entry[2:4] != b"\x0f\x3c" or entry[6:8] != b"\xf9\x8d":
        return None
    high, low = entry[:2], entry[4:6]
    return (int.from_bytes(high, "little") << 16) + int.from_bytes(low, "little", signed=True)


def _flow(mnemonic: str, operands: str) -> tuple[Flow, int | None]:
    target = number(operands.rpartition(" ")[2])
    if _CALL.fullmatch(mnemonic):
        return Flow.CALL, target
    if _JUMP.fullmatch(mnemonic):
        return Flow.RETURN if operands == "$ra" else Flow.JUMP, target
    return Flow.SYSCALL if mnemonic == "syscall" else Flow.PLAIN, None


def step(read: Read, pc: int) -> Step | None:
    code = read(pc, 8)
    decoded = reading.decode_one(*_CPU, code[:4], pc)
    if decoded is None or decoded[1] == "break":
        return None
    _, mnemonic, operands = decoded
    flow, target = _flow(mnemonic, operands)
    if flow is Flow.PLAIN or flow is Flow.SYSCALL:
        return Step(4, _effects(mnemonic, operands), flow)
    slot = reading.decode_one(*_CPU, code[4:], pc + 4)
    if slot is None or (mnemonic == "jr" and operands not in ("$ra", "$t9")):
        # A call from position-independent code always goes through t9, so this is a switch.
        return None
    return Step(8, _effects(*slot[1:]), flow, target, mnemonic[0] == "b" and mnemonic != "b")


def _effects(mnemonic: str, operands: str) -> list[Effect]:
    first, *rest = re.split(r", |\(", operands.rstrip(")"))
    if not (to := _NUMBERS.get(first)) and mnemonic != "sw":
        return []
    to = to or 0
    match mnemonic, *rest:
        case "lw", offset, base:
            return [Load(to, _NUMBERS[base], number(offset) or 0)]
        case "sw", offset, base:
            return [Store(to, _NUMBERS[base], number(offset) or 0)]
        case "move", source:
            return [Add(to, _NUMBERS[source] or None, 0)]
        case ("addiu", source, amount) | ("ori", "$zero" as source, amount):
            return [Add(to, _NUMBERS[source] or None, int(amount, 0))]
        case "ori", source, amount if source == first and to not in _STACK:
            # After `lui`, it completes the size of a large frame.
            return [Add(to, to, int(amount, 0))]
        case "lui", high:
            return [Add(to, None, ((int(high, 0) ^ 0x8000) - 0x8000) << 16)]
        case "addu" | "subu", source, other:
            return [Sum(to, _NUMBERS[source], _NUMBERS[other], 1 if mnemonic == "addu" else -1)]
    return [] if _WRITES_NOTHING.fullmatch(mnemonic) else [Lose(to)]
