"""Attaching, looking and detaching while the target is in the middle of something."""

import ctypes
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.debuggee import proc_status, until

SI_QUEUE = -1


def states(process):
    return {proc_status(tid, "State") for tid in os.listdir(f"/proc/{process.pid}/task")}


@pytest.mark.parametrize("last", [signal.SIGSTOP, signal.SIGCONT], ids=lambda each: each.name)
def test_attach_completes_amid_job_control_and_the_last_signal_holds(start, attach, last):
    process = start("spinners", 2)

    def stop_and_continue(over):
        while not over.wait(0.0005):
            process.send_signal(signal.SIGSTOP)
            over.wait(0.0005)
            process.send_signal(signal.SIGCONT)
        process.send_signal(last)

    for _ in range(3):
        over = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            storm = pool.submit(stop_and_continue, over)
            try:
                target = attach(process)
            finally:
                over.set()
            storm.result()
        assert (len(target.threads()), target.description["unstopped"]) == (3, [])
        target.call("session.detach")
        if last == signal.SIGSTOP:
            until(lambda: states(process) == {"T"})
            process.send_signal(signal.SIGCONT)
    assert process.communicate("\n")[0] == "0 wrong\n"


def test_no_part_of_the_server_can_be_attached(start, attach, server, wire):
    process = start("spinners", 0)
    attach(process)
    for pid in (server.pid, int(proc_status(process.pid, "TracerPid"))):
        assert "this server" in wire.fails("ACCESS_DENIED", "session.attach", pid=pid).message


@pytest.mark.parametrize(("scene", "site"), [("fault", "load"), ("call", "at_call")])
def test_a_signal_frame_or_return_address_made_under_a_breakpoint_outlives_the_session(
    start, attach, scene, site
):
    process = start("lingering", scene)
    target = attach(process, suspend=False)
    target.break_at(target.address(site), suspend="none", mechanism="trap")
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "lingering\n"
    target.call("session.detach")
    assert len(target.events("breakpoint")) == 1
    assert process.communicate("\n")[0] == "got 42\n"


def test_a_thread_that_stopped_inside_relocated_code_finishes_after_detach(start, attach):
    process = start("lingering", "fault")
    target = attach(process)
    target.call("signal.setPolicy", signal="SIGSEGV", suspend="all")
    load = target.address("load")
    target.break_at(load, suspend="none", mechanism="trap")
    process.stdin.write("\n")
    process.stdin.flush()
    stop = target.run()
    assert (stop["name"], stop["address"]) == ("SIGSEGV", load)
    target.call("session.detach")
    assert process.communicate("\n")[0] == "lingering\ngot 42\n"


def test_intercepted_and_pending_signals_keep_their_siginfo_and_order_at_detach(start, attach):
    process = start("lingering", "call")
    target = attach(process, suspend=False)
    target.call("signal.setPolicy", signal="SIGRTMIN", suspend="all")
    for value in (11, 22, 33):
        assert ctypes.CDLL(None).sigqueue(process.pid, signal.SIGRTMIN, ctypes.c_long(value)) == 0
    target.wire.next_event("signal")
    target.call("session.detach")
    assert process.communicate("\n\n")[0].splitlines() == [
        *(f"code {SI_QUEUE}, sender {os.getpid()}, value {value}" for value in (11, 22, 33)),
        "lingering",
        "got 42",
    ]


def test_a_thread_that_is_entering_sigreturn_has_its_whole_stack(launch):
    target = launch("signals", "raise")
    chosen = {"kind": "syscall", "syscalls": ["rt_sigreturn"]}
    target.call("event.setMode", **chosen, enabled=True, suspend="all")
    assert target.run()["phase"] == "entry"
    frames = target.call("stack.trace", thread=target.pid)["frames"]
    assert frames[0]["kind"] == "signal"
    assert "main" in [frame.get("function") for frame in frames]
