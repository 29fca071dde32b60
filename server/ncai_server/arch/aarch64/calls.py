"""The calling sequence of AAPCS64. On Linux, variadic arguments go like any others."""

from collections.abc import Iterable, Mapping, Sequence

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.abi import V0, homogeneous
from ncai_server.arch.aarch64.registers import AARCH64
from ncai_server.arch.calls import Argument, Entry, Saved
from ncai_server.arch.machine import Context, Extended, Flow, Instruction

_REGISTERS = 8
_RESULT_ADDRESS = 8
_LARGEST_BY_VALUE = 16


class Arm64Calls:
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
        values = {encoding.LR: _word(return_address)}
        if result_address is not None:
            values[_RESULT_ADDRESS] = _word(result_address)
        integers = vectors = 0
        stack, copies = bytearray(), bytearray()
        for data, leaves, alignment in arguments:
            members = homogeneous(len(data), leaves)
            if not members and len(data) > _LARGEST_BY_VALUE:
                # The caller makes a copy, and passes its address.
                address = (top - len(copies) - len(data)) & -max(alignment, 16)
                copies[:0] = data.ljust(top - len(copies) - address, b"\0")
                data, alignment = _word(address), 8
            if members:
                count, each = members
                first, vectors = V0 + vectors, vectors + count
                fits = vectors <= _REGISTERS
            else:
                count, each = (len(data) + 7) // 8, 8
                first = integers + (integers % 2 if alignment >= 16 else 0)
                integers = first + count
                fits = integers <= _REGISTERS
            if fits:
                values |= {first + n: data[n * each : (n + 1) * each] for n in range(count)}
            else:
                stack += bytes(-len(stack) % (16 if alignment >= 16 else 8)) + data
        context.jump(function)
        self.leave(context, extended, values)
        sp = (top - len(copies) - len(stack)) & -16
        context.set("sp", sp)
        return Entry(sp, bytes(stack.ljust(top - len(copies) - sp, b"\0") + copies))

    def leave(self, context: Context, extended: Extended, values: Mapping[int, bytes]) -> None:
        for number, data in values.items():
            register = AARCH64.by_dwarf[number]
            data = data[: register.size].ljust(register.size, b"\0")
            if context.holds(register):
                context.set(register.name, int.from_bytes(data, "little"))
            else:
                extended.set(register.name, data)

    def result_address(self, code: Iterable[Instruction], pc: int, optimised: bool) -> Saved | None:
        """It arrives in x8. Unoptimised code then keeps it in a callee-saved register for good."""
        for instruction in code:
            if instruction.address == pc:
                return Saved(_RESULT_ADDRESS)
            mnemonic, _, operands = instruction.text.partition(" ")
            first, _, rest = operands.partition(", ")
            if optimised or instruction.flow is not Flow.PLAIN:
                break
            if mnemonic == "mov" and rest == "x8" and first in (f"x{n}" for n in range(19, 29)):
                return Saved(int(first[1:]))
            if not mnemonic.startswith("st") and first in ("x8", "w8"):
                break
        return None


def _word(value: int) -> bytes:
    return value.to_bytes(8, "little")
