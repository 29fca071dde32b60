"""Each of Yama's settings, on a kernel that enforces them and that is ours to change."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from support.debuggee import Debuggee, asleep, proc_status
from support.programs import build
from support.server import QUICK_SERVE
from support.subject import PR_SET_PTRACER
from support.tenant import diagnose, refusal
from support.wire import Wire, dial

pytestmark = pytest.mark.spoils_guest

SETTING = Path("/proc/sys/kernel/yama/ptrace_scope")
PR_CAPBSET_DROP, CAP_SYS_PTRACE = 24, 19
PRCTL = ctypes.CDLL(None).prctl


def give_up_tracing():
    assert PRCTL(PR_CAPBSET_DROP, CAP_SYS_PTRACE, 0, 0, 0) == 0


@pytest.fixture
def start_peer():
    """Starts a process that only Yama can keep from a server without CAP_SYS_PTRACE."""
    started = []

    def start_peer(inviting=0):
        def prepare():
            give_up_tracing()
            PRCTL(PR_SET_PTRACER, ctypes.c_ulong(inviting), 0, 0, 0)

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([build("blocked")], preexec_fn=prepare, **pipes))
        assert started[-1].stdout.readline() == "ready\n"
        return asleep(started[-1])

    yield start_peer
    for process in started:
        with process:
            process.kill()


def attaches(wire, process):
    target = Debuggee(wire, wire.call("session.attach", pid=process.pid))
    assert proc_status(process.pid, "State") == "t"
    target.call("session.detach")


def test_each_scope_allows_what_it_should_and_a_refusal_names_it(
    wire, start_server, socket_dir, start_peer
):
    """One test, because the last scope lasts until the machine stops."""
    listen = ("--listen", f"unix:{socket_dir}/weak")
    server = start_server(*listen, command=QUICK_SERVE, preexec_fn=give_up_tracing)
    stranger, host = start_peer(), start_peer(inviting=server.pid)
    launch = {"argv": [build("calls"), "1", "1"]}
    with Wire(dial(server.address)) as weak:
        SETTING.write_text("0")
        attaches(weak, stranger)

        SETTING.write_text("1")
        message = refusal(weak, "ACCESS_DENIED", "yama", pid=stranger.pid)
        assert "kernel.yama.ptrace_scope from 1 to 0" in message
        assert "SYS_PTRACE" in message
        assert "PR_SET_PTRACER" in diagnose(weak)["yama"]["message"]
        attaches(weak, host)
        assert Debuggee(weak, weak.call("session.launch", **launch)).finish() == "total 1\n"
        attaches(wire, stranger)

        SETTING.write_text("2")
        assert "from 2 to 0" in refusal(weak, "ACCESS_DENIED", "yama", pid=host.pid)
        message = weak.fails("ACCESS_DENIED", "session.launch", **launch).message
        assert "kernel.yama.ptrace_scope is 2" in message
        assert "SYS_PTRACE" in message
        attaches(wire, stranger)

    SETTING.write_text("3")
    attaching = refusal(wire, "ACCESS_DENIED", "yama", pid=stranger.pid)
    launching = wire.fails("ACCESS_DENIED", "session.launch", **launch).message
    for message in (attaching, launching):
        assert "kernel.yama.ptrace_scope is 3" in message
        assert "reboot" in message
    for process in (stranger, host):
        assert process.communicate("\n")[0] == "read 1, epoll 1, signal 10\n"
