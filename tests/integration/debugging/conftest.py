"""Targets: launched by the server, or started by the test for the server to attach to."""

import contextlib
import ctypes
import os
import subprocess

import pytest

from support.debuggee import Debuggee, await_settled
from support.probe_host import Host
from support.programs import build
from support.server import shared
from support.subject import PR_SET_PTRACER


@pytest.fixture(scope="session")
def shared_server():
    with shared() as server:
        yield server


@pytest.fixture
def server(shared_server):
    """One server for all these tests: each session has a tracer of its own anyway."""
    before = len(shared_server.log)
    yield shared_server
    assert "Traceback" not in shared_server.log[before:], shared_server.log[before:]


@pytest.fixture
def launch(wire):
    """Launches a program of tests/programs, or one given by its path."""

    def launch(program, *arguments, **params):
        argv = [program if "/" in program else build(program), *map(str, arguments)]
        return Debuggee(wire, wire.call("session.launch", argv=argv, **params))

    return launch


@pytest.fixture
def attach(wire):
    def attach(process, client=wire, **params):
        return Debuggee(client, client.call("session.attach", pid=process.pid, **params))

    return attach


@pytest.fixture
def start():
    """Starts a program outside the server, and waits for it to say that it is ready."""
    started = []
    prctl, us = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())

    def start(program, *arguments):
        argv = [program if "/" in program else build(program), *map(str, arguments)]
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Under Yama, this lets in the tracers that descend from us.
            preexec_fn=lambda: prctl(PR_SET_PTRACER, us, 0, 0, 0),
        )
        started.append(process)
        assert process.stdout.readline() == "ready\n"
        await_settled(process.pid)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def start_host():
    """Starts `probe_host.c`, or another program that obeys commands as it does."""
    with contextlib.ExitStack() as hosts:
        yield lambda program=None: hosts.enter_context(Host(program))
