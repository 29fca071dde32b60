"""From a name to the rows of its methods, without spelling out any other's."""

import re
from functools import cached_property

from ncai_server.runtimes.coreclr.metadata import names
from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError
from ncai_server.runtimes.coreclr.metadata.tables import Metadata

_MOST_DOTS = 16
_LONGEST_NAME = 1024
_MOST_NAMESAKES = 1 << 16
_CLOSURE = re.compile(r"\+<>c[^+]*\Z")


class Search:
    """For one name: it holds the whole heap of strings."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._methods = metadata["MethodDef"]

    def rows(self, name: str) -> list[int]:
        found = set(self._methods.rows_with(3, self._indexes(f"{name}\0") if name else set()))
        # A method's own name may have dots: `.ctor`, `System.IDisposable.Dispose`.
        dots = [at for at, letter in enumerate(name) if letter == "."]
        for at in dots[-_MOST_DOTS:]:
            owner, own = name[:at], name[at + 1 :]
            if own == "*":
                found.update(self._rows_of(owner))
            elif own and (indexes := self._indexes(f"{own}\0")):
                found.update(
                    row for row in self._rows_of(owner) if self._methods[row][3] in indexes
                )
        owner, _, own = name.rpartition(".")
        return _few(sorted(found or (self._renamed(owner, own) if owner and own else ())))

    def _renamed(self, owner: str, own: str) -> set[int]:
        """A property's accessors, the top-level statements, or local functions."""
        spellings = [f"get_{own}", f"set_{own}", *(["<Main>$"] if own == "Main" else [])]
        indexes = {index for each in spellings for index in self._indexes(f"{each}\0")}
        rows = self._rows_of(owner) if indexes else []
        found = {row for row in rows if self._methods[row][3] in indexes}
        # As in `<Outer>g__Own|0_0`, which is in a nested class if a delegate shares its variables.
        starts = {self._start_of(index) for index in self._indexes(f">g__{own}|")}
        for row in _few(self._methods.rows_with(3, starts)):
            home = names.defined_type(self._metadata, self._metadata["TypeDef"].last_up_to(5, row))
            if _is_called(_CLOSURE.sub("", home), owner):
                found.add(row)
        return found

    def _start_of(self, index: int) -> int:
        return self._strings.rfind(b"\0", max(index - _LONGEST_NAME, 0), index) + 1

    def _rows_of(self, owner: str) -> list[int]:
        types, last = self._metadata["TypeDef"], owner.replace("+", ".").rpartition(".")[2]
        if not last:
            return []
        rows: list[int] = []
        done, end = 1, self._methods.count + 1
        candidates = types.rows_with(1, self._indexes(f"{last}\0") | self._indexes(f"{last}`"))
        for row in _few(candidates):
            if _is_called(names.defined_type(self._metadata, row), owner):
                # A type's methods last until the next type's, and no method is listed twice.
                start = max(types[row][5], done)
                done = max(min(types[row + 1][5], end) if row < types.count else end, start)
                rows += range(start, done)
        return _few(rows)

    def _indexes(self, text: str) -> set[int]:
        """All at which the text starts: a name may be stored as the end of another."""
        wanted, at, found = text.encode(errors="replace"), -1, set()
        while (at := self._strings.find(wanted, at + 1)) >= 0:
            found.add(at)
            if len(found) > _MOST_NAMESAKES:
                raise _too_many()
        return found

    @cached_property
    def _strings(self) -> bytes:
        return self._metadata.all_strings()


def _is_called(whole: str, end: str) -> bool:
    dotted, wanted = "." + whole.replace("+", "."), "." + end.replace("+", ".")
    return dotted.endswith(wanted) or names.without_arity(dotted).endswith(wanted)


def _few(rows: list[int]) -> list[int]:
    if len(rows) > _MOST_NAMESAKES:
        raise _too_many()
    return rows


def _too_many() -> BadMetadataError:
    return BadMetadataError(f"one name fits more than {_MOST_NAMESAKES} things")
