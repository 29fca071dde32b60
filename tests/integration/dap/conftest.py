"""Editors, each with an adapter of its own, and one server for them all."""

import contextlib
import ctypes
import os
import subprocess

import pytest

from support.dap import Editor, edited
from support.server import shared
from support.subject import PR_SET_PTRACER


@pytest.fixture(scope="session")
def shared_server():
    with shared() as server:
        yield server


@pytest.fixture
def server(shared_server):
    return shared_server


@pytest.fixture
def open_editor():
    with contextlib.ExitStack() as editors:

        def open_editor(*arguments, **options):
            editor = Editor(*arguments, **options)
            editors.callback(editor.close)
            return editor

        yield open_editor


@pytest.fixture
def editor(open_editor, server):
    return open_editor("--server", server.address).initialize()


@pytest.fixture
def launch(editor):
    """Launches `edited.c`. The editor has yet to say `configurationDone`."""
    return lambda *args, **settings: editor.start("launch", program=edited(), args=args, **settings)


@pytest.fixture
def service():
    """`edited lines`, running by itself. It calls `add` for each line that it reads."""
    prctl, us = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())
    with subprocess.Popen(
        [edited(), "lines"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: prctl(PR_SET_PTRACER, us, 0, 0, 0),
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()
