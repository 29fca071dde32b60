"""SIGKILL for a client, while its target hits breakpoints and watchpoints, and steps."""

import multiprocessing
import signal
import time

from soak.debugging import attached, keep_busy
from soak.rig import count_harm
from support.ledger import Ledger
from support.server import PATIENCE

_FORK = multiprocessing.get_context("fork")


def run(rig):
    def trial():
        with Ledger() as ledger:
            busy = _FORK.Event()
            client = _FORK.Process(target=_debug, args=(server, ledger.pid, busy))
            client.start()
            try:
                assert busy.wait(PATIENCE), "the client never got going"
                time.sleep(rig.random.uniform(0, 0.02))  # To vary the moment.
            finally:
                client.kill()
                client.join()
            assert client.exitcode == -signal.SIGKILL
            ledger.finish()

    with rig.server() as server:
        yield count_harm("targets harmed by SIGKILL of a client", rig.scaled(200), trial)


def _debug(server, pid, busy):
    with attached(server, pid) as target:
        keep_busy(target)
        busy.set()
        while True:
            target.call("stack.dump")
