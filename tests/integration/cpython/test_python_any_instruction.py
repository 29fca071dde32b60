"""Stacks of threads that are stopped while the interpreter pushes or pops a frame."""

import json
import random
import time
from contextlib import contextmanager

import pytest

from ncai_server.runtimes.cpython.layout import Layout
from ncai_server.runtimes.cpython.objects import Build
from support import cpython
from support.cpython_oracles import python_frames
from support.debuggee import Debuggee

pytestmark = pytest.mark.timeout(600)

SCRIPT = cpython.script("busy")
SUSPENSIONS = 30
NEAR, FURTHER = [1] * 12, [8] * 7
"""Strides in instructions. In 3.11 and 3.12 a frame starts up to 52 after its run is linked."""


@contextmanager
def busy(version, wire, threads):
    argv = cpython.command(version, "busy", cpython.extension(version, "callers"), threads)
    with cpython.Python(argv, ready=None) as program:
        stacks, state = json.loads(program.hear())
        rehearsed = [tuple(map(tuple, stack)) for stack in stacks]
        target = Debuggee(wire, wire.call("session.attach", pid=program.pid))
        target.state = state
        target.break_at("weigh", module="callers.so", temporary=True)
        program.tell()
        target.run()
        yield target, rehearsed
        target.call("session.detach")


def round_of(stack):
    """The frames above `spin`, innermost first. None if the thread is not in that."""
    frames = [each for each in python_frames(stack) if each["file"] == SCRIPT]
    calls = [(each["function"].rpartition(".")[2], each.get("line")) for each in frames]
    return tuple(calls[: names(calls).index("spin")]) if "spin" in names(calls) else None


def names(calls):
    return tuple(name for name, _ in calls)


def stacks_around_links(target, link, strides):
    """For one round, after each instruction that links or unlinks a run or a frame."""
    target.call("watchpoint.set", address=link, size=8, mode="write")
    target.break_at("weigh", module="callers.so")
    while (event := target.run())["kind"] != "breakpoint":
        steps = 0
        while steps < len(strides) and event["kind"] != "breakpoint":
            yield from target.call("stack.dump", brief=True)["threads"]
            event = target.step(target.pid, count=strides[steps])
            steps = 0 if event["kind"] == "watchpoint" else steps + 1


def test_a_frame_that_is_half_pushed_or_popped_is_never_wrong(version, wire):
    with busy(version, wire, 0) as (target, rehearsed):
        layout = Layout(Build((3, int(version[2:4])), version.endswith("t")))
        link = target.state + (layout.cframe or layout.current_frame)
        strides = NEAR + FURTHER if version in ("3.11", "3.12") else NEAR
        stacks = list(stacks_around_links(target, link, strides))
    told = [round_of(stack) for stack in stacks if "runtimeProblem" not in stack]
    assert len(told) > 0.8 * len(stacks)
    assert None not in told
    possible = {(calls[0][0], calls[1:]) for calls in rehearsed}
    assert {(calls[0][0], calls[1:]) for calls in told if calls} <= possible
    assert {"inlined", "numbers"} <= {calls[0][0] for calls in told if calls}


def test_a_thread_that_is_suspended_at_random_never_has_a_wrong_frame(version, wire):
    """The others run on meanwhile, and come and go."""
    chance, whole = random.Random(version), 0
    with busy(version, wire, 2) as (target, rehearsed):
        possible = {(calls[0][0], calls[1:]) for calls in rehearsed}
        # Between rounds, a generator is started or closed.
        possible |= {("numbers", ()), ("leaf", (("numbers", cpython.line_of("busy", "yields")),))}
        target.call("session.resume")
        for _ in range(SUSPENSIONS):
            time.sleep(chance.random() / 200)
            target.call("thread.suspend", thread=target.pid)
            dump = target.call("stack.dump", brief=True)["threads"]
            target.call("thread.resume", thread=target.pid)
            for stack in dump:
                if calls := round_of(stack):
                    assert (calls[0][0], calls[1:]) in possible
            [own] = [each for each in dump if each["thread"] == target.pid]
            assert "runtimeProblem" in own or python_frames(own)[-1]["function"] == "<module>"
            assert sum("holdsGil" in each for each in dump) <= (not version.endswith("t"))
            whole += "runtimeProblem" not in own
    assert whole > 0.8 * SUSPENSIONS
