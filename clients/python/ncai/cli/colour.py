"""The one place that decides on colour, and the colours that all commands share.

    paint = painter(sys.stdout)
    print(paint(frame["function"], Style.FUNCTION))

With rich or prompt-toolkit, pass `wanted(stream)` on, rather than let them decide for themselves.
"""

import os
from enum import StrEnum
from typing import IO, Any, Protocol


class Style(StrEnum):
    """SGR parameters. These sixteen colours follow the terminal's theme; the roles are gdb's."""

    PLAIN = ""
    HEADING = "1"
    FAINT = "2"
    ERROR = "1;31"
    WARNING = "1;33"
    GOOD = "32"
    FILE = "32"
    FUNCTION = "33"
    ADDRESS = "34"
    THREAD = "35"
    VARIABLE = "36"


class Painted(str):
    """Text that is fit for a terminal as it is: any escape sequences in it are ours."""

    __slots__ = ()


class Paint(Protocol):
    def __call__(self, text: str, style: Style = Style.PLAIN, /) -> Painted: ...


def printable(text: str) -> str:
    """Names and values come from the target, and must not reach a terminal as its commands."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def wanted(stream: IO[Any] | None) -> bool:
    """`NO_COLOR` forbids colour, `FORCE_COLOR` asks for it, and else only a terminal gets it."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0"):
        return True
    return stream is not None and stream.isatty() and _understands_escapes()


def painter(stream: IO[Any] | None) -> Paint:
    """Either kind also makes the text printable."""
    return coloured if wanted(stream) else plain


def plain(text: str, style: Style = Style.PLAIN, /) -> Painted:
    return Painted(printable(text))


def coloured(text: str, style: Style = Style.PLAIN, /) -> Painted:
    text = printable(text)
    return Painted(f"\x1b[{style}m{text}\x1b[0m" if style and text else text)


def joined(*parts: str) -> Painted:
    """Those parts that are not painted yet are made printable."""
    return Painted("".join(p if isinstance(p, Painted) else printable(p) for p in parts))


def _understands_escapes() -> bool:
    if os.name == "nt":
        # The old console shows them raw; Windows Terminal, VS Code and mintty name themselves.
        return any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM", "TERM"))
    return os.environ.get("TERM") != "dumb"
