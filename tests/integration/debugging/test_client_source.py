"""The client's stacks, variables and source lines, on a real process."""

import math

import pytest

import ncai
import ncai.trio
from ncai import errors
from support.programs import SOURCES, build, line_of

SOURCE = "requests.cpp"


@pytest.fixture
def target(server):
    with ncai.launch([build(SOURCE, "-g")], address=server.address) as target:
        yield target


def test_a_short_script_does_a_whole_job(target):
    target.break_at("parse_request", condition="length > 4096")
    stop = target.run()
    assert stop.frame.function == "parse_request"
    assert stop.frame == stop.event.frame
    assert stop.evaluate("request->path").text.endswith('"/upload"')
    assert str(stop.thread.stack()).splitlines()[:2] == [
        f"#0  parse_request at {SOURCES / SOURCE}:{line_of(SOURCE, 'first')}",
        f"#1  main at {SOURCES / SOURCE}:{line_of(SOURCE, 'call')}",
    ]


def test_frames_read_and_assign_until_their_thread_runs(target):
    target.break_at((SOURCE, line_of(SOURCE, "later")), temporary=True)
    stop = target.run()
    inner, outer, *_ = stack = stop.thread.stack()
    assert (stack.truncated, outer.index, list(inner.variables())) == (
        False,
        1,
        ["request", "length", "blocks"],
    )
    page = stop.thread.stack(1, start=1)
    assert (page, page.truncated, page.next) == ([outer], True, 2)
    assert page[0].evaluate("request.length").value == 10
    assert str(inner.variables()["blocks"].set(99)) == "blocks = 99"
    outer.variables()["requests"].child(-1).child("length").set("requests[0].length")
    assert stop.thread.evaluate("requests[2].length", frame=1).value == 10
    for number in (0.1, -math.inf):
        assert target.set("totals.load", number).value == number
    assert outer.set("totals.motto", b'"\xff1').text == r'"\"\xff1"'
    with pytest.raises(errors.BadExpression) as refusal:
        inner.evaluate("blocks + nothing")
    assert refusal.value.data["position"] == 9

    stop.thread.step()
    for ask in (
        inner.variables,
        inner.notify_pop,
        lambda: stop.evaluate("blocks"),
        lambda: inner.set("blocks", 1),
        lambda: inner.watch("blocks"),
    ):
        with pytest.raises(errors.Stale):
            ask()
    assert target.run().ended
    assert target.console.stdout == b"111\n"


def test_children_are_fetched_as_they_are_needed(target):
    target.break_at("parse_request")
    stop = target.run()
    squares = stop.evaluate("squares")
    assert [child.value for child in squares.children()] == [i * i for i in range(1000)]
    assert [child.name for child in squares.children(998, 5)] == ["[998]", "[999]"]
    assert len(list(squares.children(100, 300))) == 300
    assert "_Vector_base" in next(squares.children(raw=True)).name
    assert list(squares.child(3).children()) == []
    for key, error in ((1000, IndexError), (-1001, IndexError), ("size", KeyError)):
        with pytest.raises(error):
            squares.child(key)
    unread = squares.children()
    target.run()
    with pytest.raises(errors.Stale):
        next(unread)


def test_steps_by_line_out_and_to_a_place(target):
    thread = target.thread(target.pid)
    assert thread.stack()[0].evaluate("totals.served").value == 0
    stop = thread.run_to(f"{SOURCE}:{line_of(SOURCE, 'call')}")
    assert (stop.kind, stop.return_value) == ("step", None)
    assert thread.step_line("into").frame.line == line_of(SOURCE, "first")
    assert thread.step_line().frame.line == line_of(SOURCE, "first") + 1
    assert thread.step_out().return_value.value == 1
    thread.run_to("parse_request").frame.notify_pop()
    stop = target.run()
    assert (stop.kind, stop.frame.function, stop.return_value.value) == ("framePop", "main", 10)


def test_breakpoints_collect_log_and_change_their_condition(target):
    target.break_at("parse_request", log="{{{length}}} {1 / length}")
    point = target.break_at("parse_request", collect=["length", "*request"], condition="0")
    point.set_condition("length != 10")
    collected = target.run().collected
    assert collected["length"].value == collected["*request"].child("length").value == 5000
    point.set_condition(None)
    assert [stop.collected["length"].value for stop in target.stops()] == [0]
    logged = [event.message for event in target.events("debugOutput")]
    assert logged == ["{10} 0", "{5000} 0", "{0} <division by zero>"]


def test_watching_an_expression(target):
    with pytest.raises(errors.NotFound):
        target.watch("nothing")
    with pytest.raises(errors.BadExpression):
        target.watch("totals.nothing")
    with target.break_at((SOURCE, line_of(SOURCE, "later"))):
        frame = target.run().frame
    local = frame.watch("blocks")
    target.watch("totals.served", condition="totals.served > 1")
    first, second = target.run(), target.run()
    assert (first.watchpoint, first.event.new_value.value) == (local, 1)
    assert (second.event.old_value.value, second.event.new_value.value) == (1, 11)


def test_calls_throws_and_system_calls_are_reported(target):
    target.trace_calls("parse_request")
    target.trace_syscalls("access")
    target.break_on_throw()
    stop = target.run()
    assert (stop.kind, stop.event.type) == ("exception", "std::length_error")
    assert target.run().ended
    events = list(target.events("methodEntry", "methodExit", "syscall"))
    assert [event.function for event in events if event.kind == "methodEntry"] == [
        "parse_request"
    ] * 3
    assert [event.return_value.value for event in events if event.kind == "methodExit"] == [1, 10]
    assert (events[-1].arguments[0].text, events[-1].error) == ('"/empty"', "ENOENT")


async def test_the_trio_client_dumps_stacks_with_their_variables(server):
    async with ncai.trio.launch([build(SOURCE, "-g")], address=server.address) as target:
        await target.break_at("parse_request")
        await target.run()
        [stack] = await target.stacks(variables=True)
        assert (stack.thread, stack.name) == (target.pid, "requests")
        request = (await stack[0].variables())["request"]
        assert [child.name async for child in request.children()] == ["path", "length"]
        assert (await stack[1].evaluate("request.length")).value == 10
        assert (await target.evaluate("squares[9]")).value == 81
