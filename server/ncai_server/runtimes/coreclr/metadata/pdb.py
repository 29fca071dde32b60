"""Portable PDBs: IL offsets to source lines, and back."""

from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError, Cursor, Span, printable
from ncai_server.runtimes.coreclr.metadata.tables import METHOD_TOKENS, Metadata, method_row

_LONGEST_PATH = 4096
_LARGEST_POINTS = 1 << 20
# Rows may share a blob, so a PDB's size does not by itself bound our time and memory.
_MOST_POINTS_KEPT, _MOST_POINTS_SEARCHED = 1 << 15, 1 << 20
_ROOM_FOR_PATHS, _COST_OF_A_PART = 16 << 20, 16


class Point(NamedTuple):
    """Where the code of a statement starts. It lasts until the next point."""

    offset: int
    file: str
    line: int
    """0 if it is hidden: code that the compiler has added, where no step should end."""
    end_line: int
    column: int


class Place(NamedTuple):
    token: int
    offset: int
    file: str
    line: int


class Pdb:
    """Offsets are those of the IL as it was compiled. Any method may raise BadMetadataError."""

    def __init__(self, data: bytes) -> None:
        self._metadata = Metadata(Span.of("the PDB", data))
        self.id = self._metadata.pdb_id
        self._methods = self._metadata["MethodDebugInformation"]
        self._files: dict[int, str] = {}
        self._points: dict[int, list[Point]] = {}
        self._points_kept = 0
        self._room = _ROOM_FOR_PATHS

    def points(self, token: int) -> list[Point]:
        """By offset. Empty for a method that has no source."""
        if token not in self._points:
            if self._points_kept >= _MOST_POINTS_KEPT:
                self._points, self._points_kept = {}, 0
            row = method_row(token)
            known = row <= self._methods.count
            self._points[token] = self._decode(*self._methods[row]) if known else []
            self._points_kept += 1 + len(self._points[token])
        return self._points[token]

    def point_at(self, token: int, offset: int) -> Point | None:
        """As the runtime's own stack traces have it: hidden code is the statement's before it."""
        points = self.points(token)
        before = points[: bisect_right(points, offset, key=lambda point: point.offset)]
        return next((point for point in reversed(before) if point.line), None)

    def is_hidden(self, token: int, offset: int) -> bool:
        points = self.points(token)
        index = bisect_right(points, offset, key=lambda point: point.offset)
        return not index or not points[index - 1].line

    def file_of(self, token: int) -> str | None:
        return next((point.file for point in self.points(token) if point.line), None)

    def files(self) -> list[str]:
        return [self._file(row) for row in range(1, self._metadata["Document"].count + 1)]

    def find_line(self, file: str, line: int) -> list[Place]:
        """The first offset of that line in each method that has it: a lambda is a method too.

        `file` is the end of a path. A line on which no statement starts gives way to the start of
        the statement that it is part of, or else to the next line with code.
        """
        wanted = "/" + _slashed(file).removeprefix("./").removeprefix("/")
        rows = {
            row: path
            for row, path in enumerate(self.files(), 1)
            if f"/{_slashed(path)}".endswith(wanted)
        }
        if not rows:
            return []
        by_file: dict[str, list[tuple[int, Point]]] = {path: [] for path in rows.values()}
        left = _MOST_POINTS_SEARCHED
        for row, (document, blob) in enumerate(self._methods, 1):
            # A method with code from several files, as a constructor may be, names none here.
            if blob and (document in rows or not document):
                points = self._decode(document, blob)
                left -= 1 + len(points)
                if left < 0:
                    raise BadMetadataError(
                        f"a PDB has over {_MOST_POINTS_SEARCHED} statements a file"
                    )
                for point in points:
                    if point.line and point.file in by_file:
                        by_file[point.file].append((METHOD_TOKENS + row, point))
        return [place for points in by_file.values() for place in _places(points, line)]

    def kickoff_of(self, token: int) -> int | None:
        """The async method or iterator whose body is the `MoveNext` with that token."""
        return self._kickoffs.get(token)

    def move_next_of(self, token: int) -> int | None:
        """The method that has the body of that async method or iterator."""
        return self._bodies.get(token)

    @cached_property
    def _bodies(self) -> dict[int, int]:
        return {kickoff: body for body, kickoff in self._kickoffs.items()}

    @cached_property
    def _kickoffs(self) -> dict[int, int]:
        table = self._metadata["StateMachineMethod"]
        return {METHOD_TOKENS + body: METHOD_TOKENS + kickoff for body, kickoff in table}

    def _file(self, row: int) -> str:
        if row not in self._files:
            blob = Cursor(self._metadata.blob(self._metadata["Document"][row][0], _LONGEST_PATH))
            separator = bytes([blob.byte()]).strip(b"\0")
            parts, left = [], _LONGEST_PATH
            self._take_room(0)
            while blob:
                parts.append(self._metadata.blob(blob.unsigned(), left))
                left -= len(parts[-1])
                self._take_room(len(parts[-1]))
            self._files[row] = printable(separator.join(parts))
        return self._files[row]

    def _take_room(self, size: int) -> None:
        self._room -= size + _COST_OF_A_PART
        if self._room < 0:
            raise BadMetadataError(f"a PDB's paths take more than {_ROOM_FOR_PATHS >> 20} MB")

    def _decode(self, document: int, index: int) -> list[Point]:
        if not index:
            return []
        blob = Cursor(self._metadata.blob(index, _LARGEST_POINTS))
        blob.unsigned()  # The signature of the local variables.
        file = self._file(document or blob.unsigned())
        points: list[Point] = []
        offset = line = column = 0
        while blob:
            step = blob.unsigned()
            if points and not step:
                file = self._file(blob.unsigned())
                continue
            offset += step
            lines = blob.unsigned()
            columns = blob.signed() if lines else blob.unsigned()
            if not lines and not columns:
                points.append(Point(offset, file, 0, 0, 0))
                continue
            if line:
                line, column = line + blob.signed(), column + blob.signed()
            else:
                line, column = blob.unsigned(), blob.unsigned()
            if line <= 0:
                raise BadMetadataError(f"a PDB has a statement on line {line}")
            points.append(Point(offset, file, line, line + lines, column))
        return points


def _slashed(path: str) -> str:
    """An assembly may have been built on Windows."""
    return path.replace("\\", "/")


def _places(points: list[tuple[int, Point]], line: int) -> list[Place]:
    following = min((point.line for _, point in points if point.line >= line), default=None)
    around = [point for _, point in points if point.line < line <= point.end_line]
    innermost = max(around, key=lambda point: point.line, default=None)
    # Code that starts within a statement is that of a lambda, and is nearer.
    if innermost and (following is None or following > innermost.end_line):
        following = innermost.line
    places: dict[int, Place] = {}
    for token, point in points:
        if point.line == following:
            places.setdefault(token, Place(token, point.offset, point.file, point.line))
    return list(places.values())
