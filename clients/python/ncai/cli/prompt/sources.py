"""Source files: this machine's where it has them, and else the server's."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from pygments.lexers import get_lexer_by_name
from rich.syntax import Syntax
from rich.text import Text

from ncai._blocking.calls import Reply
from ncai._source_roots import LARGEST, Roots, is_of_a_jvm
from ncai.cli.prompt.process import Process
from ncai.cli.stack_text import printable
from ncai.errors import ServerError, Timeout

_DOWNLOAD_SECONDS = 2.0
_LEAD = 200
"""Lines lexed before those shown, to notice a comment that is open. A whole file takes too long."""
_LEXERS = {".rs": "rust", ".go": "go", ".java": "java", ".py": "python", ".cs": "csharp"}
_LEXERS |= {".c": "c", ".s": "gas", ".kt": "kotlin", ".scala": "scala", ".groovy": "groovy"}


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    lines: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why it has no lines, or why they may be the wrong ones."""
    found_at: str | None = None
    """Where it is on this machine, if `path` is relative."""

    def excerpt(self, first: int, last: int, coloured: bool) -> list[Text]:
        """Lines count from 1, and `last` is included."""
        lead = min(first - 1, _LEAD) if coloured else 0
        lines = [printable(line.expandtabs()) for line in self.lines[first - 1 - lead : last]]
        if not coloured:
            return [Text(line) for line in lines]
        name = _LEXERS.get(os.path.splitext(self.path)[1].lower(), "cpp")
        syntax = Syntax("", get_lexer_by_name(name, stripnl=False), theme="ansi_dark")
        return list(syntax.highlight("\n".join(lines)).split(allow_blank=True))[lead : len(lines)]


class Sources:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.roots = Roots(project=os.curdir)
        self._known: dict[str, Source] = {}
        self._coming: dict[str, Reply] = {}

    def forget(self) -> None:
        self._known.clear()
        self._coming.clear()

    def prepare(self, file: str) -> bool:
        """Says whether its text is at hand. If not, it is asked for without waiting."""
        if file not in self._known and file not in self._coming:
            if (data := _read_here(file)) is not None:
                self._known[file] = Source(file, _lines(data))
            elif source := self._in_roots(file):
                self._known[file] = source
            else:
                reply = self._process.send("source.read", file=file, timeout=_DOWNLOAD_SECONDS)
                self._coming[file] = reply
        return file in self._known and bool(self._known[file].lines)

    def get(self, file: str) -> Source:
        self.prepare(file)
        if reply := self._coming.pop(file, None):
            try:
                result = reply.result()
            except Timeout as error:
                return Source(file, problem=error.message)  # The download goes on.
            except ServerError as error:
                self._known[file] = Source(file, problem=error.message)
            else:
                differs = result.get("matches") is False
                problem = "this is not the text that was compiled" if differs else None
                self._known[file] = Source(result["file"], _lines(result["data"]), problem)
        return self._known[file]

    def _in_roots(self, file: str) -> Source | None:
        try:
            if found := self.roots.find(file):
                return Source(file, _lines(found.read()), found_at=str(found))
        except ValueError as error:
            return Source(file, problem=f"{error}; choose its root with `directory`")
        except OSError as error:
            return Source(file, problem=f"cannot read {file}: {error}")
        if is_of_a_jvm(file):
            # No debug information names it, so the server would not read it.
            return Source(file, problem=f"{file} was not found; give its root with `directory`")
        return None


def _read_here(file: str) -> bytes | None:
    """The name comes from the target. A relative one is not ours to resolve, nor a share."""
    if not os.path.isabs(file) or file.replace("\\", "/").startswith("//"):
        return None
    try:
        status = os.stat(file)
        is_text = stat.S_ISREG(status.st_mode) and 0 < status.st_size <= LARGEST
        return Path(file).read_bytes() if is_text else None
    except (OSError, ValueError):
        return None


def _lines(data: bytes) -> list[str]:
    # A form feed ends a line for `str.splitlines`, but not for a compiler.
    return [line.decode(errors="backslashreplace") for line in data.splitlines()]
