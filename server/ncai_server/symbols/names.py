"""C++ and Rust names: demangled, taken apart, and matched against what a user typed."""

import re
from functools import lru_cache

from ncai_server.text import decode

ANONYMOUS = "(anonymous namespace)"

_MANGLED = ("_Z", "_R")
_CLONE = re.compile(r"( \[clone [^\]]*\])+$")
_ABI_TAG = re.compile(r"\[abi:\w+\]")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_TOKEN = re.compile(r"\boperator\s*(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|::|[<>(){}\[\]]")
_SPACE = re.compile(r"\s+(?!\w)|(?<!\w)\s+")


def is_mangled(name: str) -> bool:
    return name.startswith(_MANGLED)


@lru_cache(maxsize=1 << 14)
def demangle(symbol: bytes | str, parameters: bool = False) -> str:
    """Without return type or, unless asked for, parameters. Other names are left as they are."""
    name = symbol if isinstance(symbol, str) else decode(symbol)
    if not is_mangled(name):
        return name
    # Imported here, since a C program never needs it.
    import multi_demangle

    options = multi_demangle.DemangleOptions(return_type=False, parameters=parameters)
    plain: str = multi_demangle.demangle_symbol(name, options=options)
    return _RUST_HASH.sub("", _ABI_TAG.sub("", _CLONE.sub("", plain)))


def components(name: str) -> list[str]:
    """Splits at each `::` that is not within brackets."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(name):
        text = token[0]
        if text == "::" and not depth:
            parts.append(name[start : token.start()])
            start = token.end()
        elif len(text) == 1:
            depth += 1 if text in "<({[" else -1
    return [*parts, name[start:]]


def without_arguments(component: str) -> str:
    """`max` for `max<int>`."""
    depth = 0
    for token in _TOKEN.finditer(component):
        if token[0] == "<" and not depth and token.start() and component.endswith(">"):
            return component[: token.start()].rstrip()
        if len(token[0]) == 1:
            depth += 1 if token[0] in "<({[" else -1
    return component


def squeeze(name: str) -> str:
    """Compilers and demanglers differ in the spaces that they put in."""
    return _SPACE.sub("", name)


def matches(wanted: str, name: str, whole: bool = False) -> bool:
    """Whether `wanted` is the end of `name`, or all of it if `whole` or if it starts with `::`.

    Template arguments and anonymous namespaces may be left out.
    """
    asked, found = components(wanted), components(name)
    if not asked[0]:
        asked, whole = asked[1:], True
    if ANONYMOUS not in asked:
        found = [part for part in found if part != ANONYMOUS]
    if len(asked) > len(found) or (whole and len(asked) < len(found)):
        return False
    return all(
        squeeze(part) in (squeeze(other), squeeze(without_arguments(other)))
        for part, other in zip(reversed(asked), reversed(found), strict=False)
    )
