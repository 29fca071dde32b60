"""Stacks from the server, and from the debuggers that serve as oracles."""

import json
import re
import subprocess
from pathlib import Path

from support.debuggee import until

_IN_GDB = """
import gdb, json
def frames(frame):
    while frame:
        place = frame.find_sal()
        yield {
            "pc": frame.pc(),
            "function": frame.name(),
            "file": place.symtab and place.symtab.filename,
            "line": place.line or None,
            "inlined": frame.type() == gdb.INLINE_FRAME,
            "synthesized": frame.type() == gdb.TAILCALL_FRAME,
            "signal": frame.type() == gdb.SIGTRAMP_FRAME,
            "sp": int(frame.read_register("sp")),
        }
        frame = frame.older()
stacks = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    stacks[thread.ptid[1]] = list(frames(gdb.newest_frame()))
print("stacks:", json.dumps(stacks))
"""


def await_sleep(process):
    """Until every thread is blocked, so that each debugger in turn sees the same stacks."""

    def asleep():
        stats = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return all(stat.read_bytes().rpartition(b")")[2].split()[0] == b"S" for stat in stats)

    until(asleep, "every thread to block")
    return process


def by_gdb(process):
    settings = ["debuginfod enabled off", "auto-load off", "backtrace past-main on"]
    settings += ["backtrace past-entry on"]
    argv = ["gdb", "-nx", "-batch", *(word for s in settings for word in ("-iex", f"set {s}"))]
    argv += ["-p", str(await_sleep(process).pid), "-ex", f"python exec({_IN_GDB!r})"]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    found = re.search(r"^stacks: (.*)", done.stdout, re.MULTILINE)
    assert found, done.stdout + done.stderr
    return {int(thread): frames for thread, frames in json.loads(found[1]).items()}


def by_eu_stack(process):
    """The pc of each native frame."""
    argv = ["eu-stack", "--quiet", "-n", "0", "-p", str(await_sleep(process).pid)]
    output = subprocess.run(argv, capture_output=True, text=True, env={"PATH": "/usr/bin"}).stdout
    return {
        int(thread): [int(pc, 16) for pc in re.findall(r"0x\w+", frames)]
        for thread, frames in re.findall(r"TID (\d+):\n((?:#.*\n)*)", output)
    }


def native(frames):
    return [frame for frame in frames if not frame["inlined"] and not frame["synthesized"]]


def own(frames):
    """Those of a program in tests/programs, without libc's and the start-up code's."""
    theirs = ("libc.so.6", "[vdso]", None)
    return [
        f for f in frames if f.get("moduleName") not in theirs and f.get("function") != "_start"
    ]


def names(frames):
    return [frame.get("function") for frame in frames]
