"""Refusals that depend on the machine. A process of ours stands in for each kind of target."""

import os
import subprocess

import pytest

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import procfs, refusals
from ncai_server.process import attach

PF_KTHREAD = 0x00200000


@pytest.fixture
def pid():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


def test_a_kernel_thread_is_refused_before_anything_is_seized(pid, monkeypatch):
    assert attach.examine(pid).pid == pid
    read = procfs.read
    stat = b"%d (a) b (c) S 2 0 0 0 -1 %d 0 0" % (pid, PF_KTHREAD | 0x40)
    monkeypatch.setattr(
        procfs, "read", lambda who, name: stat if name == "stat" else read(who, name)
    )
    with pytest.raises(RpcError, match="kernel thread") as refusal:
        attach.examine(pid)
    assert refusal.value.code is Code.ACCESS_DENIED


@pytest.mark.parametrize(
    ("other_user", "yama", "cause", "remedy"),
    [
        (True, 0, "belongs to uid", "CAP_SYS_PTRACE"),
        (False, 1, "Yama", "ptrace_scope from 1 to 0"),
        (False, 3, "Yama", "reboot"),
    ],
)
def test_a_refusal_names_its_cause_and_the_remedy(
    pid, monkeypatch, other_user, yama, cause, remedy
):
    status = procfs.status(pid)
    monkeypatch.setattr(refusals, "_CAP_SYS_PTRACE", 0)
    monkeypatch.setattr(refusals, "_yama_scope", lambda: yama)
    monkeypatch.setattr(os, "geteuid", lambda: status.uid + other_user)
    error = refusals.not_permitted(pid, status)
    assert error.code is Code.ACCESS_DENIED
    assert cause in error.message
    assert remedy in error.message
