"""Sampling at 99 Hz: what it costs the target, how many stacks are whole, and perf's opinion."""

import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median, quantiles
from time import sleep

import ncai
from benchmarks.drivers import SETTLE_SECONDS

MOST_SLOWDOWN, LEAST_COMPLETE = 0.02, 0.99
WINDOW_SECONDS, WINDOWS_A_ROUND, COMPARED_SECONDS = 1, 4, 30
SERVER = f"exec:{shlex.join([sys.executable, '-m', 'ncai', 'serve', '--stdio'])}"
SCRIPT = """
import json, re, sys, zlib
print(flush=True)
while True:
    text = json.dumps([{"a": n, "b": str(n)} for n in range(3000)])
    json.loads(text), zlib.compress(text.encode()), re.findall(r"\\d+", text)
"""


def verdict(met):
    return "met" if met else "MISSED"


def work(target, turns):
    print(turns, file=target.stdin, flush=True)
    return float(target.stdout.readline())


def slowdown(client, target, turns, rounds):
    """Each sampled window is set against its two neighbours, which takes out any drift."""
    ratios, before = [], work(target, turns)
    for _ in range(rounds * WINDOWS_A_ROUND):
        number = client.profile.start(pid=target.pid).profile
        sampled = work(target, turns)
        client.profile.stop(profile=number)
        sleep(SETTLE_SECONDS)  # The server starts a spare, which must not slow the baseline.
        after = work(target, turns)
        ratios.append(2 * sampled / (before + after) - 1)
        before = after
    low, _, high = quantiles(ratios)
    print(
        f"Slowdown: {median(ratios):.2%} (quartiles {low:.2%} and {high:.2%}, of {len(ratios)});"
        f" under {MOST_SLOWDOWN:.0%}: {verdict(median(ratios) < MOST_SLOWDOWN)}"
    )


def completeness(title, profile):
    names = [frame.function for frame in profile.frames]
    whole = sum(s.samples for s in profile.stacks if names[s.frames[-1]] == "_start")
    share = whole / profile.samples
    print(
        f"Stacks that reach _start, {title}: {share:.2%} of {profile.samples:,}, and {profile.lost}"
        f" lost; at least {LEAST_COMPLETE:.0%}: {verdict(share >= LEAST_COMPLETE)}"
    )


def hottest(profile):
    """perf's report goes by symbol, so an inlined call counts for its host."""
    frames, counts = profile.frames, Counter()
    for stack in profile.stacks:
        host = next(frames[n] for n in stack.frames if frames[n].kind != "inlined")
        counts[host.function or host.kind] += stack.samples
    return {name: count / profile.samples for name, count in counts.most_common(10)}


def perfs_hottest(data):
    report = ["perf", "report", "-i", data, "--stdio", "--no-children", "-g", "none", "-s", "sym"]
    text = subprocess.run(report, capture_output=True, text=True, check=True).stdout
    rows = [line.split() for line in text.splitlines() if line.strip() and line[0] != "#"]
    return {row[2]: float(row[0].rstrip("%")) / 100 for row in rows[:10]}


def against_perf(client, target, turns, folder):
    """Both watch the same run."""
    data = folder / "perf.data"
    record = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "99", "--call-graph", "dwarf"]
    number = client.profile.start(pid=target.pid).profile
    # It records for as long as `cat` runs.
    with subprocess.Popen(
        [*record, "-o", data, "-p", str(target.pid), "--", "cat"], stdin=subprocess.PIPE
    ):
        work(target, turns)
    profile = client.profile.stop(profile=number)
    completeness("C at -O2 without frame pointers", profile)
    ours, theirs = hottest(profile), perfs_hottest(data)
    shared = ours.keys() & theirs.keys()
    print(
        f"Ten hottest functions: {len(shared)} are perf's too, in"
        f" {'the same' if list(ours) == list(theirs) else 'another'} order, and no share differs by"
        f" more than {max(abs(ours[name] - theirs[name]) for name in shared):.1%};"
        f" the same ten: {verdict(len(shared) == 10)}"
    )


def main(rounds):
    print("\nSampling at 99 Hz")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory(prefix="ncai-") as folder, ncai.connect(SERVER) as client:
        program, source = Path(folder, "sampling"), Path(__file__).with_suffix(".c")
        flags = ["-O2", "-g", "-fomit-frame-pointer"]
        subprocess.run(["gcc", *flags, "-o", program, source], check=True)
        with subprocess.Popen([program], **pipes) as target:
            a_second = int(2000 / work(target, 2000))
            slowdown(client, target, a_second * WINDOW_SECONDS, rounds)
            against_perf(client, target, a_second * COMPARED_SECONDS, Path(folder))
        with subprocess.Popen([sys.executable, "-c", SCRIPT], **pipes) as python:
            try:
                python.stdout.readline()
                number = client.profile.start(pid=python.pid, duration=10).profile
                completeness("CPython", client.profile.stop(profile=number, wait=True))
            finally:
                python.kill()
