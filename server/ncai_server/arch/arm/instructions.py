"""Decoding of Arm and Thumb code, for listings and for the simulator."""

import re
from collections.abc import Iterator

import capstone

from ncai_server.arch import reading
from ncai_server.arch.arm.registers import INTEGER
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.reading import number
from ncai_server.arch.simulation import Add, Effect, Load, Lose, Step, Store

SP, LR, PC = 13, 14, 15
_D0, _ALWAYS = 256, 0xE
_NUMBERS = {name: n for n, name in enumerate(INTEGER)} | {"sb": 9, "sl": 10, "fp": 11, "ip": 12}
_NUMBERS |= {f"d{n}": _D0 + n for n in range(32)}
_MODES = {"arm": capstone.CS_MODE_ARM, "thumb": capstone.CS_MODE_THUMB}
_IF = "(?:eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_JUMP, _CALL = re.compile(rf"bx?{_IF}|cbn?z|tb[bh]"), re.compile(rf"blx?{_IF}")
_WRITE_NOTHING = ("cmp", "cmn", "tst", "teq", "st", "vst", "pld", "vcmp")
_ACCESS = re.compile(r"(.*), \[(\w+)(?:, #(-?\w+))?\](!|, #-?\w+)?")
_SAMPLE = 4 * 48


def is_thumb(read: Read, address: int) -> bool:
    """A judgement from the code alone, by the highest byte of each word.

    In Arm code nearly all are e0 or more, for the condition `always`, and most are e0 to e5. In
    Thumb few are the first, except in floating-point code, and hardly any the second.
    """
    if address % 4:
        return True
    start = max(address - _SAMPLE, 0)
    # One side may be another function's, or a pool of constants.
    for side in (read(address, _SAMPLE)[3::4], read(start, address - start)[::-4]):
        if sum(0xE0 <= byte <= 0xE5 for byte in side[:12]) >= 5:
            return False
        if sum(byte >= 0xE0 for byte in side) >= 38:
            return False
    return True


def instruction_set(read: Read, address: int, thumb: bool | None) -> str:
    return "thumb" if (is_thumb(read, address) if thumb is None else thumb) else "arm"


def disassemble(code: bytes, address: int, syntax: str) -> Iterator[Instruction]:
    """The syntax is `arm` or `thumb`."""
    if syntax not in _MODES:
        syntax = instruction_set(
            lambda at, size: code[max(at - address, 0) :][:size], address, None
        )

    def size_of(bad: bytes) -> int:
        return 2 if syntax == "thumb" and bad[1:2] < b"\xe8" else 4

    return reading.listing(capstone.CS_ARCH_ARM, _MODES[syntax], code, address, _flow, size_of)


def stub_slot(entry: bytes, address: int) -> int | None:
    """add ip, pc, #n; add ip, ip, #n, once or twice; ldr pc, [ip, #n]!"""
    slot = address + 8
    for at in range(0, len(entry) - 3, 4):
        word = int.from_bytes(entry[at : at + 4], "little")
        if at == len(entry) - 4 and word >> 12 == 0xE5BCF:
            return (slot + (word & 0xFFF)) & 0xFFFFFFFF
        if word >> 12 != (0xE28CC if at else 0xE28FC):
            break
        slot += (word & 0xFF) * 0x100000001 >> 2 * (word >> 8 & 15) & 0xFFFFFFFF
    return None


def _flow(mnemonic: str, operands: str) -> tuple[Flow, int | None]:
    name, last = mnemonic.partition(".")[0], operands.rpartition(" ")[2]
    if _JUMP.fullmatch(name):
        return (Flow.RETURN, None) if operands == "lr" else (Flow.JUMP, number(last))
    if _CALL.fullmatch(name):
        return Flow.CALL, number(last)
    if operands.endswith("pc}") and name.startswith(("pop", "ldm")):
        return Flow.RETURN, None
    if operands.startswith("pc, ") and not name.startswith(_WRITE_NOTHING):
        return Flow.RETURN if operands.startswith(("pc, [sp", "pc, lr")) else Flow.JUMP, None
    return Flow.SYSCALL if name.startswith("svc") else Flow.PLAIN, None


