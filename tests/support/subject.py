"""Fixtures for the client's tests: `subject.c`, built, and running by itself."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.programs import build

PR_SET_PTRACER = 0x59616D61


@pytest.fixture
def subject() -> Path:
    return Path(build("subject"))


@pytest.fixture
def echoer(subject: Path) -> Iterator[subprocess.Popen[bytes]]:
    """`subject echo`, which has echoed its first line and which our servers may attach to."""
    prctl, us = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())
    with subprocess.Popen(
        [subject, "echo"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        preexec_fn=lambda: prctl(PR_SET_PTRACER, us, 0, 0, 0),
    ) as process:
        try:
            process.stdin.write(b"ready\n")
            assert process.stdout.readline() == b"echo ready\n"
            yield process
        finally:
            process.kill()


def is_alive(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False
