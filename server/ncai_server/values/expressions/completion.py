"""What may follow the start of an expression, or of a function's name."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from ncai_protocol.errors import RpcError
from ncai_server.symbols import names
from ncai_server.symbols.table import NOTYPE, OBJECT, Symbol
from ncai_server.values import containers
from ncai_server.values.dynamic import most_derived
from ncai_server.values.expressions.expression import check_length, parse
from ncai_server.values.scope import Scope
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_MOST_SYMBOLS = 20_000
"""Looked at for one answer. Demangling more would keep the target's stops waiting."""
_MOST_INDIRECTIONS = 8
_NAME = re.compile(r"(?:[^\W\d]\w*::~?)*\w*$")
_USABLE = re.compile(r"(?:[^\W\d]\w*::)*~?[^\W\d]\w*")
_CLOSED_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")


class Completion(NamedTuple):
    name: str
    kind: str
    type: str | None = None


class Completions(NamedTuple):
    start: int
    found: list[Completion]
    truncated: bool


def complete(text: str, scope: Scope, functions_only: bool, limit: int) -> Completions:
    """The nearest names come first: the frame's, the program's own, and then the libraries'."""
    check_length(text)
    # Blanked, so that their brackets and dots count for nothing.
    shape = _CLOSED_LITERAL.sub(lambda literal: "_" * len(literal[0]), text)
    word = _NAME.search(text)
    assert word is not None
    start, prefix = word.start(), word[0]
    before = shape[:start].rstrip()
    symbols = _Symbols(scope, prefix, functions_only)
    groups: Iterable[Iterable[Completion]]
    if functions_only:
        groups = symbols
    elif any(quote in shape for quote in "'\"`"):
        groups = ()
    elif shape[:start].endswith("$"):
        groups = [_registers(scope)]
    elif before.endswith((".", "->")):
        end = len(before) - (1 if before.endswith(".") else 2)
        operand = text[_start_of_operand(shape[:end]) : end]
        groups = [_members_behind(operand, scope)]
    else:
        # Every symbol there is would help nobody who has typed nothing.
        groups = chain([_in_frame(scope)], symbols if prefix else ())
    found: dict[str, Completion] = {}
    for group in groups:
        matching = (each for each in group if each.name.startswith(prefix))
        for each in sorted(matching, key=lambda each: each.name):
            found.setdefault(each.name, each)
        if len(found) > limit:
            break
    return Completions(start, list(found.values())[:limit], len(found) > limit or symbols.cut)


def _start_of_operand(shape: str) -> int:
    """Where the postfix expression that ends the text begins: at `b` in `a + b[i + 1].c`."""
    at, depth = len(shape.rstrip()), 0
    while at:
        last = shape[at - 1]
        if last in ")]":
            depth += 1
        elif last in "([":
            if not depth:
                break
            depth -= 1
        elif not depth and shape.endswith(("->", "::"), 0, at):
            at -= 1
        elif not depth and not (last.isalnum() or last in "_$."):
            break
        at -= 1
        # In `(struct node *)p->`, the cast is no part of the operand.
        if not depth and shape[at - 1 : at] == ")" and (last.isalnum() or last in "_$"):
            break
    return at


def _in_frame(scope: Scope) -> Iterator[Completion]:
    for local in scope.variables():
        if not local.shadowed and local.name.isidentifier():
            yield Completion(local.name, "variable", local.value.type.name)
            if local.name == "this" and scope.language == "cpp":
                yield from _members(local.value.type.target)


def _registers(scope: Scope) -> Iterator[Completion]:
    machine = scope.target.machine
    known = [each for each in machine.arch.registers if each.dwarf is not None]
    roles = [each.role for each in known if each.role]
    for name in (*(each.name for each in known), *roles, *machine.abi.slices):
        yield Completion(name, "register")


def _members_behind(operand: str, scope: Scope) -> list[Completion]:
    """Those of the value, of what it points to, and so on, since both operators follow pointers."""
    found: list[Completion] = []
    # Half-typed text is often wrong, and pointers are often null: that is no failure here.
    with suppress(RpcError):
        result = parse(operand).operand(scope)
        value = result.referent() if isinstance(result, Value) else None
        found += _members(_behind_pointers(result.type))
        if value and (python := scope.target.python):
            with suppress(RpcError):
                found += [Completion(name, "member") for name in python.attribute_names(value)]
        for _ in range(_MOST_INDIRECTIONS):
            if value is None:
                break
            if value.type.kind in (Kind.POINTER, Kind.ARRAY):
                value = value.dereference().referent()
            else:
                found += _members(most_derived(value).type)
                value = containers.pointee(value)
    return found


def _behind_pointers(type: Type) -> Type:
    for _ in range(_MOST_INDIRECTIONS):
        if type.kind in (Kind.POINTER, Kind.REFERENCE, Kind.ARRAY):
            type = type.target
    return type


def _members(type: Type) -> Iterator[Completion]:
    records = [type.plain]
    for record in records:
        for member in record.members:
            if member.is_base or not member.name:
                if member.type.plain not in records:
                    records.append(member.type.plain)
            elif not member.artificial:
                # rustc calls the fields of a tuple `__0`, `__1` and so on.
                name = re.sub(r"^__(?=\d+$)", "", member.name)
                yield Completion(name, "member", member.type.name)


class _Symbols:
    """Each module's in turn. They are read from symbol tables, so no DWARF is loaded for them."""

    def __init__(self, scope: Scope, prefix: str, functions_only: bool) -> None:
        self._scope, self._prefix, self._functions_only = scope, prefix, functions_only
        self._allowance = _MOST_SYMBOLS
        self.cut = False

    def __iter__(self) -> Iterator[list[Completion]]:
        target, frame = self._scope.target, self._scope.frame
        target.refresh()
        words = re.findall(r"\w+", self._prefix)
        # Mangling abbreviates `std`, and leaves every other word as it is.
        word = max((each for each in words if each != "std"), key=len, default="")
        for module in target.catalogue.starting_with(frame.module if frame else None):
            candidates = list(islice(module.symbols.mentioning(word.encode()), self._allowance))
            self._allowance -= len(candidates)
            self.cut = not self._allowance
            yield [each for symbol in candidates for each in self._spellings(symbol)]
            if self.cut:
                return

    def _spellings(self, symbol: Symbol) -> Iterator[Completion]:
        """With and without its outer scopes, which a name may leave out."""
        is_data = symbol.type == OBJECT
        if symbol.type == NOTYPE or names.is_fragment(symbol.name):
            return
        if is_data and self._functions_only:
            return
        parts = names.components(names.demangle(symbol.name))
        parts = [names.without_arguments(part) for part in parts if part != names.ANONYMOUS]
        for first in range(len(parts) if self._prefix else 1):
            name = "::".join(parts[first:])
            if _USABLE.fullmatch(name):
                yield Completion(name, "variable" if is_data else "function")
