"""The sandbox of .NET's data-access library, and runtimes in which to replace the library."""

import contextlib
import re
import shutil
from pathlib import Path

from support import dotnet
from support.debuggee import proc_status, until

LIBRARY = "libmscordaccore.so"
SANDWICH = ["Deli.Sandwich.Inner", "Deli.Sandwich.Callback", "Deli.Sandwich.Outer"]


def children(tid):
    """Of one thread, zombies too."""
    return list(map(int, Path(f"/proc/{tid}/task/{tid}/children").read_text().split()))


def sandboxes(tracer):
    found = []
    for child in children(tracer):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += [child] if proc_status(child, "Name") == "ncai-dac" else []
    return found


def rights(pid):
    lines = (line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    status = {name: value.split() for name, value in lines}
    return {
        "users": set(map(int, status["Uid"])),
        "groups": set(map(int, status["Gid"] + status["Groups"])),
        "capabilities": {int(status[f"Cap{each}"][0], 16) for each in ("Inh", "Prm", "Eff", "Amb")},
        "confined": (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"]),
    }


def await_read(pid):
    """Until the main thread of `Sandwich` waits for its input."""
    until(lambda: Path(f"/proc/{pid}/syscall").read_text().startswith("0 0x0 "), "the read")


def main_stack(target):
    """Of `Sandwich`."""
    threads = target.call("stack.dump")["threads"]
    [main] = [each for each in threads if "sandwich_wait" in functions(each)]
    return main


def functions(stack):
    return [frame.get("function") for frame in stack["frames"]]


def is_whole(stack):
    named = [each for each in functions(stack) if each in SANDWICH]
    return named == SANDWICH and "runtimeProblem" not in stack and not stack["truncated"]


def stamp(release):
    data = (dotnet.framework(release) / LIBRARY).read_bytes()
    return re.search(rb"@\(#\)Version ([ -~]+)", data)[1].decode()


def copy_runtime(release, home):
    """Returns its framework's folder. What finds its neighbours by its real path is no link."""
    original = dotnet.framework(release)
    folder = home / original.relative_to(dotnet.home(release))
    folder.mkdir(parents=True)
    shutil.copy(dotnet.home(release) / "dotnet", home)
    shutil.copytree(dotnet.home(release) / "host", home / "host")
    for each in original.iterdir():
        if each.name in ("libcoreclr.so", "libhostpolicy.so"):
            shutil.copy(each, folder)
        else:
            (folder / each.name).symlink_to(each)
    return folder


def is_awaited(tracer):
    """Whether it sleeps in a `poll` of one descriptor for 100 ms, as for the sandbox's answer."""
    number, *arguments = Path(f"/proc/{tracer}/syscall").read_text().split()
    return number == "7" and arguments[1:3] == ["0x1", "0x64"]
