"""A program that obeys one command a line, and what it means for probes to leave no trace."""

import os
import select
import signal
import subprocess
from pathlib import Path

from support.cpu import CPU
from support.debuggee import Debuggee, asleep
from support.ledger import await_release, code_of, start_traceable
from support.programs import build
from support.server import PATIENCE

ARGUMENT = f"${CPU.argument}"
NEVER = f"{ARGUMENT} == -77"
COUNT = {"ignore": 1 << 30}
"""What makes a breakpoint only count."""


def host_program(*flags):
    return build("probe_host", "-g", "-O2", *flags)


def mappings(pid):
    """But for the heap and the stack, which grow."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [line for line in lines if not line.endswith(("[heap]", "[stack]"))]


def probe_at(target, where, **params):
    """A breakpoint that `auto` has given a probe."""
    made = target.break_at(where, **params)
    assert {each["mechanism"] for each in made["locations"]} == {"probe"}, made
    return made


def trap_at(target, where, **params):
    """Why `auto` has given that breakpoint a trap."""
    made = target.break_at(where, **params)
    [location] = made["locations"]
    assert location["mechanism"] == made["mechanism"] == "trap", made
    assert location["reason"] in made["message"]
    return location["reason"]


def points(target):
    return [point for each in target.call("probe.list")["functions"] for point in each["points"]]


def clear(target, *breakpoints):
    for each in breakpoints:
        target.call("breakpoint.clear", breakpoint=each["breakpoint"])


class Host:
    def __init__(self, program=None):
        self.process = start_traceable(
            [program or host_program()], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.pid = self.process.pid
        assert self.answer() == "ready"
        self.remember()

    def remember(self):
        asleep(self.process)
        self.code, self.mappings = code_of(self.pid), mappings(self.pid)
        self.descriptors = sorted(os.listdir(f"/proc/{self.pid}/fd"))

    def attach(self, wire, **params):
        params = {"probes": True, "suspend": False} | params
        return Debuggee(wire, wire.call("session.attach", pid=self.pid, **params))

    def tell(self, command):
        self.process.stdin.write(f"{command}\n".encode())

    def answer(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "it does not answer"
        line = self.process.stdout.readline().decode()
        assert line, f"it ended with {self.process.wait(PATIENCE)}"
        return line.strip()

    def ask(self, command):
        self.tell(command)
        return self.answer()

    def rest(self):
        """Ends its threads, which must have had right results, and says how many rounds ran."""
        rounds, wrong = map(int, self.ask("rest").split())
        assert not wrong
        return rounds

    def await_release(self):
        await_release(self.pid, self.code)

    def assert_as_before(self):
        self.await_release()
        assert mappings(self.pid) == self.mappings
        assert sorted(os.listdir(f"/proc/{self.pid}/fd")) == self.descriptors

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            if self.process.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)
