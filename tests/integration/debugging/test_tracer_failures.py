"""A tracer crashes, hangs or is killed."""

import os
import signal

import pytest

from support.cpu import CPU
from support.debuggee import Debuggee, has_trap, proc_status, raw_memory, until
from support.server import Server
from support.wire import Wire, dial


def code_of(target, name):
    address = target.address(name)
    regions = target.call("memory.map")["regions"]
    region = next(each for each in regions if 0 <= address - each["address"] < each["size"])
    return region["address"], region["size"]


def lose_tracer(target, number=signal.SIGKILL):
    os.kill(int(proc_status(target.pid, "TracerPid")), number)
    assert target.wire.next_event("detach")["reason"] == "tracerLost"


def await_parking(target, address):
    until(lambda: not has_trap(target.pid, address), "the traps to be lifted")
    target.call("thread.list")


@pytest.mark.parametrize("steps", [0, 3])
def test_a_suspended_process_survives_with_hot_points_armed(start, attach, steps):
    process = start("spinners", 3)
    target = attach(process)
    code, tick = code_of(target, "tick"), target.address("tick")
    original = raw_memory(process.pid, *code)
    target.break_at("tick")
    thread = [target.run() for _ in range(5)][-1]["thread"]
    target.call("watchpoint.set", address=target.address("ticks") + 120, size=8, mode="write")
    for _ in range(steps):
        target.step(thread)
    target.break_at("spin", mechanism="hardware")
    target.call("watchpoint.set", address=target.address("ticks"), size=8, mode="write")
    target.break_at("brief")
    await_parking(target, target.address("brief"))
    assert not has_trap(process.pid, tick)
    lose_tracer(target)
    assert raw_memory(process.pid, *code) == original
    assert process.communicate("\n")[0] == "0 wrong\n"


def test_a_parked_process_is_armed_again_before_it_runs(launch):
    target = launch("data")
    target.run_to("ready")
    target.call("watchpoint.set", address=target.address("watched"), size=1, mode="write")
    target.break_at("answer")
    for kind in ("watchpoint", "breakpoint"):
        await_parking(target, target.address("answer"))
        assert target.run()["kind"] == kind


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGSTOP], ids=["killed", "crashed", "hung"]
)
def test_a_running_process_is_repaired_while_other_sessions_are_served(
    start, attach, launch, number
):
    other, process = launch("calls", 1, 1), start("blocked")
    target = attach(process, suspend=False)
    code = code_of(target, "raw_read")
    original = raw_memory(process.pid, *code)
    target.break_at("pthread_kill")
    target.break_at(target.address("read_syscall") + CPU.syscall_size)
    target.break_at("pthread_join", mechanism="hardware")
    target.call("watchpoint.set", address=target.address("wake"), size=8, mode="access")
    tracer = int(proc_status(process.pid, "TracerPid"))
    os.kill(tracer, number)
    assert other.run_to("work")["session"] == other.session
    assert until(lambda: other.threads() and target.events("detach"))[0]["reason"] == "tracerLost"
    assert raw_memory(process.pid, *code) == original
    assert process.communicate("\n")[0] == "read 1, epoll 1, signal 10\n"


def test_a_signal_that_was_being_held_is_not_lost_with_the_tracer(start, attach):
    process = start("signals", "repair")
    target = attach(process, suspend=False)
    target.call("signal.setPolicy", signal="SIGUSR1", suspend="all")
    target.break_at("tick")
    process.send_signal(signal.SIGUSR1)
    target.wire.next_event("signal")
    await_parking(target, target.address("tick"))
    lose_tracer(target)
    assert process.communicate("\n")[0] == "got 10\ndone\n"


def test_a_launched_program_outlives_its_tracer_and_can_still_write(launch, tmp_path):
    done = tmp_path / "done"
    target = launch("/bin/sh", "-c", f"seq 100000 && touch {done}")
    target.break_at("write")
    await_parking(target, target.address("write"))
    lose_tracer(target)
    until(done.exists)


FAULT = """
import sys
if "ncai_server.tracer" in sys.orig_argv:
    from ncai_server.control.loader import Loader
    def watch(self):
        raise RuntimeError("a planted fault")
    Loader.watch = watch
"""


def test_a_fault_in_a_handler_is_an_error_and_a_log_entry_and_leaves_no_patch(start, socket_dir):
    # The fault comes in breakpoint.set just after the trap has been written.
    (socket_dir / "sitecustomize.py").write_text(FAULT)
    path = os.pathsep.join([str(socket_dir), *filter(None, [os.environ.get("PYTHONPATH")])])
    server = Server(
        ["--listen", f"unix:{socket_dir}/own"], socket_dir / "log", {"PYTHONPATH": path}
    )
    process = start("spinners", 2)
    try:
        with Wire(dial(server.address)) as wire:
            target = Debuggee(wire, wire.call("session.attach", pid=process.pid, suspend=False))
            assert (
                "a planted fault"
                in target.fails("INTERNAL", "breakpoint.set", function="tick").message
            )
            assert not has_trap(process.pid, target.address("tick"))
            assert target.call("breakpoint.list")["breakpoints"] == []
            assert process.communicate("\n")[0] == "0 wrong\n"
    finally:
        server.stop()
    assert "breakpoint.set failed" in server.log
