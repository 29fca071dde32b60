"""Subscriptions, waits, and what the clients of one session hear of each other."""

import pytest

from support.cpu import CPU
from support.debuggee import has_trap, until


@pytest.fixture
def pair(start, attach, connect):
    """Two clients of one suspended process."""
    process = start("spinners", 2)
    first, second = attach(process), attach(process, connect())
    assert (second.session, second.description["joined"]) == (first.session, True)
    first.process = process
    return first, second


def subscriptions(target):
    return {
        (s["kind"], s.get("thread")): s for s in target.call("event.subscriptions")["subscriptions"]
    }


def test_a_client_starts_with_the_quiet_kinds_and_can_replace_them(launch):
    target = launch("calls", 1, 1)
    before = subscriptions(target)
    assert (before["step", None]["suspend"], before["exit", None]["suspend"]) == ("all", "none")
    assert not {"threadStart", "moduleLoad", "consoleInput"} & {kind for kind, _ in before}
    target.call("event.subscribe", kinds=["exit"])
    assert [*subscriptions(target)] == [("exit", None)]
    target.break_at("all_started", suspend="none")
    target.run_to("work")
    target.finish()
    assert [event["kind"] for event in target.events()] == ["suspend", "breakpoint", "exit"]


def test_a_kind_can_be_turned_off_for_one_thread(launch):
    target = launch("calls", 2, 3)
    target.run_to("all_started")
    quiet, heard = (each["thread"] for each in target.threads()[1:])
    target.call("event.setMode", kind="breakpoint", enabled=False, thread=quiet)
    assert not subscriptions(target)["breakpoint", quiet]["enabled"]
    target.break_at("work", suspend="none")
    target.finish()
    assert [event["thread"] for event in target.events("breakpoint")[1:]] == [heard] * 3


def test_a_kind_with_a_policy_of_its_own_cannot_be_made_to_suspend(launch):
    target = launch("calls", 1, 1)
    target.fails(
        "ILLEGAL_ARGUMENT", "event.setMode", kind="consoleOutput", enabled=True, suspend="all"
    )


def test_a_reply_precedes_its_events_but_a_waiting_reply_follows_its_event(launch, wire):
    target = launch("calls", 1, 2)
    target.break_at("work")

    def order_of(call):
        before = len(wire.log)
        call()
        return [m["params"]["kind"] if "method" in m else "reply" for m in wire.log[before:]]

    assert order_of(target.run) == ["breakpoint", "reply"]
    wire.next_event("breakpoint")
    later = order_of(lambda: (target.call("session.resume"), wire.next_event("breakpoint")))
    assert later == ["reply", "resume", "breakpoint"]
    numbers = [event["seq"] for event in target.events()]
    assert numbers == sorted(set(numbers))


def test_wait_with_after_misses_nothing_between_calls(launch):
    target = launch("calls", 1, 5)
    target.break_at("work", suspend="none")
    ending = target.run()
    seq, kinds = 0, []
    while seq != ending["seq"]:
        event = target.call("session.wait", after=seq, kinds=["breakpoint", "threadStart"])["event"]
        seq = event["seq"]
        kinds.append(event["kind"])
    assert kinds == ["threadStart", *["breakpoint"] * 5, "exit"]


def test_wait_says_when_the_events_it_was_asked_about_are_gone(launch):
    target = launch("/usr/bin/head", "-c", "4000000", "/dev/zero")
    target.finish()
    assert target.call("session.wait", after=0, kinds=["consoleOutput"])["incomplete"]
    assert "incomplete" not in target.call("session.wait", after=0)


def test_a_timeout_ends_only_the_wait(launch):
    target = launch("/bin/cat")
    target.fails("TIMEOUT", "session.resume", wait=True, timeout=0.05)
    target.fails("TIMEOUT", "session.wait", timeout=0)
    assert not target.threads()[0]["suspended"]
    waiting = target.wire.send("session.wait", thread=target.pid, registers=["pc"])
    suspended = target.call("session.suspend")["event"]
    assert target.wire.reply(waiting)["event"] == suspended | {
        "registers": {"pc": suspended["address"]}
    }
    assert target.call("session.suspend")["event"] == suspended


