"""The System V calling sequence for i386, known as cdecl."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ncai_server.arch.calls import Argument, Entry, Saved
from ncai_server.arch.i386.abi import ST0
from ncai_server.arch.i386.registers import I386
from ncai_server.arch.machine import Context, Extended, Flow, Instruction
from ncai_server.arch.x86_64.calls import settle

_ESP, _EBP = 4, 5
_RETURN = re.compile(r"(?:\w+ )?ret(?: (\w+))?")


class I386Calls:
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
        stack = bytearray(b"" if result_address is None else result_address.to_bytes(4, "little"))
        for argument in arguments:
            alignment = 16 if any(leaf.size == 128 for leaf in argument.leaves) else 4
            stack += bytes(-len(stack) % alignment) + argument.data
        self.leave(context, extended, {})
        sp = ((top - len(stack)) & -16) - 4
        context.jump(function)
        context.stop_stepping()
        context.set("esp", sp)
        return Entry(sp, return_address.to_bytes(4, "little") + stack)

    def leave(self, context: Context, extended: Extended, values: Mapping[int, bytes]) -> None:
        settle(I386, context, extended, values, x87_depth=int(ST0 in values))

    def result_address(self, code: Iterable[Instruction], pc: int, optimised: bool) -> Saved | None:
        """It is the first argument. Unoptimised code leaves it there, above its frame pointer."""
        for index, instruction in enumerate(code):
            if instruction.address == pc:
                return Saved(_ESP, 4) if index == 0 else None
            if optimised or instruction.flow is not Flow.PLAIN:
                break
            if instruction.text == "mov ebp, esp":
                return Saved(_EBP, 8)
            if instruction.text not in ("endbr32", "push ebp"):
                break
        return None


def popped(code: Iterable[Instruction], result_in_memory: bool) -> int:
    """A function pops its result's address, and under `stdcall` all of its arguments too."""
    for instruction in code:
        if instruction.flow is Flow.RETURN and (match := _RETURN.fullmatch(instruction.text)):
            return int(match[1] or "0", 0)
    return 4 * result_in_memory
