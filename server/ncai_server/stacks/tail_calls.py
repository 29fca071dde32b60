"""Functions that jumped to their last callee, and so left no frame.

Optimised DWARF records each call's target, and each function's tail calls. Where a caller called
something other than the function below it, and one chain of tail calls alone links the two, that
chain is what happened.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ncai_server.stacks.positions import Position
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.target.module import Module
from ncai_server.unwind.spots import MOST_CACHED

_SITES = (dw.TAG_CALL_SITE, dw.TAG_GNU_CALL_SITE)
_BLOCKS = (dw.TAG_LEXICAL_BLOCK, dw.TAG_INLINED_SUBROUTINE)
_MOST_SITES = 64


class Jump(NamedTuple):
    pc: int
    after: bool
    """Whether `pc` is the end of the jump, as GCC records it, or its start, as clang does."""


class _Code(NamedTuple):
    module: Module
    function: Function


@lru_cache(MOST_CACHED)
def tail_calls(inner: Position, outer: Position) -> tuple[Jump, ...]:
    """Between two real functions, innermost first. Empty unless it is certain."""
    goal, callee, caller = inner.function, inner.spot, outer.spot
    if not (goal and callee.module and caller.module and caller.in_call):
        return ()
    site = _site_returning_to(caller.module, caller.pc)
    first = site and _target(site, caller.module, callee.module)
    end = _Code(callee.module, goal)
    if not first or first == end:
        return ()
    chains: list[tuple[Jump, ...]] = []
    pending: list[tuple[_Code, tuple[Jump, ...]]] = [(first, ())]
    followed = 0
    while pending:
        code, chain = pending.pop()
        for site in _tail_sites(code.function.die):
            followed += 1
            target, jump = _target(site, code.module, callee.module), _jump(site, code.module)
            # An indirect jump might have led anywhere. A cycle ends at the limit.
            if not target or not jump or followed > _MOST_SITES:
                return ()
            if target == end:
                chains.append((jump, *chain))
            else:
                pending.append((target, (jump, *chain)))
    return chains[0] if len(chains) == 1 else ()


def _site_returning_to(module: Module, pc: int) -> Die | None:
    address = pc - module.bias
    for scope in reversed(module.debug.scopes_at(address - 1)) if module.debug else ():
        if site := _sites_in(scope).get(address):
            return site
    return None


@lru_cache(1024)
def _sites_in(scope: Die) -> dict[int | None, Die]:
    return {_return_pc(child): child for child in scope.children() if child.tag in _SITES}


def _return_pc(site: Die) -> int | None:
    return site.address(dw.AT_CALL_RETURN_PC) or site.address(dw.AT_LOW_PC)


def _tail_sites(function: Die) -> Iterator[Die]:
    scopes = [function]
    while scopes:
        for child in scopes.pop().children():
            if child.tag in _BLOCKS:
                scopes.append(child)
            elif child.tag in _SITES and (
                child.flag(dw.AT_CALL_TAIL_CALL) or child.flag(dw.AT_GNU_TAIL_CALL)
            ):
                yield child


def _jump(site: Die, module: Module) -> Jump | None:
    if after := _return_pc(site):
        return Jump(module.bias + after, True)
    start = site.address(dw.AT_CALL_PC)
    return Jump(module.bias + start, False) if start else None


def _target(site: Die, home: Module, other: Module) -> _Code | None:
    """What is only declared in its unit is found by its symbol, here or in the callee's module."""
    origin = site.reference(dw.AT_CALL_ORIGIN) or site.reference(dw.AT_ABSTRACT_ORIGIN)
    if origin is None or home.debug is None:
        return None
    if function := home.debug.function(origin):
        return _Code(home, function)
    name = (origin.linkage_name or origin.name or "").encode()
    for module in (home, other):
        symbols = module.symbols.named(name) or module.debug_files.symbols.named(name)
        addresses = {symbol.address for symbol in symbols if symbol.default}
        if len(addresses) > 1:
            return None
        if addresses and module.debug:
            functions = module.debug.functions_at(addresses.pop())
            return _Code(module, functions[-1]) if functions else None
    return None
