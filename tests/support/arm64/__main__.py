import argparse
import sys
from pathlib import Path

from support.arm64 import guest, suite

parser = argparse.ArgumentParser(
    prog="scripts/arm64",
    usage="%(prog)s [--cpu MODEL] [--quick] [PYTEST ARGUMENTS | --run COMMAND]",
    description="Runs the working tree's tests, or a shell command, on an emulated arm64 machine.",
    allow_abbrev=False,
)
parser.add_argument("--cpu", metavar="MODEL", default=guest.CPU, help="QEMU's; default %(default)s")
parser.add_argument("--quick", action="store_true", help="only the tests that CI runs")
parser.add_argument("--run", metavar="COMMAND", help="run this as root, at the root of the tree")
options, for_pytest = parser.parse_known_args()
if options.run and for_pytest:
    parser.error("--run takes one argument: put the command in quotes")
if options.quick:
    for_pytest += suite.QUICK
elif not any(Path(each.partition("::")[0]).exists() for each in for_pytest):
    for_pytest += suite.PORTED
try:
    if options.run:
        sys.exit(guest.run(options.run, options.cpu))
    sys.exit(guest.run_pytest(for_pytest, options.cpu))
except RuntimeError as error:
    sys.exit(f"scripts/arm64: {error}")
except KeyboardInterrupt:
    sys.exit(130)
