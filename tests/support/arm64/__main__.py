import argparse
import sys

from support.arm64 import guest

parser = argparse.ArgumentParser(
    prog="scripts/arm64",
    usage="%(prog)s [--cpu MODEL] [PYTEST ARGUMENTS | --run COMMAND]",
    description="Runs the working tree's tests, or a shell command, on an emulated arm64 machine.",
    allow_abbrev=False,
)
parser.add_argument("--cpu", metavar="MODEL", default=guest.CPU, help="QEMU's; default %(default)s")
parser.add_argument("--run", metavar="COMMAND", help="run this as root, at the root of the tree")
options, for_pytest = parser.parse_known_args()
if options.run and for_pytest:
    parser.error("--run takes one argument: put the command in quotes")
try:
    if options.run:
        sys.exit(guest.run(options.run, options.cpu))
    sys.exit(guest.run_pytest(for_pytest, options.cpu))
except RuntimeError as error:
    sys.exit(f"scripts/arm64: {error}")
except KeyboardInterrupt:
    sys.exit(130)
