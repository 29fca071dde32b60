"""A stand-in for a user's machine: the files of this one, but its own processes and network.

A list of its processes is short and known, and closing it ends them all. It needs root.
"""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from support.debuggee import until
from support.programs import SOURCES
from support.server import PATIENCE, environment

NCAI = Path(sys.executable).with_name("ncai")


class Machine:
    def __init__(self, host):
        self.host = host
        # Bash reaps orphans, and ends when our end of its input closes, however we end.
        init = ["unshare", "--pid", "--fork", "--mount-proc", "bash", "-c", "echo; read"]
        self._init = subprocess.Popen(
            host.command(*init), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._started = []
        assert self._init.stdout.readline(), "unshare failed"

    def command(self, *argv, cwd="/"):
        at = f"/proc/{self._init.pid}/ns"
        inside = [f"--pid={at}/pid_for_children", f"--mount={at}/mnt", f"--net={at}/net"]
        return ["nsenter", *inside, "env", f"--chdir={cwd}", *map(str, argv)]

    def start(self, *argv, cwd="/", **popen):
        usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "env": environment()}
        self._started.append(subprocess.Popen(self.command(*argv, cwd=cwd), **usual | popen))
        return self._started[-1]

    def processes(self):
        """The fields of /proc/PID/status, by pid."""
        found = {}
        for status in Path(f"/proc/{self._init.pid}/root/proc").glob("[0-9]*/status"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                pairs = (line.partition(":") for line in status.read_text().splitlines())
                found[int(status.parent.name)] = {key: value.strip() for key, _, value in pairs}
        return found

    def named(self, name):
        """The pids of the processes with this name."""
        return [pid for pid, status in self.processes().items() if status["Name"] == name]

    def expect_free(self, pid):
        until(lambda: self.processes()[pid]["TracerPid"] == "0", "the detach")
        until(lambda: self.processes()[pid]["State"].startswith("S"), "it to run on")

    def kill(self, pid):
        subprocess.run(self.command("bash", "-c", f"kill -KILL {pid}"), check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._init.communicate(timeout=PATIENCE)
        for process in self._started:
            process.communicate(timeout=PATIENCE)


def shop(folder, *flags):
    """Makes `folder` a user's project: orders.c, built there as `orders`."""
    folder.mkdir(parents=True)
    shutil.copy(SOURCES / "orders.c", folder)
    subprocess.run(["gcc", "-g", "-o", "orders", "orders.c", *flags], cwd=folder, check=True)
    return folder


def run_orders(machine, project):
    """The pid of a new `orders`, which never ends."""
    process = machine.start(project / "orders", "forever", stdout=subprocess.PIPE)
    assert process.stdout.readline().startswith(b"order")
    return max(machine.named("orders"))


def line_with(text):
    """Markers would show in the editors, and in the screenshot."""
    lines = (SOURCES / "orders.c").read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if text in line]
    return number
