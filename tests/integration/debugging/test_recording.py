"""Records get from a probe to every kind of client, all of them and in order."""

import os
import signal
from collections import defaultdict
from itertools import islice

import pytest
import trio

import ncai
import ncai.trio
from support.debuggee import Debuggee, proc_status, until
from support.programs import build
from support.server import PATIENCE

BEYOND_THE_RING = 100_000
ENDLESS = str(2**62)


@pytest.fixture(scope="module")
def program():
    return build("recorded", "-g", "-O2")


def record(target, **params):
    made = target.break_at("pair", suspend="none", collect=["who", "number"], **params)
    assert [each["mechanism"] for each in made["locations"]] == ["probe"]
    return made["breakpoint"]


def first_worker(target):
    """No other has got further."""
    gate = target.break_at("work")["breakpoint"]
    thread = target.run()["thread"]
    target.call("breakpoint.clear", breakpoint=gate)
    return thread


def numbers(target):
    return [-e["collected"][1]["value"] for e in target.events("breakpoint") if "collected" in e]


def test_each_record_has_its_thread_while_threads_come_and_go(server, program):
    with ncai.launch([program, "exit", "1000", "8", "5"], address=server.address) as target:
        recording = target.record("pair", "who", "number", timeout=PATIENCE)
        threads = defaultdict(set)

        def note(hit):
            if hit.collected:
                threads[hit.collected[0].value].add(hit.thread)

        target.on("breakpoint", note)
        target.break_at("finished")
        target.resume()
        seen = defaultdict(list)
        for who, number in recording:
            seen[who].append(-number)
        assert seen == {who: list(range(1000)) for who in range(40)}
        info = recording.info()
        assert (info.hits, info.locations[0].mechanism, recording.lost) == (40_000, "probe", 0)
        assert [len(each) for each in threads.values()] == [1] * 40
        assert len(set().union(*threads.values())) == 40


def test_a_thread_filter_counts_only_that_thread(launch, program):
    target = launch(program, "exit", 50, 3, 1)
    thread = first_worker(target)
    record(target, thread=thread)
    target.run_to("finished")
    hits = [event for event in target.events("breakpoint") if "collected" in event]
    assert {event["thread"] for event in hits} == {thread}
    assert (numbers(target), target.hits()) == (list(range(50)), [50])


@pytest.mark.parametrize(
    ("how", "last"), [("exit", "exit"), ("kill", "exit"), ("exec", "exec"), ("crash", "signal")]
)
def test_the_last_records_precede_the_end(launch, program, how, last):
    target = launch(program, how, 20)
    record(target)
    target.run()
    assert numbers(target) == list(range(20))
    assert [e["kind"] for e in target.events("breakpoint", last)] == ["breakpoint"] * 20 + [last]


def test_the_target_needs_no_tracer_to_record(start, attach, program):
    process = start(program, "gated", 300)
    target = attach(process, probes=True)
    record(target)
    target.call("session.resume")
    until(lambda: proc_status(process.pid, "State") == "S")
    tracer = int(proc_status(process.pid, "TracerPid"))
    os.kill(tracer, signal.SIGSTOP)
    try:
        until(lambda: proc_status(tracer, "State") == "T")
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"
    finally:
        os.kill(tracer, signal.SIGCONT)
    assert target.hits() == [300]
    assert numbers(target) == list(range(300))


@pytest.mark.heavy
def test_a_slow_client_slows_the_target_and_loses_nothing(server, connect, program):
    with ncai.launch([program, "exit", ENDLESS], address=server.address) as target:
        recording = target.record("pair", "number", "number + 1", timeout=PATIENCE)
        observer = connect()
        watcher = Debuggee(observer, observer.call("session.attach", session=target.session))
        target.resume()
        # Only a client that is behind leaves the thread stopped while nothing else is going on.
        until(lambda: is_held(watcher, target.pid))
        calls = watcher.hits()[0] + BEYOND_THE_RING
        rows = enumerate(islice(recording, calls))
        assert sum(row == (-n, 1 - n) for n, row in rows) == calls
        assert recording.lost == 0


def is_held(target, thread):
    before = target.hits()
    try:
        return all(
            proc_status(thread, "State") == "t" and target.hits() == before != [0] for _ in range(5)
        )
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.heavy
def test_a_slow_client_holds_threads_that_never_fill_the_ring(server, connect, program):
    """The end of each thread empties it."""
    argv = [program, "exit", "500", "1", "100000"]
    with ncai.launch(argv, address=server.address) as target:
        target.break_at("pair", suspend="none", log="{number}" + 2000 * ".")
        observer = connect()
        watcher = Debuggee(observer, observer.call("session.attach", session=target.session))
        target.resume()
        until(lambda: any(is_held(watcher, each["thread"]) for each in watcher.threads()[1:]))
        calls = watcher.hits()[0] + 2000
        events = islice(target.events("debugOutput", timeout=PATIENCE), calls)
        assert [-int(e.message.rstrip(".")) for e in events] == [n % 500 for n in range(calls)]


@pytest.mark.heavy
def test_what_a_script_leaves_unread_is_counted(server, program):
    calls = 3 * BEYOND_THE_RING
    with ncai.launch([program, "exit", str(calls)], address=server.address) as target:
        recording = target.record("pair", "number")
        target.run()
        delivered = [-number for (number,) in recording]
        assert 0 < recording.lost < calls
        assert delivered == list(range(recording.lost, calls))


