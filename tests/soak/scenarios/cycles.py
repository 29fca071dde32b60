"""Attach, break and detach under thread churn. Each cycle is a session of the same service."""

import os

from soak.debugging import cycle
from soak.rig import Row, count_harm, kilobytes
from support.debuggee import until
from support.ledger import Ledger
from support.wire import Wire, dial

# Python's allocator takes memory a page at a time, and fills its caches early on.
_WARM_UP = 50
_NOISE_KB = 512


def run(rig):
    def trial():
        with Ledger() as ledger:
            cycle(server, ledger.pid, "enter", rig.random)
            ledger.finish()

    cycles = rig.scaled(1000)
    with rig.server() as server:
        for _ in range(rig.scaled(_WARM_UP)):
            trial()
        memory_before, descriptors_before = _holdings(server)
        yield count_harm("targets harmed by attach, break, detach", cycles, trial)
        memory, descriptors = _holdings(server)
    grown, opened = memory - memory_before, descriptors - descriptors_before
    over = f"growth over {cycles:,} sessions"
    yield Row(f"memory {over}", f"{grown} kB", f"under {_NOISE_KB} kB", met=grown < _NOISE_KB)
    yield Row(f"descriptor {over}", str(opened), "0", met=opened <= 0)


def _holdings(server):
    """The service's, once no session is left and its only tracer is the spare."""
    with Wire(dial(server.address)) as wire:
        until(lambda: not wire.call("session.list")["sessions"], "the sessions to end")
        until(lambda: len(server.tracers()) == 1, "the tracers to exit")
        wire.call("session.list")
        return kilobytes(server.pid, "Anonymous"), len(os.listdir(f"/proc/{server.pid}/fd"))
