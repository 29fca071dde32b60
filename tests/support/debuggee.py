"""Shorthand for one session over a raw `Wire`."""

import time
from pathlib import Path

from support.cpu import CPU
from support.server import PATIENCE


def until(condition, what="the condition"):
    """Polls for what no event announces, such as a change in /proc."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)
    return result


def proc_status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def await_settled(pid):
    """Until its main thread blocks, or has spun for a while.

    A program that has just said "ready" may still be on its way out of that call.
    """

    def nanoseconds_run():
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])

    enough = nanoseconds_run() + 20_000_000
    until(lambda: proc_status(pid, "State") not in "Rt" or nanoseconds_run() > enough)


def asleep(process):
    """The process, once its main thread is blocked in a system call."""
    until(lambda: proc_status(process.pid, "State") == "S")
    return process


def raw_memory(pid, address, size):
    """As the CPU sees it, patches and all."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(address)
        return memory.read(size)


def has_trap(pid, address):
    return raw_memory(pid, address, len(CPU.trap)) == CPU.trap


class Debuggee:
    def __init__(self, wire, description):
        self.wire = wire
        self.description = description
        self.session = description["session"]
        self.pid = description["pid"]

    def call(self, method, /, **params):
        return self.wire.call(method, session=self.session, **params)

    def fails(self, name, method, /, **params):
        return self.wire.fails(name, method, session=self.session, **params)

    def address(self, name):
        return self.call("symbol.lookup", name=name)["symbols"][0]["address"]

    def break_at(self, where, **params):
        key = "function" if isinstance(where, str) else "address"
        return self.call("breakpoint.set", **{key: where}, **params)

    def run(self, **params):
        return self.call("session.resume", wait=True, **params)["event"]

    def run_to(self, where, **params):
        wanted = self.break_at(where, temporary=True)
        event = self.run(**params)
        assert wanted["breakpoint"] in event.get("breakpoints", ()), event
        return event

    def step(self, thread, mode="into", **params):
        return self.call("thread.step", thread=thread, mode=mode, wait=True, **params)["event"]

    def finish(self, exit_code=0):
        """Runs to the end, and returns all the output."""
        event = self.run()
        assert (event["kind"], event.get("exitCode")) == ("exit", exit_code), event
        return self.output()

    def events(self, *kinds):
        """Those received so far."""
        own = [event for event in self.wire.events if event["session"] == self.session]
        return [event for event in own if not kinds or event["kind"] in kinds]

    def output(self, stream="stdout"):
        chunks = [e["data"] for e in self.events("consoleOutput") if e["stream"] == stream]
        return b"".join(chunks).decode()

    def await_output(self, text):
        while text not in self.output():
            self.wire.receive()

    def read(self, address, size):
        return self.call("memory.read", address=address, size=size)["data"]

    def word(self, address):
        return int.from_bytes(self.read(address, self.description["wordSize"]), "little")

    def register(self, thread, name):
        return self.call("register.read", thread=thread, names=[name])["values"][name]

    def threads(self):
        return self.call("thread.list")["threads"]

    def hits(self):
        return [each["hits"] for each in self.call("breakpoint.list")["breakpoints"]]
