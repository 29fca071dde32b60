"""Attach, every thread's stack with lines, and detach: over a slow link, and with many threads."""

import re
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from typing import NamedTuple

from benchmarks.delay import far_away
from benchmarks.drivers import MARK, SETTLE_SECONDS
from ncai._destination import destination
from ncai.cli.link import Link

ROUND_TRIP = 0.020
DESCENTS = 20
"""Frames of descend() in each thread. The main one has one fewer."""

_IN_GDB = """
import time
for command in ("set debuginfod enabled off", "set sysroot /", "set trust-readonly-sections on",
                "set print frame-arguments none", "set print entry-values no"):
    gdb.execute(command)
start = time.perf_counter()
for command in ("file {program}", "target extended-remote 127.0.0.1:{port}", "attach {pid}",
                "thread apply all backtrace", "detach"):
    gdb.execute(command)
print("{mark}", time.perf_counter() - start)
"""


class Target(NamedTuple):
    program: Path
    pid: int
    threads: int

    def check(self, frames_with_lines):
        if frames_with_lines != self.threads * DESCENTS - 1:
            raise AssertionError(f"wrong answer: {frames_with_lines} frames of descend()")


def timed_dump(contenders, pid, round_trip=0, before=lambda: None, **params):
    serve = [sys.executable, "-m", "ncai", "serve", "--listen", "tcp://127.0.0.1:0"]
    with (
        contenders.server(serve, r"listening on \S+:(\d+)") as port,
        _link(int(port), round_trip) as port,
    ):
        sleep(SETTLE_SECONDS)
        before()
        start = perf_counter()
        with Link(destination(f"tcp://127.0.0.1:{port}", contenders.token), print) as link:
            _, result, _ = link.pipeline(
                ("session.attach", {"pid": pid, "suspend": False}),
                ("stack.dump", params),
                ("session.detach", {}),
            )
        return perf_counter() - start, result


def with_ncai(contenders, target, round_trip=0):
    seconds, result = timed_dump(contenders, target.pid, round_trip)
    frames = [frame for thread in result["threads"] for frame in thread["frames"]]
    target.check(sum(frame.get("function") == "descend" and "line" in frame for frame in frames))
    return seconds


def with_far_ncai(contenders, target):
    return with_ncai(contenders, target, ROUND_TRIP)


def with_far_gdb(contenders, target):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    serve = [contenders.gdbserver, "--once", "--multi", address]
    with (
        contenders.server(serve, r"Listening on port (\d+)") as port,
        _link(int(port), ROUND_TRIP) as port,
    ):
        code = _IN_GDB.format(program=target.program, port=port, pid=target.pid, mark=MARK)
        output = _output([contenders.gdb_program, "-nx", "-batch", "-ex", f"python exec({code!r})"])
    target.check(len(re.findall(r"^#.* descend \(.* at .*threads.c:\d+", output, re.MULTILINE)))
    return float(re.search(rf"^{MARK} (\S+)$", output, re.MULTILINE)[1])


def with_eu_stack(contenders, target):
    start = perf_counter()
    output = _output(["eu-stack", "--source", "--pid", str(target.pid)])
    seconds = perf_counter() - start
    target.check(len(re.findall(r" descend\n.*threads.c:\d+", output)))
    return seconds


class Workload(NamedTuple):
    title: str
    threads: int
    ours: Callable
    peer: str
    theirs: Callable
    goal: int


WORKLOADS = {
    "far_away": Workload("Far away", 16, with_far_ncai, "gdb+gdbserver", with_far_gdb, 30),
    "many_threads": Workload("Many threads", 1000, with_ncai, "eu-stack", with_eu_stack, 1),
}
COLUMNS = ["Workload", "ncai", "Peer", "Peer's time", "Peer / ncai", "Goal"]


def compare(workload, contenders, program, rounds):
    """One row under `COLUMNS`."""
    times = {workload.ours: [], workload.theirs: []}
    with _blocked(program, workload.threads) as target:
        for _ in range(rounds):
            for contender, seen in times.items():
                seen.append(contender(contenders, target))
    for name, seen in zip(("ncai", workload.peer), times.values(), strict=True):
        print(f"{workload.title}, {name}:", *(f"{each:.3f}" for each in seen), file=sys.stderr)
    ours, theirs = map(median, times.values())
    verdict = "met" if theirs >= workload.goal * ours else "MISSED"
    figures = [f"{ours:.3f} s", workload.peer, f"{theirs:.3f} s", f"{theirs / ours:.2f}"]
    return [workload.title, *figures, f"{workload.goal} x {workload.peer}: {verdict}"]


@contextmanager
def _blocked(program, threads):
    source = Path(__file__).with_name("threads.c")
    subprocess.run(["gcc", "-O2", "-g", "-pthread", "-o", program, source], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, str(threads)], **pipes) as process:
        process.stdout.readline()
        yield Target(program, process.pid, threads)


@contextmanager
def _link(port, round_trip):
    if round_trip:
        with far_away(port, round_trip) as near:
            yield near
    else:
        yield port


def _output(argv):
    # Without DEBUGINFOD_URLS, so that no peer waits for a download.
    return subprocess.run(argv, capture_output=True, text=True, env={"PATH": "/usr/bin"}).stdout
