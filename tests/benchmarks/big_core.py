"""Opening a core of 2 GB and printing every stack with lines, beside gdb."""

import re
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from benchmarks.drivers import SETTLE_SECONDS
from benchmarks.stack_dumps import DESCENTS
from ncai._destination import destination
from ncai.cli.link import Link
from ncai.cli.stack_text import report

THREADS, MEGABYTES = 64, 2048
MOST_MEGABYTES = 150
_ENVIRONMENT = {"PATH": "/usr/bin"}


def main(contenders, rounds):
    with tempfile.TemporaryDirectory(prefix="ncai-core-") as folder:
        program, core = _crash(Path(folder))
        gdb = [contenders.gdb_program, "-nx", "-batch", "-iex", "set debuginfod enabled off"]
        gdb += ["-ex", "set print frame-arguments none", "-ex", "thread apply all backtrace"]
        gdb += [program, core]
        ours = [sys.executable, "-m", "ncai", "stack", "--core", core]
        runs = {
            "ncai, asking a running server": partial(_by_a_server, contenders, core),
            "ncai stack --core, starting a server": partial(_timed, ours, _check_ours),
            "gdb": partial(_timed, gdb, _check_gdbs),
        }
        times = {name: [] for name in runs}
        for _ in range(rounds):
            for name, run in runs.items():
                times[name].append(run())
        # In runs of their own, since watching takes time.
        our_peak, their_peak = _peak_megabytes(ours), _peak_megabytes(gdb)
        print(f"\nA core of {core.stat().st_size / 1e9:.2f} GB, with {THREADS} threads")
    theirs = median(times.pop("gdb"))
    print(f"gdb: {theirs:.2f} s, {their_peak:.0f} MB")
    for name, seen in times.items():
        print(
            f"{name}: {median(seen):.2f} s; no longer than gdb: {_verdict(median(seen) <= theirs)}"
        )
    verdict = _verdict(our_peak < MOST_MEGABYTES)
    print(f"command, service and tracer: {our_peak:.0f} MB; under {MOST_MEGABYTES}: {verdict}")


def _verdict(met):
    return "met" if met else "MISSED"


def _timed(argv, check):
    start = perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True, env=_ENVIRONMENT)
    seconds = perf_counter() - start
    check(done.stdout)
    return seconds


def _by_a_server(contenders, core):
    """From connecting to having the text. The server has not seen the core or its files before."""
    serve = [sys.executable, "-m", "ncai", "serve", "--listen", "tcp://127.0.0.1:0"]
    with contenders.server(serve, r"listening on (\S+)") as address:
        sleep(SETTLE_SECONDS)
        start = perf_counter()
        with Link(destination(address, contenders.token), print) as link:
            session, result, _ = link.pipeline(
                ("session.openCore", {"path": str(core)}),
                ("stack.dump", {}),
                ("session.detach", {}),
            )
        text = "\n".join(report(session["pid"], result["threads"]))
        seconds = perf_counter() - start
    _check_ours(text)
    return seconds


def _crash(folder):
    program, source = folder / "threads", Path(__file__).with_name("threads.c")
    subprocess.run(["gcc", "-O2", "-g", "-pthread", "-o", program, source], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, str(THREADS), str(MEGABYTES)], cwd=folder, **pipes) as process:
        process.stdout.readline()
        sleep(0.5)
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)
        process.send_signal(signal.SIGABRT)
        process.wait()
    cores = list(folder.glob("core*"))
    if not cores:
        raise AssertionError("no core was written: kernel.core_pattern must be `core`")
    return program, cores[0]


def _check_ours(output):
    """Threads that stand in the same place are shown once."""
    if f"{THREADS - 1} threads:" not in output or not re.search(r"main at .*threads.c:\d+", output):
        raise AssertionError(f"wrong answer: {output}")


def _check_gdbs(output):
    found = len(re.findall(r"^#.* descend \(.* at .*threads.c:\d+", output, re.MULTILINE))
    if found < THREADS * DESCENTS - 1:
        raise AssertionError(f"wrong answer: {found} frames of descend()")


def _peak_megabytes(argv):
    """The sum of each process's highest resident size, which counts shared pages repeatedly."""
    peaks = {}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=_ENVIRONMENT, **quiet) as process:
        while process.poll() is None:
            family = [process.pid]
            for pid in family:
                with suppress(OSError, TypeError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    peaks[pid] = int(re.search(r"VmHWM:\s+(\d+)", status)[1])
                    for children in Path(f"/proc/{pid}/task").glob("*/children"):
                        family += map(int, children.read_text().split())
            sleep(0.002)
    print("peaks in kB:", *peaks.values(), file=sys.stderr)
    return sum(peaks.values()) * 1024 / 1e6
