"""The peak memory of a tracer that has read CPython's stacks and all their variables."""

import os
import sys
from pathlib import Path

import ncai

GOAL_MB = 80
INTERPRETERS = (sys.executable, "/usr/bin/python3")
SCRIPT = "import json, os; json.dumps([{1}], default=lambda _: sorted([1], key=os.strerror))"


def status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def measure(python):
    with ncai.launch([python, "-c", SCRIPT]) as target:
        tracer = status(target.pid, "TracerPid")
        before = status(tracer, "VmRSS")
        point = target.break_at("os_strerror")
        stop = target.run()
        if stop.ended or stop.frame.line is None:
            return f"{python}: not measured, since it has no debug information"
        point.clear()
        stack = stop.thread.stack()
        variables = [v for frame in stack if frame.line for v in frame.variables().values()]
        children = [child for variable in variables for child in variable.children(count=100)]
        if stop.evaluate('PyList_Type.tp_name == "list"').value != 1:
            raise AssertionError("wrong answer")
        peak, private = (status(tracer, field) * 1024 / 1e6 for field in ("VmHWM", "RssAnon"))
    return (
        f"{python}: {peak:.1f} MB at its peak ({before * 1024 / 1e6:.0f} MB after launch, "
        f"{private:.0f} MB not backed by files) for {len(stack)} frames, "
        f"{len(variables)} variables and {len(children)} children; "
        f"under {GOAL_MB} MB: {'met' if peak < GOAL_MB else 'MISSED'}"
    )


def main():
    print("\nTracer memory")
    for python in dict.fromkeys(map(os.path.realpath, INTERPRETERS)):
        if os.path.exists(python):
            print(measure(python))
