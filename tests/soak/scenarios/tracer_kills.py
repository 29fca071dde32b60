"""How often a target survives SIGKILL of its tracer. This measures, and has no goal."""

import os
import signal
import time

from soak.debugging import attached, keep_busy
from soak.rig import Row
from support.debuggee import proc_status
from support.ledger import Ledger


def _suspended(target):
    target.break_at("mix")
    target.call("watchpoint.set", expression="total", mode="write")
    return target.run()


def _after_a_step(target):
    target.step(_suspended(target)["thread"])


def _armed_but_quiet(target):
    target.break_at("never")
    target.call("watchpoint.set", expression="untouched", mode="write")
    target.call("session.resume")


STATES = {
    "suspended": _suspended,
    "after a step": _after_a_step,
    "armed but quiet": _armed_but_quiet,
    "with traps firing": keep_busy,
}


def run(rig):
    trials = rig.scaled(25)
    with rig.server() as server:
        for state, arrange in STATES.items():
            survived = sum(_survives(rig, server, arrange) for _ in range(trials))
            yield Row(f"survive SIGKILL of the tracer, {state}", f"{survived} of {trials}")


def _survives(rig, server, arrange):
    with Ledger() as ledger, attached(server, ledger.pid) as target:
        arrange(target)
        time.sleep(rig.random.uniform(0.1, 0.15))  # As a person would pause.
        tracer = int(proc_status(ledger.pid, "TracerPid"))
        assert tracer in server.tracers()
        os.kill(tracer, signal.SIGKILL)
        assert target.wire.next_event("detach")["reason"] == "tracerLost"
        try:
            ledger.finish()
        except (AssertionError, OSError):
            return False
        return True