def test_each_client_is_told_what_the_other_does(pair):
    first, second = pair
    thread, ticks = first.pid, first.address("ticks")
    number = first.break_at("tick")["breakpoint"]
    watchpoint = first.call("watchpoint.set", address=ticks + 120, size=8, mode="write")[
        "watchpoint"
    ]
    first.call("memory.write", address=ticks + 120, data=b"\1")
    first.call(
        "register.write", thread=thread, values={CPU.scratch: first.register(thread, CPU.scratch)}
    )
    hit = first.run()
    first.call("breakpoint.clear", breakpoint=number)
    first.call("session.resume")
    first.call("session.suspend")
    heard = [second.wire.next_event() for _ in range(9)]
    assert [event["kind"] for event in heard] == [
        *("breakpointChanged", "watchpointChanged", "write", "write", "resume"),
        *("breakpoint", "breakpointChanged", "resume", "suspend"),
    ]
    assert heard.pop(5) == hit
    assert {event["by"] for event in heard} == {first.wire.client_id}
    assert (heard[0]["breakpoint"], heard[1]["watchpoint"]) == (number, watchpoint)


def test_a_hit_that_suspends_nothing_goes_to_its_owner_alone(pair):
    first, second = pair
    number = first.break_at("tick", suspend="none")["breakpoint"]
    first.call("session.resume")
    first.wire.next_event("breakpoint")
    second.call("session.suspend")
    assert second.events("breakpoint") == []
    second.fails("ACCESS_DENIED", "breakpoint.clear", breakpoint=number)
    second.fails("NOT_FOUND", "breakpoint.clear", address=first.address("tick"))


def test_a_client_that_leaves_takes_only_what_is_its_own(pair):
    first, second = pair
    tick = first.address("tick")
    first.break_at("tick")
    first.call("watchpoint.set", address=first.address("ticks"), size=8, mode="write")
    first.call("thread.setStepMode", mode="into")
    kept = second.break_at("tick")["breakpoint"]
    waiting = first.wire.send("session.wait", kinds=["exit"])
    first.call("session.detach")
    assert first.wire.reply(waiting)["event"]["kind"] == "detach"
    assert all(each["suspended"] for each in second.threads())
    assert [second.run()["breakpoints"] for _ in range(3)] == [[kept]] * 3
    second.call("breakpoint.clear", breakpoint=kept)
    assert not has_trap(first.pid, tick)
    assert second.events("detach") == []


def test_threads_resume_when_the_last_client_with_control_is_lost(pair):
    first, observer = pair
    observer.call("capability.relinquish", capabilities=["control", "write"])
    first.break_at("tick")
    first.run()
    observer.wire.next_event("breakpoint")
    first.wire.close()
    assert observer.wire.next_event("resume")["reason"] == "clientLeft"
    observer.fails("MUST_POSSESS_CAPABILITY", "session.detach", all=True)
    observer.fails(
        "MUST_POSSESS_CAPABILITY", "event.setMode", kind="fork", enabled=True, suspend="all"
    )
    assert first.process.communicate("\n")[0] == "0 wrong\n"


def test_detach_for_all_ends_the_session_for_the_others(pair):
    first, second = pair
    second.break_at("tick")
    first.call("session.detach", all=True)
    ending = second.wire.next_event("detach")
    assert ending["by"] == first.wire.client_id
    second.fails("TARGET_EXITED", "thread.list")
    assert second.call("session.wait")["event"] == ending
    assert first.process.communicate("\n")[0] == "0 wrong\n"


def test_a_client_that_joins_can_ask_for_what_it_missed(launch, connect):
    target = launch("/bin/cat")
    target.call("console.write", data=b"early")
    target.call("session.resume")
    target.await_output("early")
    late = connect()
    late.call("session.attach", session=target.session, after=0)
    assert [late.next_event()["kind"] for _ in range(3)] == ["suspend", "resume", "consoleOutput"]
    late.call("event.setMode", kind="consoleInput", enabled=True)
    target.call("console.write", data=b"typed")
    typed = late.next_event("consoleInput")
    assert (typed["data"], typed["by"]) == (b"typed", target.wire.client_id)


def test_a_client_that_does_not_read_slows_the_target_and_loses_nothing(launch, connect):
    size = 60_000_000
    target = launch("/usr/bin/head", "-c", size, "/dev/zero")
    other = connect()
    other.call("session.attach", session=target.session)
    other.call("event.subscribe", kinds=[])
    target.call("session.resume")

    def stalled():
        seq = other.call("session.attach", session=target.session)["seq"]
        other.fails("TIMEOUT", "session.wait", timeout=0.2)
        return other.call("session.attach", session=target.session)["seq"] == seq

    until(stalled)
    assert other.call("thread.list")["threads"][0]["syscall"] == "write"
    target.wire.next_event("exit")
    assert len(target.output()) == size


def test_output_arrives_before_the_stop_that_follows_it(launch):
    target = launch("/bin/sh", "-c", "while :; do echo; done")
    target.break_at("write")
    for written in range(200):
        target.run()
        assert target.output() == "\n" * written
