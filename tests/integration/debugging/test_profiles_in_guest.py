"""Sampling on the arm64 guest, whose kernel is Debian's. Few samples, as each is slow there."""

import ctypes
from pathlib import Path

import pytest

from support.profiles import commonest, program, tell
from support.server import QUICK_SERVE
from support.wire import Wire, dial

PR_CAPBSET_DROP, CAP_SYS_ADMIN, CAP_PERFMON = 24, 21, 38


@pytest.mark.only_on("aarch64", reason="needs pointer authentication")
def test_signed_return_addresses_and_a_signal_frame_are_unwound(wire, start):
    process = start(program("-mbranch-protection=standard"))
    number = wire.call("profile.start", pid=process.pid, frequency=49)["profile"]
    tell(process, "signal 300")
    names = commonest(wire.call("profile.stop", profile=number), "in_handler")["names"]
    assert names[0] == "_start"
    assert names.index("main") < names.index("interrupted") < names.index("handler")
    assert names[names.index("handler") :][:3] == ["handler", "in_handler", "leaf"]


@pytest.mark.spoils_guest
def test_the_refusal_names_the_setting(start, start_server, socket_dir):
    prctl = ctypes.CDLL(None).prctl

    def give_up_sampling():
        for capability in (CAP_SYS_ADMIN, CAP_PERFMON):
            assert prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0

    assert Path("/proc/sys/kernel/perf_event_paranoid").read_text() == "3\n"
    listen = ("--listen", f"unix:{socket_dir}/weak")
    server = start_server(*listen, command=QUICK_SERVE, preexec_fn=give_up_sampling)
    with Wire(dial(server.address)) as weak:
        message = weak.fails("ACCESS_DENIED", "profile.start", pid=start(program()).pid).message
    assert "kernel.perf_event_paranoid is 3" in message
    assert "CAP_PERFMON" in message
