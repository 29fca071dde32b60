"""Attach, break and detach under thread churn. Each cycle is a session of the same service."""

import os
from itertools import count, pairwise

from soak.debugging import cycle
from soak.rig import Row, count_harm, kilobytes
from support.debuggee import until
from support.ledger import Ledger
from support.wire import Wire, dial

# Python's allocator takes memory a page at a time, and fills its caches early on.
_WARM_UP = 50
_NOISE_KB = 128
_STRETCHES = 20


def run(rig):
    cycles = rig.scaled(1000)
    numbers, samples = count(), []

    def trial():
        with Ledger() as ledger:
            cycle(server, ledger.pid, "enter", rig.random)
            ledger.finish()

    def sampled_trial():
        if next(numbers) % max(1, cycles // _STRETCHES) == 0:
            samples.append(_holdings(server))
        trial()

    with rig.server() as server:
        for _ in range(rig.scaled(_WARM_UP)):
            trial()
        yield count_harm("targets harmed by attach, break, detach", cycles, sampled_trial)
        samples.append(_holdings(server))
    memory, descriptors = zip(*samples, strict=True)
    grown, opened = memory[-1] - memory[0], descriptors[-1] - descriptors[0]
    # Python's table of interned strings may double once, by 532 kB, whenever the names that come
    # and go have used up its free slots. A leak shows in the other stretches too.
    steady = grown - max(0, *(after - before for before, after in pairwise(memory)))
    over = f"growth over {cycles:,} sessions"
    yield Row(f"memory {over}", f"{grown} kB")
    goal = f"under {_NOISE_KB} kB"
    yield Row("the same without its largest step", f"{steady} kB", goal, met=steady < _NOISE_KB)
    yield Row(f"descriptor {over}", str(opened), "0", met=opened <= 0)


def _holdings(server):
    """The service's, once no session is left and its only tracer is the spare."""
    with Wire(dial(server.address)) as wire:
        until(lambda: not wire.call("session.list")["sessions"], "the sessions to end")
        until(lambda: len(server.tracers()) == 1, "the tracers to exit")
        wire.call("session.list")
        return kilobytes(server.pid, "Anonymous"), len(os.listdir(f"/proc/{server.pid}/fd"))
