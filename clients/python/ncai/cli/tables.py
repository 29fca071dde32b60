"""Rows as aligned columns."""

import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence

from ncai.cli.colour import Style, painter, printable

_LEAST_LAST = 20


def table(
    cells: Sequence[Mapping[str, object]], numbers: Collection[str] = (), cut: bool = True
) -> Iterator[str]:
    """A column with nothing in it is left out. Only the last is cut, and only to fit a terminal."""
    rows = [{title: printable(str(value)) for title, value in row.items()} for row in cells]
    *titles, last = (title for title in rows[0] if any(row[title] for row in rows))
    rows.insert(0, {title: title for title in rows[0]})
    widths = {title: max(len(row[title]) for row in rows) for title in titles}
    width = shutil.get_terminal_size().columns if cut and sys.stdout.isatty() else None
    paint = painter(sys.stdout)
    for row in rows:
        start = "".join(
            (row[title].rjust(size) if title in numbers else row[title].ljust(size)) + "  "
            for title, size in widths.items()
        )
        end = row[last]
        if width is not None and len(end) > (room := max(width - len(start), _LEAST_LAST)):
            end = end[: room - 3] + "..."
        yield paint((start + end).rstrip(), Style.HEADING if row is rows[0] else Style.PLAIN)
