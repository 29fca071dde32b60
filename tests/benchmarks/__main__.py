"""Runs each workload with each debugger in turn, several times, and prints the median rates."""

import argparse
import os
import pkgutil
import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks import (
    big_core,
    commands,
    dotnet_stacks,
    java_stacks,
    python_stacks,
    sampling,
    stack_dumps,
    tracer_memory,
    workloads,
)
from benchmarks.contenders import Contenders

COLUMNS = ["Workload", "ncai", "gdb+gdbserver", "libdebug", "ncai / gdb", "ncai / libdebug", "Goal"]
MEMORY = "tracer_memory"


def main():
    rated = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    names = [*rated, *stack_dumps.WORKLOADS, "java_stacks", MEMORY, "help", "trace"]
    names += ["python_stacks", "dotnet_stacks", "sampling", "big_core"]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("peers", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"some of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(unknown)}")

    program = arguments.peers / "program"
    source = Path(__file__).with_name("program.c")
    subprocess.run(["gcc", "-O2", "-g", "-o", program, source], check=True)
    contenders = Contenders(arguments.peers, program)
    rows = [
        compare(import_module(f"benchmarks.workloads.{name}"), contenders, arguments.rounds)
        for name in arguments.workloads or names
        if name in rated
    ]
    dumps = [
        stack_dumps.compare(workload, contenders, arguments.peers / "threads", arguments.rounds)
        for name, workload in stack_dumps.WORKLOADS.items()
        if name in (arguments.workloads or names)
    ]
    print(f"\n{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}")
    print(f"{contenders.versions()}; medians of {arguments.rounds} rounds")
    for columns, table in ((COLUMNS, rows), (stack_dumps.COLUMNS, dumps)):
        if table:
            print()
            print_table([columns, ["---"] * len(columns), *table])
    if "java_stacks" in (arguments.workloads or names):
        java_stacks.main(contenders, arguments.rounds)
    if "python_stacks" in (arguments.workloads or names):
        python_stacks.main(contenders, arguments.rounds)
    if "dotnet_stacks" in (arguments.workloads or names):
        dotnet_stacks.main(contenders, arguments.rounds)
    if MEMORY in (arguments.workloads or names):
        tracer_memory.main()
    if "sampling" in (arguments.workloads or names):
        sampling.main(arguments.rounds)
    if "big_core" in (arguments.workloads or names):
        big_core.main(contenders, arguments.rounds)
    if "help" in (arguments.workloads or names):
        commands.help_time()
    if "trace" in (arguments.workloads or names):
        commands.traced_calls(arguments.peers)


def compare(workload, contenders, rounds):
    # Taking turns spreads any drift of the machine over all three.
    rates = {contenders.ncai: [], contenders.gdb: [], contenders.libdebug: []}
    for _ in range(rounds):
        for contender, seen in rates.items():
            own = workload
            if contender != contenders.ncai and hasattr(workload, "PEERS_RUN"):
                own = import_module(f"benchmarks.workloads.{workload.PEERS_RUN}")
            seen.append(own.AMOUNT / contender(own))
    for contender, seen in rates.items():
        each = " ".join(f"{rate:,.0f}" for rate in seen)
        print(f"{workload.TITLE}, {contender.__name__}: {each}", file=sys.stderr)
    ours, gdb, libdebug = map(median, rates.values())
    goals = [
        (workload.GOAL, "gdb", gdb),
        (getattr(workload, "GOAL_LIBDEBUG", None), "libdebug", libdebug),
    ]
    return [
        workload.TITLE,
        *(f"{rate:,.0f} {workload.UNIT}/s" for rate in (ours, gdb, libdebug)),
        *(f"{ours / theirs:.2f}" for theirs in (gdb, libdebug)),
        "; ".join(
            f"{goal} x {peer}: {'met' if ours >= goal * theirs else 'MISSED'}"
            for goal, peer, theirs in goals
            if goal
        ),
    ]


def print_table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")


main()
