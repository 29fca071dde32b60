"""The client's public names and signatures. As a program, it prints a snapshot to release."""

import dis
import inspect
import json
import sys
from functools import cached_property
from typing import get_args, get_type_hints

import ncai
import ncai.testing.trio
import ncai.trio
from ncai._record import Field

PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__aiter__", "__index__"}


def surface() -> dict[str, list[str]]:
    """For each dotted name, a function's parameters or a class's public bases."""
    found = {}
    for module in (ncai, ncai.trio, ncai.errors, ncai.types, ncai.testing, ncai.testing.trio):
        for name in module.__all__:
            found |= _describe(f"{module.__name__}.{name}", getattr(module, name))
    return found


def _describe(path, thing):
    if inspect.isfunction(thing):
        return {path: _parameters(thing)}
    if not inspect.isclass(thing):
        return {path: []}
    public = {*ncai.__all__, *ncai.errors.__all__, *ncai.types.__all__}
    bases = [b for b in thing.__mro__[1:-1] if b.__name__ in public or b.__module__ == "builtins"]
    found = {path: [base.__name__ for base in bases]}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("ncai")]
    for name in sorted({name for base in ours for name in _members(base)}):
        member = getattr(thing, name, None)
        if isinstance(member, cached_property):
            # A client's groups of methods are those of `Api`.
            group = get_type_hints(member.func)["return"] if thing.__name__ == "Api" else None
            found |= _describe(f"{path}.{name}", group)
        elif not (isinstance(member, Field) and thing.__base__ is ncai.types.Event):
            found |= _describe(f"{path}.{name}", member)
    return found


def _members(cls):
    # The compiler keeps no list of the attributes that `__init__` sets, but its code has them.
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    stored = (
        [i.argval for i in dis.get_instructions(code) if i.opname == "STORE_ATTR"] if code else []
    )
    return [name for name in [*vars(cls), *stored] if name[0] != "_" or name in PROTOCOLS]


def _parameters(function):
    """`name` is positional and `*name` a keyword; a default follows `=`."""
    shown = ["async"] if inspect.iscoroutinefunction(function) else []
    for parameter in inspect.signature(function).parameters.values():
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.kind is parameter.VAR_KEYWORD:
            options = getattr(
                next(iter(get_args(parameter.annotation)), None), "__optional_keys__", None
            )
            shown += [f"*{key}=" for key in sorted(options)] if options else ["*...="]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            shown.append("...=")
        elif parameter.name != "self":
            star = "*" if parameter.kind is parameter.KEYWORD_ONLY else ""
            shown.append(f"{star}{parameter.name}{default}")
    return shown


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items())
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
