"""How long `ncai --help` takes, and what `ncai trace` adds to a call."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

GOAL_MS = 150
NCAI = Path(sys.executable).with_name("ncai")
CALLS = 2000
PROGRAM = """
#include <sys/prctl.h>
__attribute__((noipa)) int empty(int n) { return n; }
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
        with subprocess.Popen([program]) as process:
            try:
                argv = [NCAI, "trace", str(process.pid), "empty", "--json", "--lossless"]
                done = subprocess.run([*argv, f"-n{CALLS}"], capture_output=True, check=True)
            finally:
                process.kill()
        exits = [e for e in map(json.loads, done.stdout.splitlines()) if "duration" in e]
        if len(exits) != CALLS:
            raise AssertionError("calls are missing")
        cost = (exits[-1]["time"] - exits[0]["time"]) / (CALLS - 1)
        shown = median(each["duration"] for each in exits)
        print(f"{level}: a call costs {cost * 1e6:.0f} us, and shows as {shown * 1e6:.0f} us")
