"""Runs the long safety checks, prints a table, and fails if one misses its goal."""

import argparse
import importlib
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from soak.rig import Rig, Row

# The longest come first, so that the jobs end together.
SCENARIOS = (
    "cycles",
    "service-kills",
    "client-kills",
    "probes",
    "random-clients",
    "fuzz",
    "tracer-kills",
    "crowd",
    "redis",
    "nginx",
)


def run(name, scale, seed):
    scenario = importlib.import_module(f"soak.scenarios.{name.replace('-', '_')}")
    rows, began = [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="ncai-") as folder:
        try:
            for row in scenario.run(Rig(Path(folder), scale, seed)):
                rows.append(row)  # Those before a failure are kept.
        except Exception as error:
            traceback.print_exc()
            rows.append(Row("runs to its end", type(error).__name__, "yes", met=False))
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return rows


def print_table(lines):
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 20))
    parser.add_argument("--jobs", type=int, default=2, help="scenarios to run at once")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"no scenario {min(unknown)}; there are {', '.join(SCENARIOS)}")
    names = options.names or SCENARIOS
    print(f"--seed {options.seed} --scale {options.scale:g}", file=sys.stderr)
    with ProcessPoolExecutor(options.jobs) as pool:
        reports = pool.map(partial(run, scale=options.scale, seed=options.seed), names)
        rows = [(name, row) for name, report in zip(names, reports, strict=True) for row in report]
    print_table(
        [["Scenario", "Measure", "Result", "Goal"]]
        + [[name, r.measure, r.result, r.goal + ("" if r.met else ": MISSED")] for name, r in rows]
    )
    return 0 if all(row.met for _, row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
