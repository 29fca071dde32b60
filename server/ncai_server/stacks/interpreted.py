"""The calls that an interpreter's native frames are running."""

from collections.abc import Iterator
from itertools import chain, islice

from ncai_server.runtimes.interface import UnreadableError
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.generated import Call


class Interpreted:
    """Those of one stack. `is_cut` says of a frame that the walk could not get past it."""

    __slots__ = ("_unread",)

    def __init__(self) -> None:
        self._unread: dict[NativeFrame, Iterator[Call] | None] = {}

    def calls(self, native: NativeFrame, is_cut: bool) -> Iterator[Call] | None:
        """Those not yet taken. One frame may run a million, so they are read on demand."""
        if native not in self._unread:
            survey, module = native.walk.survey, native.spot.module
            hosts = (is_cut or module) and survey.interpreters(None if is_cut else module)
            self._unread[native] = _read(native, is_cut) if hosts else None
        return self._unread[native]

    def capture(self, native: NativeFrame, is_cut: bool, most: int) -> int:
        """Reads ahead, and returns by how many."""
        if (calls := self.calls(native, is_cut)) is None:
            return 0
        read = list(islice(calls, max(most, 0)))
        self._unread[native] = chain(read, calls) if len(read) >= most else iter(read)
        return len(read)


def _read(native: NativeFrame, is_cut: bool) -> Iterator[Call]:
    for each in native.walk.survey.interpreters(None if is_cut else native.spot.module):
        try:
            yield from each.calls_from(native) if is_cut else each.calls_in(native)
        except UnreadableError as error:
            native.walk.problem = error.message
