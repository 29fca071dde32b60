"""Steered.cs, and a session on it."""

from contextlib import contextmanager

from support import dotnet, steered
from support.debuggee import Debuggee
from support.programs import SOURCES
from support.server import SLOWNESS

DEBUG = ("-optimize-",)
FAULTS = 9
"""The exceptions that the command `faults` catches."""
EAGER = {"TC_BackgroundWorkerTimeoutMs": 0, "TC_CallCountingDelayMs": 0}
"""Hot methods are compiled again without the usual delay."""
TIER1, READY_TO_RUN, OSR = 4, 5, 6


def line(marker, file="Steered.cs"):
    lines = (SOURCES / "dotnet" / file).read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if text.endswith(f"// {marker}"))


def at(method, marker):
    return f"Shop.Steered.{method}", line(marker)


def command(release, flags=()):
    return dotnet.command(release, "Steered", dotnet.native_library("steered"), flags=flags)


def worked(calls):
    return calls * (calls + 1)


class Steered(steered.Steered):
    def __init__(self, wire, clr):
        super().__init__(wire, clr)
        self.clr = clr

    def break_on(self, marker, file="Steered.cs", **params):
        return self.call("breakpoint.set", file=file, line=line(marker, file), **params)

    def versions(self, name):
        (method,) = self.call("runtime.findMethods", name=name)["methods"]
        return self.call("runtime.methodInfo", method=method["method"])["code"]


def outlast_a_call(target):
    """Its callback waits for a line. Cutting the call short would corrupt the runtime."""
    assert target.ask("native 1") == 3
    target.break_at("steered_call", temporary=True)
    call = {"thread": target.stop_in("native 4")["thread"], "function": "steered_call"}
    error = target.fails(
        "TIMEOUT", "thread.call", arguments=["callback", "99"], timeout=0.2 * SLOWNESS, **call
    )
    assert "inside the managed runtime" in str(error)
    target.clr.tell()
    assert target.answer() == 9


@contextmanager
def attached(wire, release, flags=(), argv=None, **settings):
    with dotnet.Clr(argv or command(release, flags), env=dotnet.environment(**settings)) as clr:
        yield Steered(wire, clr)


def launched(wire, release, **settings):
    env = dotnet.environment(**settings)
    return Debuggee(wire, wire.call("session.launch", argv=command(release), env=env))
