"""Attach to CPython, every thread's mixed stack, and detach, beside `py-spy dump --native`."""

import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from benchmarks.drivers import SETTLE_SECONDS
from benchmarks.stack_dumps import timed_dump
from support import cpython

BUILDS = {"3.13": "conda-forge's", "debian": "Debian's", "own": "the server's own"}
WORKERS, DESCENTS = 16, 20
PROGRAM = f"""
import http.server, json, queue, sys, threading

def descend(depth):
    if depth == 1:
        arrived.release()
        return queue.Queue().get()
    return descend(depth - 1) if depth % 5 else list(map(descend, [depth - 1]))

arrived = threading.Semaphore(0)
for _ in range({WORKERS}):
    threading.Thread(target=descend, args=[{DESCENTS}], daemon=True).start()
    arrived.acquire()
print("ready", flush=True)
sys.stdin.read()
"""


def with_ncai(contenders, pid, brief=True):
    """Like py-spy, it gives no lines for the interpreter's own frames."""
    seconds, dump = timed_dump(contenders, pid, brief=brief)
    frames = [frame for thread in dump["threads"] for frame in thread["frames"]]
    found = sum(frame.get("function") == "descend" and "line" in frame for frame in frames)
    if found != WORKERS * DESCENTS or any(thread["truncated"] for thread in dump["threads"]):
        raise AssertionError(f"wrong answer: {found} frames of descend(), or a stack cut off")
    return seconds


def with_ncai_in_full(contenders, pid):
    return with_ncai(contenders, pid, brief=False)


def with_py_spy(contenders, pid):
    argv = [Path(sys.executable).with_name("py-spy"), "dump", "--native", "--pid", str(pid)]
    sleep(SETTLE_SECONDS)
    start = perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True)
    seconds = perf_counter() - start
    if len(re.findall(r"\bdescend \(", done.stdout)) != WORKERS * DESCENTS:
        raise AssertionError(f"py-spy failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return seconds


def main(contenders, rounds):
    print()
    for build, whose in BUILDS.items():
        seen = {with_ncai: [], with_ncai_in_full: [], with_py_spy: []}
        with cpython.Python([cpython.python(build), "-I", "-c", PROGRAM]) as program:
            for _ in range(rounds):
                for contender, results in seen.items():
                    results.append(contender(contenders, program.pid))
        for contender, results in seen.items():
            each = " ".join(f"{seconds:.3f}" for seconds in results)
            print(f"Python stacks, {build}, {contender.__name__}: {each}", file=sys.stderr)
        brief, in_full, theirs = map(median, seen.values())
        ours = (
            f"{kind} {seconds:.3f} s, py-spy / ncai {theirs / seconds:.2f}:"
            f" {'met' if theirs >= seconds else 'MISSED'}"
            for kind, seconds in (("brief", brief), ("in full", in_full))
        )
        title = f"Python stacks, {whose} {cpython.config(build)['py_version']}"
        print(f"{title}: py-spy dump --native {theirs:.3f} s", *ours, sep="; ")
