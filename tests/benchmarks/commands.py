"""How long `ncai --help` takes, and what `ncai trace` adds to a call."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

GOAL_MS = 150
NCAI = Path(sys.executable).with_name("ncai")
# With probes, enough calls to fill the ring many times, so that the waits for it count.
WAYS = (("probes", 100_000, []), ("traps", 2000, ["--no-probes"]))
PROGRAM = """
#include <sys/prctl.h>
__attribute__((noipa)) int empty(int n) { return n; }
/* The last function has no padding after it for a jump to cover. */
int last(void) { return 0; }
int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (int n = 0;; n++) empty(n & 1023);
}
"""


def help_time():
    def once():
        start = perf_counter()
        subprocess.run([NCAI, "--help"], stdout=subprocess.DEVNULL, check=True)
        return (perf_counter() - start) * 1000

    times = [once() for _ in range(21)]
    verdict = "met" if median(times) < GOAL_MS else "MISSED"
    print(f"\nncai --help: {median(times):.0f} ms ({min(times):.0f} at best)", end="; ")
    print(f"under {GOAL_MS} ms: {verdict}")


def traced_calls(folder):
    print("\nncai trace, on a function that does nothing")
    program = folder / "empty"
    for level in ("-O2", "-O0"):
        build = ["gcc", level, "-g", "-xc", "-", "-o", program]
        subprocess.run(build, input=PROGRAM, text=True, check=True)
        for name, calls, options in WAYS:
            exits = _exits(program, calls, options)
            cost = (exits[-1]["time"] - exits[0]["time"]) / (calls - 1)
            burst = median(b["time"] - a["time"] for a, b in pairwise(exits))
            shown = median(each["duration"] for each in exits)
            print(f"{level}, {name}: a call costs {burst * 1e6:.2f} us", end=" ")
            print(f"({cost * 1e6:.0f} us with the waits), and shows as {shown * 1e6:.2f} us")


def _exits(program, calls, options):
    with subprocess.Popen([program]) as process:
        try:
            argv = [NCAI, "trace", str(process.pid), "empty", "--json", "--lossless", *options]
            done = subprocess.run([*argv, f"-n{calls}"], capture_output=True, check=True)
        finally:
            process.kill()
    exits = [e for e in map(json.loads, done.stdout.splitlines()) if "duration" in e]
    if len(exits) != calls:
        raise AssertionError("calls are missing")
    return exits
