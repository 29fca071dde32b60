"""A real server on loopback, asked questions without a pause while it is debugged."""

import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from soak.debugging import cycle
from soak.rig import Row, count_harm
from support.debuggee import until
from support.ledger import await_release, code_of, start_traceable
from support.server import PATIENCE

_MOST_REQUESTS = 2_000_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(argv, listening):
    """`listening` must be a sign from this very process: another may have taken its port."""
    with start_traceable(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: process.poll() is not None or listening(), f"{argv[0]} to start")
            assert process.poll() is None, f"{argv[0]} exited with {process.returncode}"
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def debug_under_load(rig, pid, function, port, exchange):
    """`exchange(stream, n)` makes the nth request, and says whether its answer is right."""
    over = threading.Event()

    def ask():
        asked = wrong = 0
        with (
            socket.create_connection(("127.0.0.1", port), PATIENCE) as connection,
            connection.makefile("rwb") as stream,
        ):
            while asked < _MOST_REQUESTS and not over.wait(0.0005):
                asked += 1
                wrong += not exchange(stream, asked)
        return asked, wrong

    def trial():
        cycle(server, pid, function, rig.random)
        await_release(pid, code)

    code = code_of(pid)
    with rig.server() as server, ThreadPoolExecutor(1) as pool:
        load = pool.submit(ask)
        try:
            harm = count_harm("attach, break, detach cycles that did harm", rig.scaled(50), trial)
        finally:
            over.set()
        yield harm
        asked, wrong = load.result()
    yield Row("wrong answers meanwhile", f"{wrong} of {asked:,}", "0", met=asked > 0 and not wrong)
