"""C++ and Rust names: demangled, taken apart, and matched against what a user typed."""

import re
from functools import lru_cache

from ncai_server.text import decode

ANONYMOUS = "(anonymous namespace)"

_MANGLED = ("_Z", "_R")
_CLONE = re.compile(r"( \[clone [^\]]*\])+$")
_C_CLONE = re.compile(r"(?<=\w)(\.(isra|constprop|lto_priv|llvm|part|cold)(\.\d+)?)+$")
_ABI_TAG = re.compile(r"\[abi:\w+\]")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_TOKEN = re.compile(r"\boperator\s*(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|::|[<>(){}\[\]]")
_IMPLEMENTATION = re.compile(r"<(.+?)(?: as (.+))?>")
_FRAGMENT = re.compile(rb"\.(?:cold|part)(?:\.|$)")
_OPERATORS = re.findall(
    r"\w\w",
    "nw na dl da aw ps ng ad de co pl mi ml dv rm an or eo aS pL mI mL dV rM aN oR eO ls rs lS rS "
    "eq ne lt gt le ge ss nt aa oo pp mm cm pm pt cl ix",
)
"""The Itanium ABI's two-letter codes."""
_SPACE = re.compile(r"\s+(?!\w)|(?<!\w)\s+")


def is_mangled(name: str) -> bool:
    return name.startswith(_MANGLED)


@lru_cache(maxsize=1 << 14)
def demangle(symbol: bytes | str, parameters: bool = False) -> str:
    """Without return type or, unless asked for, parameters. A clone has its original's name."""
    name = symbol if isinstance(symbol, str) else decode(symbol)
    if not is_mangled(name):
        return _C_CLONE.sub("", name)
    # Imported here, since a C program never needs it.
    import multi_demangle

    options = multi_demangle.DemangleOptions(return_type=False, parameters=parameters)
    plain: str = multi_demangle.demangle_symbol(name, options=options)
    return _RUST_HASH.sub("", _ABI_TAG.sub("", _CLONE.sub("", plain)))


def mangled_parts(name: str) -> list[bytes]:
    """A symbol that answers to the name has one of these in it, so only those need demangling."""
    parts = [without_arguments(part).lstrip("~") for part in components(name)]
    words = [part.encode() for part in parts if part.isidentifier() and part != "std"]
    if not words:
        last = squeeze(parts[-1])
        return [code.encode() for code in _OPERATORS if squeeze(demangle(f"_Z{code}v")) == last]
    word = words[-1]
    # Rust puts `_` between a length and a word that starts with one.
    gaps = (b"", b"_") if word.startswith(b"_") else (b"",)
    return [*(b"%d%s%s" % (len(word), gap, word) for gap in gaps), word + b"."]


def is_fragment(symbol: bytes) -> bool:
    """Whether it names a piece that the compiler has split off a function."""
    return bool(_FRAGMENT.search(symbol))


def split_parameters(name: str) -> tuple[str, str | None]:
    """`area` and `(int)` for `area(int)`."""
    *scopes, last = components(name)
    depth = 0
    for token in _TOKEN.finditer(last):
        if token[0] == "(" and not depth and token.start():
            return "::".join([*scopes, last[: token.start()].rstrip()]), last[token.start() :]
        if len(token[0]) == 1:
            depth += 1 if token[0] in "<({[" else -1
    return name, None


def has_parameters(symbol: bytes | str | None, parameters: str) -> bool:
    """A method's `const` may be left out."""
    found = squeeze(demangle(symbol or "", parameters=True))
    wanted = squeeze(parameters).replace("(void)", "()")
    return found.endswith((wanted, wanted + "const"))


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
    found = components(name)
    # Rust's `<Type as Trait>::method` answers to `Type::method` and to `Trait::method`.
    if (implementation := _IMPLEMENTATION.fullmatch(found[0])) and not wanted.startswith("<"):
        owners = filter(None, implementation.groups())
        return any(matches(wanted, "::".join([each, *found[1:]]), whole) for each in owners)
    asked = components(wanted)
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