def arm_step(read: Read, pc: int) -> Step | None:
    code = read(pc, 4)
    conditional = len(code) == 4 and code[3] >> 4 < _ALWAYS
    if conditional:
        code = code[:3] + bytes([_ALWAYS << 4 | code[3] & 15])
    return _step("arm", code, pc, conditional)


def thumb_step(read: Read, pc: int) -> Step | None:
    code = read(pc, 4)
    if code[1:2] == b"\xbf" and (mask := code[0] & 15):
        # `it`, whose lowest set bit ends its list of conditions.
        return Step(2, guards=5 - (mask & -mask).bit_length())
    return _step("thumb", code, pc, False)


def _step(mode: str, code: bytes, pc: int, conditional: bool) -> Step | None:
    decoded = reading.decode_one(capstone.CS_ARCH_ARM, _MODES[mode], code, pc)
    if decoded is None or decoded[1].startswith(("udf", "trap", "tbb", "tbh")):
        return None
    size, mnemonic, operands = decoded
    name, (flow, target) = mnemonic.partition(".")[0], _flow(mnemonic, operands)
    if _JUMP.fullmatch(name) or flow is Flow.CALL:
        return Step(size, (), flow, target, conditional or name not in ("b", "bx", "bl", "blx"))
    effects = list(_effects(name, operands))
    if flow is Flow.RETURN:
        effects.append(Add(LR, PC, 0))
    return Step(size, effects, flow, None, conditional)


def _effects(name: str, operands: str) -> Iterator[Effect]:
    parts = operands.split(", ")
    to = _NUMBERS.get(parts[0])
    if name in ("push", "pop", "vpush", "vpop"):
        yield from _multiple("stmdb" if name.endswith("push") else "ldm", f"sp!, {operands}")
    elif name.startswith(("ldm", "stm")):
        yield from _multiple(name, operands)
    elif name in ("ldr", "ldrd", "str", "strd") and (access := _ACCESS.fullmatch(operands)):
        yield from _single(name, *access.groups())
    elif to is None or name.startswith(_WRITE_NOTHING):
        return
    elif name in ("mov", "movs") and len(parts) == 2 and parts[1] in _NUMBERS:
        yield Add(to, _NUMBERS[parts[1]], 0)
    elif re.fullmatch("(add|sub)[sw]?", name) and (
        (amount := number(parts[-1])) is not None and parts[-2] in _NUMBERS
    ):
        yield Add(to, _NUMBERS[parts[-2]], amount if name.startswith("add") else -amount)
    else:
        yield Lose(to)
        if name.startswith(("ldrd", "umull", "smull", "umlal", "smlal")) and parts[1] in _NUMBERS:
            yield Lose(_NUMBERS[parts[1]])


def _single(
    name: str, moved: str, base: str, before: str | None, after: str | None
) -> list[Effect]:
    offset, at = int(before or "0", 0), _NUMBERS[base]
    registers = [_NUMBERS[each] for each in moved.split(", ")]
    slots = [(each, offset + 4 * n) for n, each in enumerate(registers)]
    moves = _moves(name.startswith("ld"), at, slots)
    if after:
        moves.append(Add(at, at, offset if after == "!" else int(after[3:], 0)))
    return moves


def _multiple(name: str, operands: str) -> list[Effect]:
    base, _, listed = operands.partition(", ")
    at = _NUMBERS[base.rstrip("!")]
    names = re.findall(r"\w+", listed)
    size = 8 if listed.startswith("{d") else 4
    total = size * len(names)
    first = {"db": -total, "da": size - total, "ib": size}.get(name[3:], 0)
    slots = [(_NUMBERS[each], first + size * n) for n, each in enumerate(names) if each in _NUMBERS]
    moves = _moves(name.startswith("ld"), at, slots)
    if base.endswith("!"):
        moves.append(Add(at, at, -total if name[3:4] == "d" else total))
    return moves


def _moves(loads: bool, base: int, slots: list[tuple[int, int]]) -> list[Effect]:
    if not loads:
        return [Store(register, base, offset) for register, offset in slots]
    # The base may be among them, and is needed until the end.
    return [Load(to, base, at) for to, at in sorted(slots, key=lambda slot: slot[0] == base)]
