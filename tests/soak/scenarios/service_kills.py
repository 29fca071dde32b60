"""SIGKILL for the service, while its target hits breakpoints and watchpoints, and steps."""

import signal
import time

from soak.debugging import attached, keep_busy
from soak.rig import count_harm
from support.debuggee import until
from support.ledger import Ledger
from support.subject import is_alive


def run(rig):
    def trial():
        with Ledger() as ledger, rig.server() as server, attached(server, ledger.pid) as target:
            keep_busy(target)
            tracers = server.tracers()
            time.sleep(rig.random.uniform(0, 0.02))  # To vary the moment.
            assert server.stop(signal.SIGKILL) == -signal.SIGKILL
            ledger.finish()
            until(lambda: not any(map(is_alive, tracers)), "the tracers to exit")

    yield count_harm("targets harmed by SIGKILL of the service", rig.scaled(200), trial)
