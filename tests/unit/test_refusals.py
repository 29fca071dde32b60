"""Refusals that depend on the machine. A process of ours stands in for each kind of target."""

import subprocess
from dataclasses import replace

import pytest

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import procfs, refusals, rights, trials
from ncai_server.process import attach
from support.debuggee import until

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
    ("other_user", "yama", "check", "cause", "remedy"),
    [
        (True, 0, "capabilities", "belongs to uid", "CAP_SYS_PTRACE"),
        (True, 1, "capabilities", "belongs to uid", "CAP_SYS_PTRACE"),
        (False, 1, "yama", "Yama", "ptrace_scope from 1 to 0"),
        (False, 3, "yama", "Yama", "reboot"),
        (False, 0, "capabilities", "security module", "apparmor=unconfined"),
    ],
)
def test_a_refusal_names_its_cause_and_the_remedy(
    pid, monkeypatch, other_user, yama, check, cause, remedy
):
    theirs = rights.Rights.of(pid)
    ours = replace(theirs, effective=0, uids=(theirs.uids[0] + other_user,) * 3)
    monkeypatch.setattr(rights, "ours", lambda: ours)
    monkeypatch.setattr(rights, "yama_scope", lambda: yama)
    monkeypatch.setattr(trials, "may_access", lambda tid: False)
    error = refusals.not_permitted(pid, pid)
    assert (error.code, error.check) == (Code.ACCESS_DENIED, check)
    assert cause in error.cause
    assert remedy in error.remedy


def test_the_auxiliary_vector_on_the_stack_is_the_kernels(pid):
    until(lambda: procfs.status(pid).state == "S", "it to start")
    expected = procfs.auxiliary_vector(pid)
    del expected[0]
    assert procfs._auxiliary_vector_on_stack(pid, procfs._PAIRS[8]) == expected
