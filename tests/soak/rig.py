"""What a scenario is given, and what it gives back."""

import random
import traceback
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from support.server import Server

# A failure can take half a minute to be sure of, and a few say as much as many.
_ENOUGH_FAILURES = 3


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    goal: str = "none"
    met: bool = True


class Rig:
    def __init__(self, folder: Path, scale: float, seed: int):
        self.folder = folder
        self.seed = seed
        self.random = random.Random(seed)
        self._scale = scale
        self._numbers = count()

    def scaled(self, full, least=1):
        return max(least, round(full * self._scale))

    def server(self):
        name = self.folder / f"server-{next(self._numbers)}"
        return Server(["--listen", f"unix:{name}.socket"], name.with_suffix(".log"))


def count_harm(measure, trials, trial):
    """Any failure of a trial counts as harm."""
    harmed = made = 0
    while made < trials and harmed < _ENOUGH_FAILURES:
        made += 1
        try:
            trial()
        except Exception:
            traceback.print_exc()
            harmed += 1
    return Row(measure, f"{harmed} of {made:,}", "0", met=not harmed)


def kilobytes(pid, field):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
