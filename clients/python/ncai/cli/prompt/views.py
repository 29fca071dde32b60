"""Frames, source, code and variables as lines of text."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import groupby

from rich.text import Text

from ncai._core.frames import instrumentation
from ncai.cli.prompt.process import Record
from ncai.cli.prompt.screen import (
    ADDRESS,
    CHANGED,
    FAINT,
    FILE,
    FUNCTION,
    STRONG,
    VARIABLE,
    Part,
    text,
)
from ncai.cli.prompt.sources import Source
from ncai.cli.stack_text import notes

_MOST_REPEATS = 3


def base_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def address(value: int) -> Part:
    return f"{value:#x}", ADDRESS


def symbol(resolved: Record) -> str:
    """For a result of `symbol.resolve`."""
    if "function" not in resolved:
        return ""
    return f"<{resolved['function']}+{resolved['offset']}>".replace("+0>", ">")


def position(record: Record) -> Text:
    return text((base_name(record.get("file", "?")), FILE), f":{record['line']}")


def place(frame: Record) -> Text:
    if frame.get("kind") == "signal":
        return text(f"<signal {frame['signal']}>" if "signal" in frame else "<signal>")
    name = (frame["function"], FUNCTION) if "function" in frame else address(frame["pc"])
    line = text(name)
    if "line" in frame:
        line = text(line, " at ", position(frame))
    elif home := frame.get("moduleName") or frame.get("assembly"):
        line = text(line, " in ", (home, FILE))
    return text(line, (f" [{shown}]", FAINT)) if (shown := notes(frame)) else line


def stack(
    frames: Sequence[Record], start: int, selected: int | None, hidden: Container[int] = ()
) -> Iterator[Text]:
    """A deep recursion takes two lines."""
    width = len(str(start + len(frames) - 1))

    def likeness(entry: tuple[int, Record]) -> object:
        level, frame = entry
        # Interpreted frames share their addresses, and so do the calls inlined at one.
        return frame["pc"], place(frame).plain, level == selected

    kept = (each for each in enumerate(frames, start) if each[0] not in hidden)
    for _, group in groupby(kept, likeness):
        run = list(group)
        for level, frame in run if len(run) <= _MOST_REPEATS else run[:1]:
            yield text(_marks(level == selected), f"#{level:<{width}} ", place(frame))
        if len(run) > _MOST_REPEATS:
            yield text((f"{'':{width + 5}}... the same, {len(run) - 1:,} more times", FAINT))


def listing(
    source: Source, lines: range, current: int | None, marked: Container[int], coloured: bool
) -> Iterator[Text]:
    excerpt = source.excerpt(lines.start, lines.stop - 1, coloured)
    for number, line in enumerate(excerpt, lines.start):
        label = f"{number:>{len(str(lines.stop))}}", STRONG if number == current else FAINT
        row = text(_marks(number == current, number in marked), label, "  ", line)
        row.rstrip()
        yield row


def code(instructions: Sequence[Record], pc: int | None, marked: Container[int]) -> Iterator[Text]:
    for each in instructions:
        at, (mnemonic, _, operands) = each["address"], each["text"].partition(" ")
        row = text(_marks(at == pc, at in marked), address(at), "  ")
        row = text(row, (f"{mnemonic:<7} " if operands else mnemonic, STRONG), operands)
        if each.get("targetFunction") not in (None, each.get("function")):
            row = text(row, " <", (each["targetFunction"], FUNCTION), ">")
        if scopes := each.get("scopes"):
            row = text(row, (f"  ; {' < '.join(map(_scope, scopes))}", FAINT))
        yield row


def _scope(scope: Record) -> str:
    if offsets := instrumentation(scope):
        return f"{scope['function']} [{offsets}]"
    return f"{scope['function']}@{scope['offset']}" if "offset" in scope else str(scope["function"])


def variable(record: Record, changed: bool = False) -> Text:
    shadowed = (" (shadowed)" if record.get("shadowed") else "", FAINT)
    value = record["text"], CHANGED if changed else ""
    return text((record["name"], VARIABLE), shadowed, " = ", value)


def children(records: Sequence[Record], width: int) -> Iterator[Text]:
    """A member has a row. Elements that are plain numbers fill rows, each led by its index."""
    if not all(re.fullmatch(r"\[\d+\]", each["name"]) and "value" in each for each in records):
        yield from map(variable, records)
        return
    widest = max((len(each["text"]) for each in records), default=0)
    label = max((len(each["name"]) for each in records), default=0)
    is_gapless = all(each["name"] == f"[{n}]" for n, each in enumerate(records))
    across = max(1, min(20, (width - label) // (widest + 2))) if is_gapless else 1
    for at in range(0, len(records), across):
        cells = "".join(each["text"].rjust(widest + 2) for each in records[at : at + across])
        yield text((records[at]["name"].ljust(label), VARIABLE), cells)


def _marks(current: bool, breakpoint: bool = False) -> Text:
    return text(("*" if breakpoint else " ", CHANGED), ("> " if current else "  ", "bold green"))