def test_a_subscription_for_one_thread_filters_records(launch, program):
    target = launch(program, "exit", 50, 2, 1)
    thread = first_worker(target)
    target.call("event.setMode", kind="breakpoint", enabled=False, thread=thread)
    record(target)
    target.run_to("finished")
    assert thread not in {e["thread"] for e in target.events("breakpoint") if "collected" in e}
    assert (numbers(target), target.hits()) == (list(range(50)), [100])


@pytest.mark.parametrize("form", ["single", "series"])
def test_a_client_that_comes_back_gets_the_rest_of_a_run(connect, program, form):
    wire = connect()
    token = wire.call("server.hello", grace=PATIENCE)["resumeToken"]
    target = Debuggee(wire, wire.call("session.launch", argv=[program, "exit", "40"]))
    target.call("event.setMode", kind="breakpoint", enabled=True, series=form == "series")
    record(target)
    target.run_to("finished")
    hits = target.events("breakpoint")
    wire.close()
    again = connect()
    again.call("server.hello", resume=token)
    again.call("session.attach", session=target.session, after=hits[9]["seq"])
    assert [again.next_event("breakpoint") for _ in hits[10:]] == hits[10:]
    again.call("session.detach", session=target.session)


def test_dropped_records_are_counted(server, start, program):
    process = start(program, "gated", BEYOND_THE_RING)
    with ncai.attach(process.pid, address=server.address, probes=True) as target:
        recording = target.record("pair", "number", overflow="drop", timeout=PATIENCE)
        target.break_at("finished")
        target.resume()
        until(lambda: proc_status(process.pid, "State") == "S")
        tracer = int(proc_status(process.pid, "TracerPid"))
        os.kill(tracer, signal.SIGSTOP)
        try:
            until(lambda: proc_status(tracer, "State") == "T")
            print("\n", file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"
        finally:
            os.kill(tracer, signal.SIGCONT)
        delivered = [-number for (number,) in recording]
        assert 0 < len(delivered) < BEYOND_THE_RING
        assert delivered == list(range(len(delivered)))
        assert len(delivered) + recording.lost == recording.info().hits == BEYOND_THE_RING


@pytest.mark.parametrize(
    ("framing", "form", "mapped", "method"),
    [
        ("msgpack", "single", False, "session.event"),
        ("msgpack", "batch", False, "session.events"),
        ("msgpack", "series", False, "session.series"),
        ("msgpack", "series", True, "session.events"),
        ("lines", "batch", False, "session.events"),
        ("lines", "series", False, "session.events"),
    ],
)
def test_every_form_has_the_same_events(connect, program, framing, form, mapped, method):
    wire = connect(framing)
    target = Debuggee(wire, wire.call("session.launch", argv=[program, "exit", "200"]))
    if mapped:
        wire.call("source.setMappings", mappings=[{"build": "/a", "client": "/b"}])
    target.call("event.subscribe", kinds=["breakpoint", "exit"], batch=form == "batch")
    target.call("event.setMode", kind="breakpoint", enabled=True, series=form == "series")
    record(target)
    target.finish()
    hits = target.events("breakpoint")
    assert numbers(target) == list(range(200))
    assert [each["collected"][1]["text"] for each in hits] == [str(-n) for n in range(200)]
    assert [each["seq"] - hits[0]["seq"] for each in hits] == list(range(200))
    assert {each.get("method") for each in wire.log} == {None, "session.event", method}


def test_waits_and_the_history_see_records(launch, connect, program):
    target = launch(program, "exit", 30)
    record(target)
    waiting = target.wire.send("session.wait", kinds=["breakpoint"], after=0)
    stop = target.run_to("finished")
    hits = target.events("breakpoint")
    assert target.wire.reply(waiting)["event"] == hits[0]
    assert target.call("session.wait", kinds=["breakpoint"], after=hits[10]["seq"]) == {
        "event": hits[11]
    }
    other = connect()
    other.call("session.attach", session=target.session, after=hits[10]["seq"])
    assert other.next_event("breakpoint") == stop


@pytest.mark.heavy
def test_no_record_follows_the_reply_that_clears_its_breakpoint(server, program):
    async def clear_midway():
        argv = [program, "exit", ENDLESS]
        async with ncai.trio.launch(argv, address=server.address) as target:
            recording = await target.record("pair", "number", condition="number % 65536 == 0")
            await target.resume()
            rows = [await anext(recording)]
            await recording.clear()
            rows += [row async for row in recording]
            assert (rows[-1][0] + 65536 * (len(rows) + recording.lost - 1)) % 2**32 == 0
            late = []
            target.on("breakpoint", late.append)
            await target.suspend()
            assert not late

    trio.run(clear_midway)


def test_a_running_process_gets_many_probes_a_few_at_a_time(start, attach):
    target = attach(start("spinners", 1), suspend=False, probes=True)
    target.call("event.setMode", kind="methodEntry", enabled=True, module="libc.so.6")
    at_first = len(target.call("probe.list")["functions"])
    assert at_first < 1000
    until(lambda: len(target.call("probe.list")["functions"]) > at_first + 40)
    target.call("event.setMode", kind="methodEntry", enabled=False)
    until(lambda: target.call("probe.list") == {"functions": [], "regions": []})
