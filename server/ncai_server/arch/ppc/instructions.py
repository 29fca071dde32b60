"""Decoding of little-endian 64-bit PowerPC code, for listings and for the simulator."""

import re
from collections.abc import Iterator

import capstone

from ncai_server.arch import reading
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.ppc.registers import PPC64LE
from ncai_server.arch.reading import number
from ncai_server.arch.simulation import Add, Effect, Load, Lose, Step, Store, Sum

_CPU = (capstone.CS_ARCH_PPC, capstone.CS_MODE_64)
_NUMBERS = {each.name: each.dwarf for each in PPC64LE.registers if each.dwarf is not None}
_LR = _NUMBERS["lr"]
_BRANCH = re.compile(r"b(c|dn?z[tf]?|[tf]|[lg][te]|eq|n[eslgu]|so|un)?(lr|ctr)?(l)?a?[+-]?")
_WRITE_NOTHING = ("st", "cmp", "mt", "tw", "td", "dcb", "icb", "fcmp")


def disassemble(code: bytes, address: int, syntax: str) -> Iterator[Instruction]:
    return reading.listing(*_CPU, code, address, _flow, lambda bad: 4)


def _flow(mnemonic: str, operands: str) -> tuple[Flow, int | None]:
    branch = _BRANCH.fullmatch(mnemonic)
    if branch is None:
        return Flow.SYSCALL if mnemonic in ("sc", "scv") else Flow.PLAIN, None
    _, through, links = branch.groups()
    target = None if through else number(operands.rpartition(" ")[2])
    return Flow.CALL if links else Flow.RETURN if through == "lr" else Flow.JUMP, target


def step(read: Read, pc: int) -> Step | None:
    code = read(pc, 4)
    if len(code) < 4 or not any(code):
        # A function's traceback table starts with a zero word.
        return None
    decoded = reading.decode_one(*_CPU, code, pc)
    if decoded is None:
        # capstone lacks many newer instructions, none of which moves the stack.
        return Step(4)
    _, mnemonic, operands = decoded
    flow, target = _flow(mnemonic, operands)
    if flow is Flow.PLAIN:
        return None if mnemonic == "trap" else Step(4, _effects(mnemonic, operands))
    return Step(4, (), flow, target, mnemonic not in ("b", "blr", "bctr", "sc"))


def _effects(mnemonic: str, operands: str) -> list[Effect]:
    first, *rest = re.split(r", |\(", operands.rstrip(")"))
    if (to := _NUMBERS.get(first)) is None:
        return []
    match mnemonic, *rest:
        case ("mflr",):
            return [Add(to, _LR, 0)]
        case ("mtlr",):
            return [Add(_LR, to, 0)]
        case "mr", source:
            return [Add(to, _NUMBERS[source], 0)]
        case "li" | "lis", value:
            return [Add(to, None, int(value, 0) << 16 * (mnemonic == "lis"))]
        case "addi" | "addis", source, amount:
            return [Add(to, _NUMBERS.get(source), int(amount, 0) << 16 * (mnemonic == "addis"))]
        case "ori", "r0", amount if first == "r0":
            # After `lis`, it completes the size of a large frame.
            return [Add(to, to, int(amount, 0))]
        case "ld" | "lfd", offset, base if base in _NUMBERS:
            return [Load(to, _NUMBERS[base], int(offset, 0))]
        case "std" | "stfd", offset, base if base in _NUMBERS:
            return [Store(to, _NUMBERS[base], int(offset, 0))]
        case "stdu", offset, base if base in _NUMBERS:
            at = _NUMBERS[base]
            return [Store(to, at, int(offset, 0)), Add(at, at, int(offset, 0))]
        case "stdux", base, other if base in _NUMBERS:
            return [Sum(_NUMBERS[base], _NUMBERS[base], _NUMBERS[other])]
    return [] if mnemonic.startswith(_WRITE_NOTHING) else [Lose(to)]
