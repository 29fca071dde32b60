"""Steps across JNI and in Java code, and what is refused there."""

import pytest

from support.debuggee import raw_memory
from support.steered import HOT, LOADS, THROWS, attached, line, names, place, result

ADD = "Java_Steered_add"


def by_line(target, thread, mode="over"):
    event = target.step(thread, mode, unit="line")
    assert event["kind"] == "step", event
    return place(event)


@pytest.mark.parametrize("calls", [0, HOT], ids=["interpreted", "compiled"])
def test_steps_cross_jni_in_both_directions(wire, jdk, calls):
    with attached(wire, jdk) as target:
        target.ask(f"repeat {calls}")
        target.break_at(ADD, temporary=True)
        stop = target.stop_in("repeat 3")
        thread = stop["thread"]
        assert names(target, thread)[:4] == [ADD, "Steered.add", "Steered.work", "Steered.guarded"]
        assert by_line(target, thread) == (ADD, line("sum", "steered.c"))

        # While its return is awaited, the Java code there is as the VM wrote it.
        frames = target.call("stack.trace", thread=thread)["frames"]
        code = raw_memory(target.pid, frames[1]["pc"], 1)
        target.call("stack.notifyFramePop", thread=thread, frameAddress=frames[0]["frameAddress"])
        target.call("thread.resume", thread=target.pid)
        assert raw_memory(target.pid, frames[1]["pc"], 1) == code != b"\xcc"
        target.fails(
            "NOT_AVAILABLE",
            "stack.notifyFramePop",
            thread=thread,
            frameAddress=frames[2]["frameAddress"],
        )
        event = target.step(thread, "out")
        assert (event["kind"], event["frame"]["function"]) == ("framePop", "Steered.add")
        assert event["returnValue"]["value"] == result(0)

        assert "Java code" in str(target.fails("NOT_AVAILABLE", "thread.return", thread=thread))
        target.fails("NOT_AVAILABLE", "thread.call", thread=thread, function="getpid", arguments=[])
        assert place(target.step(thread, "out")) == ("Steered.work", line("third"))
        assert place(target.step(thread, "out")) == ("Steered.guarded", line("guarded"))

        # Line by line into the next call, and on into C.
        seen = []
        while not seen or seen[-1][0] != ADD:
            seen.append(by_line(target, thread, "into"))
            assert len(seen) < 40, seen
        for marker in ("first", "third"):
            assert ("Steered.work", line(marker)) in seen
        assert ("Steered.leaf", line("leaf")) in seen or calls
        assert seen[-1] == (ADD, line("add", "steered.c"))
        while (at := by_line(target, thread))[0] == ADD:
            pass
        assert at == ("Steered.work", line("third"))

        seen = []
        while not seen or seen[-1] != ("Steered.work", line("first")):
            seen.append(by_line(target, thread, "into"))
            assert len(seen) < 40, seen
        markers = ("second", "third") if calls else ("plain", "second", "third")
        lines = [by_line(target, thread) for _ in markers]
        assert lines == [("Steered.work", line(marker)) for marker in markers]
        assert target.answer() == sum(map(result, range(3)))


def test_a_step_out_survives_an_exception_and_deoptimisation(wire, jdk):
    with attached(wire, jdk) as target:
        target.ask(f"repeat {HOT}")
        target.break_at("Steered.work", temporary=True)
        thread = target.stop_in(f"once {THROWS}")["thread"]
        assert place(target.step(thread, "out"))[0] == "Steered.guarded"
        assert target.answer() == -1

        # Both frames are rebuilt before the call returns: its own, then its caller's.
        target.ask(f"repeat {HOT}")
        watcher = target.break_at("Steered.work", line=line("third"), suspend="none")
        assert target.break_at("Steered.leaf", temporary=True)["addresses"]
        thread = target.stop_in(f"once {LOADS}")["thread"]
        assert place(target.step(thread, "out")) == ("Steered.work", line("first"))
        assert target.now(watcher)["addresses"] == []
        assert target.answer() == result(LOADS, 3)


def test_jni_code_can_be_traced_called_and_left(wire, jdk):
    with attached(wire, jdk) as target:
        target.call("event.setMode", kind="methodExit", enabled=True, functions=[ADD])
        target.ask("repeat 3")
        target.call("event.setMode", kind="methodExit", enabled=False)
        exits = [event["returnValue"]["value"] for event in target.events("methodExit")]
        assert exits == list(map(result, range(3)))

        target.break_at(ADD, suspend="thread")
        thread = target.stop_in("once 3")["thread"]
        call = {"thread": thread, "function": "call_java"}
        made = target.call("thread.call", arguments=["env", "class", '"recovers"'], **call)
        assert made["value"] == 4
        target.call("thread.return", thread=thread, value="77")
        assert target.answer() == 77

        # The collector's thread is suspended. Cutting the call short would corrupt the VM.
        target.break_at(ADD)
        call["thread"] = target.stop_in("once 3")["thread"]
        arguments = ["env", "class", '"collects"']
        error = target.fails("TIMEOUT", "thread.call", arguments=arguments, timeout=2, **call)
        assert "inside the managed runtime" in str(error)
        if jdk == 21:
            assert target.answer() == result(3)
        else:
            target.call("session.detach")
            assert int(target.jvm.hear()) == result(3)
        assert target.ask("signals") == 4
