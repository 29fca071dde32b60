"""One round of one workload, inside the process of one debugger's client.

Each driver brings the program to the workload's start, and prints how long the work then took.
"""

from importlib import import_module
from time import perf_counter, sleep

MARK = "seconds:"
SETTLE_SECONDS = 1


def run(debugger, workload, program, address):
    workload = import_module(f"benchmarks.workloads.{workload}")
    {"ncai": _ncai, "gdb": _gdb, "libdebug": _libdebug}[debugger](workload, program, address)


def _measure(workload, work, handle):
    # A server that has just started may still be warming up, as ncai does its spare tracer.
    sleep(SETTLE_SECONDS)
    start = perf_counter()
    answer = work(handle)
    seconds = perf_counter() - start
    if not workload.is_right(answer):
        raise AssertionError(f"{workload.TITLE}: wrong answer")
    print(MARK, seconds, flush=True)


def _ncai(workload, program, address):
    import ncai

    with ncai.launch([program, workload.START], address=address) as target:
        target.break_at(workload.START, temporary=True)
        target.run()
        _measure(workload, workload.with_ncai, target)


def _gdb(workload, program, address):
    import gdb

    for command in (
        "set debuginfod enabled off",
        "set sysroot /",
        "set breakpoint condition-evaluation target",
        "set breakpoint always-inserted on",
        "set trust-readonly-sections on",
        "set suppress-cli-notifications on",
        f'file "{program}"',
        f"target remote {address}",
        f"tbreak *{workload.START}",
        "continue",
    ):
        gdb.execute(command, to_string=True)
    _measure(workload, workload.with_gdb, gdb)
    gdb.execute("kill")


def _libdebug(workload, program, address):
    import libdebug

    libdebug.libcontext.sym_lvl = 3  # Higher levels fetch debug files from the network.
    debugger = libdebug.debugger([program, workload.START])
    debugger.run()
    try:
        start = debugger.breakpoint(workload.START, file="binary")
        debugger.cont()
        debugger.wait()
        start.disable()
        _measure(workload, workload.with_libdebug, debugger)
    finally:
        debugger.terminate()
