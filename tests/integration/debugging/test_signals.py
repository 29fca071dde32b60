import ctypes
import os
import signal

import pytest

from support.cpu import CPU
from support.debuggee import proc_status, until


def test_a_signal_reaches_the_target_unreported(launch):
    target = launch("signals", "raise")
    assert target.finish() == "got 10\ndone\n"
    assert target.events("signal") == []


@pytest.mark.parametrize(("passes", "output"), [(True, "got 10\ndone\n"), (False, "done\n")])
def test_a_reported_signal_is_passed_or_not(launch, passes, output):
    target = launch("signals", "raise")
    target.call("signal.setPolicy", signal="usr1", report=True, **{"pass": passes})
    assert target.finish() == output
    [event] = target.events("signal")
    assert (event["signal"], event["name"], event["suspended"]) == (10, "SIGUSR1", "none")
    assert (event["sender"], event["isHandled"], event["isInternal"]) == (target.pid, True, False)


@pytest.mark.parametrize(
    ("given", "output"), [(None, "got 10\n"), (0, ""), ("SIGUSR2", "got 12\n"), (10, "got 10\n")]
)
def test_resume_keeps_swallows_or_replaces_the_signal(launch, given, output):
    target = launch("signals", "raise")
    for name in ("SIGUSR1", "SIGUSR2"):
        target.call("signal.setPolicy", signal=name, suspend="thread")
    assert target.run()["suspended"] == "thread"
    assert (
        target.call("thread.resume", thread=target.pid, signal=given, wait=True)["event"]["kind"]
        == "exit"
    )
    assert target.output() == f"{output}done\n"


def test_a_crash_suspends_everything_and_then_kills(launch):
    target = launch("signals", "crash")
    event = target.run()
    assert (event["name"], event["suspended"], event["isHandled"]) == ("SIGSEGV", "all", False)
    assert (event["faultAddress"], event["code"], event["frame"]["function"]) == (0x1234, 1, "load")
    assert target.run()["signal"] == signal.SIGSEGV


def test_a_fault_that_an_attached_process_handles_is_reported_but_suspends_nothing(start, attach):
    process = start("signals", "repair")
    target = attach(process, suspend=False)
    assert process.communicate("\n")[0] == "done\n"
    target.wire.next_event("exit")
    assert [event["suspended"] for event in target.events("signal")] == ["none"] * 5


@pytest.mark.parametrize("under_a_breakpoint", [False, True])
def test_the_programs_own_trap_is_its_own_signal(launch, under_a_breakpoint):
    target = launch("signals", "trap")
    if under_a_breakpoint:
        target.break_at("own_trap")
        assert target.run()["kind"] == "breakpoint"
    event = target.run()
    assert (event["name"], event["address"]) == (
        "SIGTRAP",
        target.address("own_trap") + CPU.own_trap_advances,
    )
    assert target.finish() == "got 5\ndone\n"


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
@pytest.mark.parametrize("scene", ["repair", "longjmp"])
def test_an_instruction_that_faults_under_a_breakpoint_is_one_hit(launch, scene, mechanism):
    target = launch("signals", scene)
    target.call("signal.setPolicy", signal="SIGSEGV", suspend="none")
    target.break_at("load", suspend="none", mechanism=mechanism)
    target.call("console.write", data=b"\n")
    assert target.finish().endswith("done\n")
    assert [event["kind"] for event in target.events("breakpoint", "signal")] == [
        "breakpoint",
        "signal",
    ] * 5


def test_signals_that_arrive_at_a_breakpoint_come_once_and_in_order(launch):
    target = launch("signals", "tick")
    target.break_at("tick")
    target.run()
    for value in range(4):
        assert ctypes.CDLL(None).sigqueue(target.pid, signal.SIGRTMIN, ctypes.c_void_p(value)) == 0
    assert target.finish() == "queued 0\nqueued 1\nqueued 2\nqueued 3\ndone\n"


def test_a_fast_timer_does_not_change_the_number_of_hits(launch):
    target = launch("signals", "timer")
    target.break_at("tick", suspend="none", mechanism="trap")
    assert target.finish() == "alarms came\ndone\n"
    assert len(target.events("breakpoint")) == 2000


def test_a_signal_can_be_sent_to_one_thread(launch):
    target = launch("spinners", 2)
    target.call("signal.setPolicy", signal="SIGRTMIN+1", suspend=True, **{"pass": False})
    target.run_to("tick")
    chosen = target.threads()[1]["thread"]
    target.call("signal.send", signal=35, thread=chosen)
    event = target.run()
    assert (event["thread"], event["name"]) == (chosen, "SIGRTMIN+1")


def test_an_intercepted_signal_is_delivered_at_detach(start, attach):
    process = start("signals", "repair")
    target = attach(process, suspend=False)
    target.call("signal.setPolicy", signal="SIGUSR1", suspend="all")
    process.send_signal(signal.SIGUSR1)
    assert target.wire.next_event("signal")["sender"] == os.getpid()
    target.call("session.detach")
    assert process.communicate("\n")[0] == "got 10\ndone\n"


def test_job_control_stops_and_continues_a_target_as_usual(launch):
    target = launch("spinners", 1)
    target.call("session.resume")
    target.await_output("ready")
    ticks = target.address("ticks")
    target.call("signal.send", signal="SIGSTOP")
    until(lambda: [each["state"] for each in target.threads()] == ["stopped"] * 2)
    before = target.word(ticks)
    target.call("session.suspend")
    target.call("session.resume")
    assert [each["state"] for each in target.threads()] == ["stopped"] * 2
    assert (target.word(ticks), proc_status(target.pid, "State")) == (before, "t")
    target.call("signal.send", signal="SIGCONT")
    until(lambda: target.word(ticks) > before)


def test_the_list_has_every_signal_with_its_policy(launch):
    target = launch("signals", "tick")
    target.call("signal.setPolicy", signal="SIGSEGV", report=False)
    listed = {each.pop("name"): each for each in target.call("signal.list")["signals"]}
    assert [each["number"] for each in listed.values()] == [*range(1, 65)]
    assert listed["SIGABRT"] == {"number": 6, "report": True, "suspend": "all", "pass": True}
    assert listed["SIGSEGV"] == {"number": 11, "report": False, "suspend": "none", "pass": True}
    for name, each in listed.items():
        if name != "SIGKILL":
            assert target.call("signal.setPolicy", signal=name)["number"] == each["number"]
    for wrong in ("SIGNOPE", 0, 65, "SIGKILL"):
        target.fails("ILLEGAL_ARGUMENT", "signal.setPolicy", signal=wrong, report=True)
