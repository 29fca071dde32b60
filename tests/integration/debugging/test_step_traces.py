"""An instruction trace takes a short way through the tracer, and must not differ for that."""

from itertools import pairwise

import pytest

UNHARMED = "total 6, handled 3, trap flags 0\n"


def trace(target, mode="into"):
    target.call("event.setMode", kind="step", enabled=True, suspend="none")
    target.call("thread.setStepMode", mode=mode)


def finish(target):
    target.call("thread.setStepMode", mode="off")
    return target.finish()


def places(target, events):
    """Their addresses as offsets in mappings, which do not change from run to run."""
    regions = target.call("memory.map")["regions"]
    return [
        next(
            (each.get("path"), event["address"] - each["address"])
            for each in regions
            if 0 <= event["address"] - each["address"] < each["size"]
        )
        for event in events
    ]


@pytest.mark.parametrize("mode", ["into", "over"])
def test_a_trace_has_the_steps_that_would_each_have_suspended(launch, mode):
    slow, quick = launch("stepped"), launch("stepped")
    slow.run_to("begin")
    slow.call("thread.setStepMode", mode=mode)
    end, steps = slow.address("finale"), [slow.run()]
    while steps[-1]["address"] != end:
        steps.append(slow.run())

    quick.run_to("begin")
    trace(quick, mode)
    quick.run_to(quick.address("finale"))
    traced = quick.events("step")
    assert len(steps) > 30
    assert places(quick, traced) == places(slow, steps)
    assert len({frozenset(event) for event in traced}) == 1
    assert finish(quick) == UNHARMED


def test_breakpoints_and_watchpoints_come_at_their_place_in_a_trace(launch):
    target = launch("stepped")
    target.run_to("begin")
    add = target.address("add")
    target.break_at(add, suspend="none", mechanism="trap")
    trace(target)
    target.run_to("own_pid")
    target.call("watchpoint.set", address=target.address("total"), size=4, mode="write")
    assert [target.run()["kind"] for _ in range(2)] == ["watchpoint"] * 2
    target.run_to(target.address("finale"))
    events = target.events("step", "breakpoint")
    hits = [(a, b) for a, b in pairwise(events) if b["kind"] != "step" and b["address"] == add]
    assert [(before["kind"], before["address"]) for before, _ in hits] == [("step", add)] * 3
    assert finish(target) == UNHARMED


def assert_unbroken(target, events):
    circle = [target.address(name) for name in ("circle", "circle_2", "circle_3", "circle_4")]
    following = dict(pairwise(circle))
    for thread in {event["thread"] for event in events}:
        own = [event["address"] for event in events if event["thread"] == thread]
        assert all(following.get(a, b) == b for a, b in pairwise(own))
        assert all(a != b for a, b in pairwise(own) if a in circle)
    assert all(a["seq"] < b["seq"] for a, b in pairwise(events))


def test_threads_lose_no_step_to_suspensions_and_run_on_after_a_detach(start, attach):
    process = start("stepped", "threads")
    target = attach(process)
    spinners = {each["thread"] for each in target.threads()} - {process.pid}
    trace(target)
    target.call("session.resume")
    for _ in range(5):
        left = dict.fromkeys(spinners, 20)
        while any(count > 0 for count in left.values()):
            thread = target.wire.next_event("step")["thread"]
            left[thread] = left.get(thread, 0) - 1
        target.call("session.suspend")
        assert_unbroken(target, target.events("step"))
        target.call("session.resume")
    target.call("session.detach")
    assert process.communicate("\n")[0] == "done\n"
