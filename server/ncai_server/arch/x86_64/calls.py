"""The System V calling sequence for x86-64."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ncai_server.arch.abi import Chunk
from ncai_server.arch.calls import Argument, Entry, Saved
from ncai_server.arch.machine import Context, Extended, Flow, Instruction
from ncai_server.arch.registers import Arch
from ncai_server.arch.x86_64.abi import ABI
from ncai_server.arch.x86_64.registers import X86_64

_DWARF = {r.name: r.dwarf for r in X86_64.registers if r.dwarf is not None}
_INTEGERS = [_DWARF[name] for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9")]
_VECTORS = [_DWARF[f"xmm{n}"] for n in range(8)]
_X87 = (_DWARF["st0"], _DWARF["st1"])
_DIRECTION_FLAG = 1 << 10
_X87_TOP_SHIFT = 11

_SPILL = re.compile(r"mov qword ptr \[(rbp|rsp)(?: ([-+]) (\w+))?\], (rdi|rax)")
_WRITES_RDI = re.compile(r"\w+ ([re]di|dil?),")


class X86Calls:
    def enter(
        self,
        context: Context,
        extended: Extended,
        function: int,
        return_address: int,
        arguments: Sequence[Argument],
        result_address: int | None,
        top: int,
    ) -> Entry:
        integers, vectors = list(_INTEGERS), list(_VECTORS)
        values: dict[int, bytes] = {}
        if result_address is not None:
            values[integers.pop(0)] = result_address.to_bytes(8, "little")
        stack, alignment = bytearray(), 16
        for argument in arguments:
            if not _assign(argument, integers, vectors, values):
                stack += bytes(-len(stack) % max(argument.alignment, 8)) + argument.data
                alignment = max(alignment, argument.alignment)
        # A variadic function is told how many vector registers to save.
        values[_DWARF["rax"]] = bytes([len(_VECTORS) - len(vectors)])
        self.leave(context, extended, values)
        sp = ((top - len(stack)) & -alignment) - 8
        context.jump(function)
        context.stop_stepping()
        context.set("rsp", sp)
        return Entry(sp, return_address.to_bytes(8, "little") + stack)

    def leave(self, context: Context, extended: Extended, values: Mapping[int, bytes]) -> None:
        settle(X86_64, context, extended, values, sum(number in values for number in _X87))

    def result_address(self, code: Iterable[Instruction], pc: int, optimised: bool) -> Saved | None:
        """It arrives in rdi. Unoptimised code then keeps it in one slot of its frame for good."""
        holders = {"rdi"}
        for instruction in code:
            if instruction.address == pc:
                return Saved(_DWARF["rdi"])
            text = instruction.text
            if optimised or instruction.flow is not Flow.PLAIN or _WRITES_RDI.match(text):
                break
            if (spill := _SPILL.fullmatch(text)) and spill[4] in holders:
                offset = int(f"{spill[2] or ''}{spill[3] or 0}", 0)
                return Saved(_DWARF["rbp"], offset) if spill[1] == "rbp" else None
            if text == "mov rax, rdi":
                holders.add("rax")
            elif re.match(r"\w+ [re]?a[xl],", text):
                holders.discard("rax")
        return None


def settle(
    arch: Arch, context: Context, extended: Extended, values: Mapping[int, bytes], x87_depth: int
) -> None:
    """Sets those registers, and the others as they are between functions."""
    for number, data in values.items():
        register = arch.by_dwarf[number]
        data = data[: register.size].ljust(register.size, b"\0")
        if context.holds(register):
            context.set(register.name, int.from_bytes(data, "little"))
        else:
            extended.set(register.name, data)
    # Between functions the direction flag is clear, and the x87 stack holds only a result.
    context.set("eflags", context.get("eflags") & ~_DIRECTION_FLAG)
    if x87_depth or extended.get("ftw") != b"\0":
        extended.set("fsw", (-x87_depth % 8 << _X87_TOP_SHIFT).to_bytes(2, "little"))
        extended.set("ftw", bytes([0xFF00 >> x87_depth & 0xFF]))


def _assign(
    argument: Argument, integers: list[int], vectors: list[int], values: dict[int, bytes]
) -> bool:
    """Takes registers for all of it, or none. It is classed as a result would be, but for x87."""
    chunks: Sequence[Chunk] | None = ABI.returned(len(argument.data), argument.leaves, False)
    if chunks is None or any(chunk.register in _X87 for chunk in chunks):
        return False
    whole = sum(chunk.register in ABI.integer_results for chunk in chunks)
    real = sum(chunk.register in ABI.float_results for chunk in chunks)
    if whole > len(integers) or real > len(vectors):
        return False
    data = argument.data
    for register, size in chunks:
        if register is not None:
            values[(integers if register in ABI.integer_results else vectors).pop(0)] = data[:size]
        data = data[size:]
    return True
