"""All that the prompt shows. Nothing reaches the terminal without being made printable."""

import codecs
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ncai.cli import colour
from ncai.cli.stack_text import printable

FUNCTION, FILE, ADDRESS, VARIABLE, THREAD = "yellow", "green", "blue", "cyan", "magenta"
FAINT, STRONG, CHANGED = "dim", "bold", "bold red"

Part = str | Text | tuple[str, str]
"""Plain text, text that `text` has made, or text and its style."""

_DROPPED = re.compile(r"\x1b\[(?:[0-9;]*m|\?2004[hl])")
"""Colours, and readline's switch for pasting."""
_EDITS = re.compile(r"(\x1b\[[0-9]{0,3}[@CDKP])")
"""They insert, move and erase within the cursor's row, as a line editor does."""
_CONTROLS = re.compile(r"[^\b\t\n\r -~]+")


def text(*parts: Part) -> Text:
    whole = Text()
    for part in parts:
        if isinstance(part, Text):
            whole.append_text(part)
        elif isinstance(part, str):
            whole.append(printable(part))
        else:
            whole.append(printable(part[0]), part[1])
    return whole


class Screen:
    def __init__(self) -> None:
        self.coloured = colour.wanted(sys.stdout)
        self._is_terminal = sys.stdout.isatty()
        self._console = Console(color_system="standard" if self.coloured else None)
        self._decoders: defaultdict[str, codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")("backslashreplace")
        )
        self._mid_line = False
        self._broke_line = False
        """Whether we have ended the program's last line for it."""

    @property
    def width(self) -> int:
        return shutil.get_terminal_size().columns

    def say(self, *parts: Part) -> None:
        self.end_line()
        self._console.print(text(*parts), soft_wrap=True)

    def glance(self, *parts: Part) -> None:
        """On a terminal, no more than fits in one row."""
        line = text(*parts)
        if self._is_terminal:
            line.truncate(self.width, overflow="ellipsis")
        self.say(line)

    def note(self, message: str) -> None:
        self.say((f"[{message}]", FAINT))

    def heading(self, title: str) -> None:
        rule = "─" if self._console.encoding.startswith("utf") else "-"
        rest = min(self.width, 100) - cell_len(printable(title)) - 4
        self.glance((f"{rule * 2} {title} {rule * rest}", FAINT))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
        """The last column may run on, so that nothing is cut off."""
        cells = [[text((each, STRONG)) for each in headings]] if headings else []
        cells += [[text(cell) for cell in row] for row in rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        for row in cells:
            for cell, width in zip(row[:-1], widths, strict=False):
                cell.pad_right(width - cell.cell_len + 2)
            line = text(*row)
            line.rstrip()
            self.say(line)

    def complain(self, message: str) -> None:
        self.end_line()
        paint = colour.painter(sys.stderr)
        print(paint("error:", colour.Style.ERROR), paint(message), file=sys.stderr, flush=True)

    def relay(self, stream: str, data: bytes) -> None:
        """The program's output. It may move within its line, as an echo does, and no further."""
        plain = _DROPPED.sub("", self._decoders[stream].decode(data))
        if self._broke_line and plain:
            self._broke_line, plain = False, re.sub(r"\A\r?\n", "", plain)
        parts = _EDITS.split(plain) if self._is_terminal else [plain]
        parts[::2] = [_CONTROLS.sub(lambda found: printable(found[0]), p) for p in parts[::2]]
        if shown := "".join(parts):
            sys.stdout.write(shown)
            sys.stdout.flush()
            self._mid_line = not shown.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line, self._broke_line = False, True
            print(flush=True)
