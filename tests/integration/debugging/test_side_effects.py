"""What the kernel does to a traced program, and the server puts right."""

import pytest

from support.debuggee import proc_status


def test_pauses_that_come_faster_than_a_timeout_do_not_starve_it(launch):
    target = launch("timeouts")
    while target.output().count("\n") < 3:
        target.call("session.resume")
        target.fails("TIMEOUT", "session.wait", timeout=0.01)
        target.call("session.suspend")
    assert sorted(target.output().splitlines()) == [
        "epoll 0",
        "recv -1 EAGAIN",
        "sigtimedwait -1 EAGAIN",
    ]


@pytest.mark.parametrize(("plan", "traps"), [("handled", 1), ("ignored", 0)])
def test_the_programs_sigtrap_and_masks_are_back_after_detach(start, attach, plan, traps):
    process = start("own_sigtrap", plan)
    before = [proc_status(process.pid, field) for field in ("SigCgt", "SigIgn")]
    target = attach(process)
    thread = target.run_to("tick")["thread"]
    target.step(thread)
    assert [proc_status(process.pid, field) for field in ("SigCgt", "SigIgn")] != before
    target.call("session.detach")
    assert process.communicate("\n")[0] == f"blocked 1, traps {traps}\n"


def test_a_handler_set_up_after_the_breakpoint_still_gets_the_programs_sigtrap(launch):
    target = launch("own_sigtrap", "handled")
    target.call("signal.setPolicy", signal="SIGTRAP", report=False)
    target.run_to("tick")
    target.call("console.write", data=b"\n")
    assert target.finish().endswith("traps 1\n")


def test_a_longest_pause_resumes_the_target_and_tells_the_clients(start, attach):
    process = start("spinners", 4)
    target = attach(process, maxPause=0.05)
    assert target.wire.next_event("resume")["reason"] == "maxPause"
    number = target.break_at("tick")["breakpoint"]
    for _ in range(3):
        assert target.wire.next_event("resume")["reason"] == "maxPause"
    target.call("breakpoint.clear", breakpoint=number)
    assert process.communicate("\n")[0] == "0 wrong\n"
