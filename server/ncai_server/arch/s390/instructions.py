"""Decoding of z/Architecture code, for listings and for the simulator."""

import re
from collections.abc import Iterator

import capstone

from ncai_server.arch import reading
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.reading import number
from ncai_server.arch.s390.registers import S390X
from ncai_server.arch.simulation import Add, Effect, Load, Lose, Step, Store

LONGEST = 6

_CPU = (capstone.CS_ARCH_SYSZ, capstone.CS_MODE_BIG_ENDIAN)
_NUMBERS = {f"%{each.name}": each.dwarf for each in S390X.registers if each.dwarf is not None}
_IF = "(?:n?(?:[ehlo]|[hl]e|lh))?"
_RELATIVE = re.compile(rf"jg?{_IF}|brc[lt]?[gh]?|brx\w+|cl?g?[ri]j{_IF}")
_BY_REGISTER = re.compile(rf"b{_IF}r?|bcr?")
_WRITES_NOTHING = re.compile(r"st\w*|c(?!s|ds|[defx][fg]|l?[fg][dex]|onv|ksm|ps)\w*|tm\w*")


def disassemble(code: bytes, address: int, syntax: str) -> Iterator[Instruction]:
    return reading.listing(*_CPU, code, address, _flow, _size_of)


def stub_slot(entry: bytes, address: int) -> int | None:
    """larl r1, slot; lg r1, 0(r1); br r1"""
    if entry[:2] != b"\xc0\x10" or entry[6:14] != b"\xe3\x10\x10\0\0\x04\x07\xf1":
        return None
    return address + 2 * int.from_bytes(entry[2:6], "big", signed=True)


def _size_of(code: bytes) -> int:
    return (2, 4, 4, 6)[code[0] >> 6]


def _flow(mnemonic: str, operands: str) -> tuple[Flow, int | None]:
    last = operands.rpartition(" ")[2]
    if mnemonic in ("brasl", "bras", "basr", "bas") and last != "%r0":
        return Flow.CALL, number(last) if mnemonic.startswith("br") else None
    if _RELATIVE.fullmatch(mnemonic):
        return Flow.JUMP, number(last)
    # A branch to r0, or on no condition, is a way to do nothing.
    if _BY_REGISTER.fullmatch(mnemonic) and last != "%r0" and not operands.startswith("0, "):
        return Flow.RETURN if last == "%r14" else Flow.JUMP, None
    return Flow.SYSCALL if mnemonic == "svc" else Flow.PLAIN, None


def step(read: Read, pc: int) -> Step | None:
    code = read(pc, LONGEST)
    if not any(code[:2]):
        return None
    decoded = reading.decode_one(*_CPU, code, pc)
    if decoded is None:
        return Step(_size_of(code))
    size, mnemonic, operands = decoded
    flow, target = _flow(mnemonic, operands)
    if flow is Flow.PLAIN or mnemonic.startswith(("brct", "brx")):
        return Step(size, _effects(mnemonic, operands), flow, target, flow is Flow.JUMP)
    return Step(size, (), flow, target, mnemonic not in ("j", "jg", "b", "br", "svc"))


def _effects(mnemonic: str, operands: str) -> list[Effect]:
    first, *rest = re.split(r", ?|\(", operands.rstrip(")"))
    if (to := _NUMBERS.get(first)) is None:
        return []
    match mnemonic, *rest:
        case "lgr" | "ldgr" | "lgdr" | "ldr", source:
            return [Add(to, _NUMBERS[source], 0)]
        case "aghi" | "agfi", amount:
            return [Add(to, to, int(amount, 0))]
        case ("la" | "lay", amount, source) | ("aghik", source, amount):
            return [Add(to, _NUMBERS[source], int(amount, 0))]
        case "lg" | "ld" | "ldy", offset, base:
            return [Load(to, _NUMBERS[base], int(offset, 0))]
        case "stg" | "std" | "stdy", offset, base:
            return [Store(to, _NUMBERS[base], int(offset, 0))]
        case "stmg" | "lmg", last, offset, base:
            at, start = _NUMBERS[base], int(offset, 0)
            slots = [(n, start + 8 * (n - to)) for n in range(to, _NUMBERS[last] + 1)]
            if mnemonic == "stmg":
                return [Store(n, at, where) for n, where in slots]
            # A function saves the stack pointer in its caller's frame, each register at 8 times
            # its number. So where it is loaded from says what it is.
            loads: list[Effect] = [
                Add(n, at, where - 8 * n) if n == _NUMBERS["%r15"] else Load(n, at, where)
                for n, where in sorted(slots, key=lambda slot: slot[0] == at)
            ]
            return loads
    return [] if _WRITES_NOTHING.fullmatch(mnemonic) else [Lose(to)]
