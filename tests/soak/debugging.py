"""What the scenarios do to their targets."""

from contextlib import contextmanager

from support.debuggee import Debuggee
from support.wire import Wire, dial


@contextmanager
def attached(server, pid, **params):
    with Wire(dial(server.address)) as wire:
        yield Debuggee(wire, wire.call("session.attach", pid=pid, **params))


def cycle(server, pid, function, random):
    """Attaches, breaks, steps and detaches: from a stop, or with the breakpoint firing."""
    with attached(server, pid, suspend=random.random() < 0.5) as target:
        mechanism = random.choice(["trap", "trap", "hardware"])
        number = target.break_at(function, mechanism=mechanism)["breakpoint"]
        target.call("session.suspend")
        for _ in range(random.randint(1, 3)):
            stop = target.run()
            assert stop.get("breakpoints") == [number], stop
        target.step(stop["thread"], random.choice(["into", "over"]))
        if random.random() < 0.5:
            target.call("breakpoint.clear", breakpoint=number)
            target.break_at(function, mechanism=mechanism, suspend="none")
            target.call("session.resume")
            while target.wire.next_event("breakpoint")["suspended"] != "none":
                pass
        target.call("session.detach")


def keep_busy(target):
    """Leaves a ledger with one thread held, one in mid-step, and the rest hitting everything."""
    target.call("session.suspend")
    _, held, stepping, *_ = (each["thread"] for each in target.threads())
    target.break_at("mix", suspend="none")
    target.break_at(target.address("at_call"), suspend="none")
    target.break_at("enter", suspend="none", mechanism="hardware")
    target.call("watchpoint.set", expression="total", mode="write", suspend="none")
    target.call("session.resume", **{"except": [held, stepping]})
    target.call("thread.step", thread=stepping, mode="into", count=1 << 30)
    target.wire.next_event("watchpoint")
