"""Attach to a JVM, every thread's mixed stack, and detach: how long it takes, and the pause."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from benchmarks.drivers import SETTLE_SECONDS
from benchmarks.stack_dumps import timed_dump
from support import java

WORKERS, DESCENTS = 32, 20
GOAL, LONGEST_PAUSE = 5, 0.050


def with_ncai(contenders, jvm):
    seconds, dump = timed_dump(contenders, jvm.pid, before=lambda: _longest_gap(jvm))
    frames = [frame for thread in dump["threads"] for frame in thread["frames"]]
    found = sum(frame.get("function") == "Service.descend" and "line" in frame for frame in frames)
    if found != WORKERS * DESCENTS or any(thread["truncated"] for thread in dump["threads"]):
        raise AssertionError(f"wrong answer: {found} frames of descend(), or a stack cut off")
    return seconds, _longest_gap(jvm)


def with_jhsdb(contenders, jvm):
    argv = [_home() / "bin/jhsdb", "jstack", "--mixed", "--pid", str(jvm.pid)]
    sleep(SETTLE_SECONDS)
    _longest_gap(jvm)
    start = perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True)
    seconds = perf_counter() - start
    found = len(re.findall(r"\bService\.descend\(", done.stdout))
    if done.returncode or len(set(re.findall(r'"pool-1-thread-\d+"', done.stdout))) != WORKERS:
        raise AssertionError(f"jhsdb failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    # It may lose its way in libc, and so do less work than we do.
    if found != WORKERS * DESCENTS:
        print(f"jhsdb showed {found} of {WORKERS * DESCENTS} frames of descend()", file=sys.stderr)
    return seconds, _longest_gap(jvm)


def undisturbed(contenders, jvm):
    """What the machine alone adds to a pause."""
    _longest_gap(jvm)
    sleep(SETTLE_SECONDS)
    return SETTLE_SECONDS, _longest_gap(jvm)


def main(contenders, rounds):
    seen = {with_ncai: [], with_jhsdb: [], undisturbed: []}
    argv = [str(_home() / "bin/java"), *java.SMALL, "-cp", str(java.classes("Service")), "Service"]
    version = subprocess.check_output([argv[0], "--version"], text=True).splitlines()[1]
    with java.Jvm(argv) as jvm:
        for _ in range(rounds):
            for contender, results in seen.items():
                results.append(contender(contenders, jvm))
    for contender, results in seen.items():
        each = " ".join(f"{seconds:.3f}/{pause:.3f}" for seconds, pause in results)
        print(f"Java stacks, {contender.__name__}, time/pause: {each}", file=sys.stderr)
    (ours, pause), (theirs, their_pause), (_, noise) = (
        map(median, zip(*results, strict=True)) for results in seen.values()
    )
    print(
        f"\n{version}\nJava stacks: {ours:.3f} s; jhsdb jstack --mixed {theirs:.3f} s,"
        f" {theirs / ours:.1f} times as long; goal {GOAL}: {_verdict(theirs >= GOAL * ours)}"
        f"\nLongest pause: {pause * 1000:.0f} ms; jhsdb {their_pause * 1000:.0f} ms;"
        f" with no debugger {noise * 1000:.0f} ms;"
        f" goal {LONGEST_PAUSE * 1000:.0f} ms: {_verdict(pause < LONGEST_PAUSE)}"
    )


def _home():
    """Not one of the tests' JDKs: their libjvm lacks a vtable without which jhsdb fails."""
    if home := os.environ.get("JAVA_HOME"):
        return Path(home)
    if jhsdb := shutil.which("jhsdb"):
        return Path(jhsdb).resolve().parents[1]
    raise SystemExit("java_stacks needs a JDK 17 or later with jhsdb: set JAVA_HOME")


def _longest_gap(jvm):
    """In seconds, since the last time that it was asked."""
    sleep(0.02)  # For the tick that ends a pause.
    jvm.tell()
    return int(jvm.hear()) / 1e6


def _verdict(is_met):
    return "met" if is_met else "MISSED"
