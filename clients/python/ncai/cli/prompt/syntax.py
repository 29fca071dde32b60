"""The small grammars of commands' arguments. Expressions themselves are the server's to parse."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")
_CALL = re.compile(
    r"(?:\((_+)\)\s*)?(?!sizeof\b)((?:[^\W\d]\w*::)*[^\W\d]\w*|\(_+\)|`_+`)\s*\((_*)\)"
)


class Call(NamedTuple):
    function: str
    arguments: list[str]
    returns: str | None


class Refusal(Exception):
    """A command cannot be carried out. The message is for the user."""


def number(text: str, default: int | None = None, least: int = 1) -> int:
    if not text and default is not None:
        return default
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) < least:
        raise Refusal(f"expected a number from {least} up" + (f", not `{text}`" if text else ""))
    return int(text)


def signal_named(text: str) -> int | str:
    return number(text, least=0) if text.isdecimal() else text.upper()


def first_word(text: str) -> tuple[str, str]:
    word, rest = (*text.split(None, 1), "", "")[:2]
    return word, rest.strip()


def with_format(text: str) -> tuple[str, str]:
    """`x` and `flags` for `/x flags`."""
    found = re.fullmatch(r"/(\w*)\s*(.*)", text)
    return (found[1], found[2]) if found else ("", text)


def with_condition(text: str) -> tuple[str, str | None]:
    found = next(_outermost(text, r"(?:^|\s)if\b"), None)
    if found is None:
        return text, None
    if not (condition := text[found.end() :].strip()):
        raise Refusal("`if` needs a condition")
    return text[: found.start()].strip(), condition


def split(text: str, separator: str) -> list[str]:
    """At each match of the pattern that is in no brackets or quotes."""
    parts, start = [], 0
    for found in _outermost(text, separator):
        parts.append(text[start : found.start()].strip())
        start = found.end()
    return [*parts, text[start:].strip()]


def as_assignment(text: str) -> tuple[str, str] | None:
    """The place, and its new value: `n += 2` gives `n` and `(n) + (2)`."""
    found = next(_outermost(text, r"(?<![=!<>])(<<|>>|[-+*/%&|^])?=(?!=)"), None)
    if found is None:
        return None
    place, value = text[: found.start()].strip(), text[found.end() :].strip()
    return place, f"({place}) {found[1]} ({value})" if found[1] else value


def as_call(text: str) -> Call | None:
    """If the whole text is one call, perhaps after a cast that gives its result's type."""
    found = _CALL.fullmatch(_flattened(text))
    if found is None:
        return None
    returns, function, inner = (text[slice(*found.span(group))].strip() for group in (1, 2, 3))
    # `(long)(a + b)` only looks like one, whereas `(*handler)(1)` is one.
    if function.startswith("(") and not function[1:].lstrip().startswith("*"):
        return None
    return Call(function, split(inner, ",") if inner else [], returns or None)


def _outermost(text: str, pattern: str) -> Iterator[re.Match[str]]:
    return re.finditer(pattern, _flattened(text))


def _flattened(text: str) -> str:
    """As long as the text, with `_` for all that is within quotes or brackets."""
    shape, depth = [], 0
    for character in _LITERAL.sub(lambda m: m[0][0] + "_" * (len(m[0]) - 2) + m[0][0], text):
        depth -= character in ")]"
        shape.append("_" if depth > 0 else character)
        depth += character in "(["
    return "".join(shape)
