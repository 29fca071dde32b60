"""What a caller's debug information says of the arguments that it passed."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.symbols.dwarf.operations import Op, Ops
from ncai_server.target.module import Module

_SITES = (dw.TAG_CALL_SITE, dw.TAG_GNU_CALL_SITE)
_BLOCKS = (dw.TAG_LEXICAL_BLOCK, dw.TAG_INLINED_SUBROUTINE, dw.TAG_TRY_BLOCK, dw.TAG_CATCH_BLOCK)
_MOST_TAIL_CALLERS = 64


class Passed(NamedTuple):
    register: int | None
    parameter: Die | None
    """For an argument that the compiler removed from the call, what it would have been for."""
    value: Ops
    pointee: Ops


class CallSite(NamedTuple):
    die: Die

    @property
    def origin(self) -> Die | None:
        die = self.die
        return die.reference(dw.AT_CALL_ORIGIN) or die.reference(dw.AT_ABSTRACT_ORIGIN)

    @property
    def target(self) -> Ops:
        """For an indirect call, how to compute where it went."""
        return _expression(self.die, dw.AT_CALL_TARGET, dw.AT_GNU_CALL_SITE_TARGET)

    @property
    def is_tail_call(self) -> bool:
        return self.die.flag(dw.AT_CALL_TAIL_CALL) or self.die.flag(dw.AT_GNU_TAIL_CALL)

    def arguments(self) -> Iterator[Passed]:
        for die in self.die.children():
            location = _expression(die, dw.AT_LOCATION)
            yield Passed(
                register_named(location[0]) if len(location) == 1 else None,
                die.reference(dw.AT_CALL_PARAMETER) or die.reference(dw.AT_ABSTRACT_ORIGIN),
                _expression(die, dw.AT_CALL_VALUE, dw.AT_GNU_CALL_SITE_VALUE),
                _expression(die, dw.AT_CALL_DATA_VALUE, dw.AT_GNU_CALL_SITE_DATA_VALUE),
            )


class Calls:
    """The calls that one real function makes."""

    def __init__(self, module: Module, function: Function) -> None:
        self.module = module
        self.function = function
        self.by_return_address: dict[int, CallSite] = {}
        self._tail_calls: list[CallSite] = []
        pending = [function.die]
        while pending:
            for die in pending.pop().children():
                if die.tag in _BLOCKS:
                    pending.append(die)
                elif die.tag in _SITES:
                    site = CallSite(die)
                    if address := die.address(dw.AT_CALL_RETURN_PC) or die.address(dw.AT_LOW_PC):
                        self.by_return_address[address] = site
                    if site.is_tail_call:
                        self._tail_calls.append(site)

    def is_named_by(self, origin: Die) -> bool:
        """Whether a call site with that origin, perhaps in another module, enters this function."""
        if origin.ranges():
            return origin == self.function.die
        # The origin of a clone, such as `f.part.0`, is also that of the whole function.
        if entries := self._entries(origin):
            return self.function.entry in entries
        return origin.declaration == self.function.die.declaration

    @cached_property
    def may_reenter(self) -> bool:
        """Whether tail calls can lead back to it, with arguments that its caller never saw."""
        debug, pending = self.module.debug, [self]
        seen: set[int] = set()
        while pending and debug:
            for site in pending.pop()._tail_calls:
                origin = site.origin
                if origin is None or self.is_named_by(origin) or len(seen) > _MOST_TAIL_CALLERS:
                    return True
                for entry in self._entries(origin) - seen:
                    seen.add(entry)
                    pending += [Calls(self.module, each) for each in debug.functions_at(entry)[-1:]]
        return False

    def _entries(self, origin: Die) -> set[int]:
        if ranges := origin.ranges():
            return {ranges[0][0]}
        name, module = (origin.linkage_name or origin.name or "").encode(), self.module
        symbols = module.symbols.named(name) or module.debug_files.symbols.named(name)
        return {symbol.address for symbol in symbols}


def register_named(op: Op) -> int | None:
    if dw.OP_REG0 <= op.code <= dw.OP_REG31:
        return op.code - dw.OP_REG0
    return op.a if op.code in (dw.OP_REGX, dw.OP_REGVAL_TYPE) else None


def _expression(die: Die, *attributes: int) -> Ops:
    for attribute in attributes:
        if locations := die.locations(attribute):
            return locations[0].ops
    return ()
