"""From a name to the rows of its methods, without spelling out any other's."""

from functools import cached_property

from ncai_server.runtimes.coreclr.metadata import names
from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError
from ncai_server.runtimes.coreclr.metadata.tables import Metadata

_MOST_DOTS = 16
_MOST_NAMESAKES = 1 << 16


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
        return _few(sorted(found))

    def _rows_of(self, owner: str) -> list[int]:
        types, wanted = self._metadata["TypeDef"], "." + owner.replace("+", ".")
        last = wanted.rpartition(".")[2]
        if not last:
            return []
        rows: list[int] = []
        done, end = 1, self._methods.count + 1
        candidates = types.rows_with(1, self._indexes(f"{last}\0") | self._indexes(f"{last}`"))
        for row in _few(candidates):
            dotted = "." + names.defined_type(self._metadata, row).replace("+", ".")
            if dotted.endswith(wanted) or names.without_arity(dotted).endswith(wanted):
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


def _few(rows: list[int]) -> list[int]:
    if len(rows) > _MOST_NAMESAKES:
        raise _too_many()
    return rows


def _too_many() -> BadMetadataError:
    return BadMetadataError(f"one name fits more than {_MOST_NAMESAKES} things")
