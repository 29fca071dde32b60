"""The pytest plugin's debugger and its helpers, on real processes."""

import contextlib
import os
import signal
import threading

import pytest

from ncai import errors
from ncai._blocking.testing.director import Director
from ncai._blocking.testing.entry import opened
from ncai._destination import destination
from ncai._trio.testing.entry import opened as opened_in_trio
from ncai.testing import Crashed
from support.programs import build, line_of
from support.server import PATIENCE


def at(marker):
    return "under_test.c", line_of("under_test.c", marker)


def argv(*arguments):
    return [build("under_test", "-g"), *map(str, arguments)]


@pytest.fixture
def debugger(server):
    """As the plugin's, without the cost of a server for each test."""
    with opened(destination(server.address), PATIENCE) as debugger:
        yield debugger
        debugger._raise_unnoticed()


def output_of(target):
    assert target.finish() == 0
    return target.console.stdout.decode().strip()


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, "9 9 9 9 9"),
        ({"ignore": 2, "count": 1}, "0 1 9 3 4"),
        ({"condition": "n % 2", "count": 5}, "0 9 2 9 4"),
        ({"within": "ask"}, "0 1 2 3 9"),
        ({"within": "count", "ignore": 3}, "0 1 2 9 9"),
    ],
)
def test_the_chosen_calls_are_forced_and_nothing_shows_it(debugger, choice, expected):
    target = debugger.launch(argv("count", 4))
    forcing = target.force_return("answer", 9, **choice)
    target.on("breakpoint", pytest.fail)
    assert target.run().ended
    assert output_of(target) == expected
    assert forcing.forced == expected.count("9")
    assert not list(target.events("breakpoint"))


def test_the_third_malloc_fails_with_its_errno(debugger):
    target = debugger.launch(argv("allocate"))
    target.force_return("malloc", 0, within="allocate", ignore=2, count=1, errno="ENOMEM")
    assert output_of(target) == "ok ok Cannot allocate memory ok"


def test_a_return_is_forced_while_the_test_waits_on_something_else(debugger, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    target = debugger.launch(argv("serve", fifo))
    target.force_return("answer", 42)
    target.resume()
    assert fifo.read_text() == "42"


def test_forcing_ends_with_its_block_and_with_the_test(server, start):
    process = start(*argv("echo"))

    def ask(digit):
        process.stdin.write(digit)
        process.stdin.flush()
        return process.stdout.readline()

    with opened(destination(server.address), PATIENCE) as debugger:
        target = debugger.attach(process.pid, suspend=False)
        with target.force_return("answer", 7):
            assert ask("1") == "7\n"
        assert ask("2") == "2\n"
        target.force_return("answer", 8)
        assert ask("3") == "8\n"
    assert ask("4") == "4\n"


def test_two_helpers_can_share_a_place(debugger):
    target = debugger.launch(argv("count", 3))
    first = target.force_return("answer", 7, count=1)
    second = target.force_return("answer", 8, count=2)
    assert output_of(target) == "7 8 8 3"
    assert (first.forced, second.forced) == (1, 2)


def test_a_stop_of_the_tests_own_comes_before_the_forced_return(debugger):
    target = debugger.launch(argv("count", 2))
    target.force_return("answer", 9)
    target.break_at("answer")
    stops = [
        (stop.evaluate("n").value, stop.registers["rdi"])
        for stop in target.stops(registers=["rdi"])
    ]
    assert stops == [(0, 0), (1, 1), (2, 2)]
    assert output_of(target) == "9 9 9"


def test_a_step_stops_at_a_forced_call_and_goes_on_from_it(debugger):
    target = debugger.launch(argv("count", 1))
    target.force_return("answer", 9)
    target.break_at(at("asks"))
    stop = target.run().thread.step_line()
    assert (stop.kind, stop.frame.function) == ("breakpoint", "answer")
    assert stop.thread.step_line().evaluate("got").value == 9


def test_no_call_of_many_threads_escapes_among_the_tests_own_stops(debugger):
    target = debugger.launch(argv("sum", 50))
    forcing = target.force_return("answer", 1)
    target.break_at("milestone")
    assert [stop.frame.function for stop in target.stops()] == ["milestone"] * 20
    assert (output_of(target), forcing.forced) == ("200", 200)


def test_no_stop_is_lost_when_letting_a_thread_go_crosses_another_stop(debugger, monkeypatch):
    def let_go_unaware_of_any_stop(self, thread):
        with contextlib.suppress(errors.ThreadNotAlive, errors.ThreadNotSuspended):
            self._run(thread, None)

    monkeypatch.setattr(Director, "let_go", let_go_unaware_of_any_stop)
    target = debugger.launch(argv("sum", 11))
    forcing = target.force_return("answer", 1)
    target.break_at("milestone")
    assert [stop.frame.function for stop in target.stops()] == ["milestone"] * 8
    assert (output_of(target), forcing.forced) == ("44", 44)


def test_no_call_escapes_when_the_test_suspends_and_resumes_at_random(debugger):
    target = debugger.launch(argv("sum", 40))
    target.force_return("answer", 1, count=150)
    with pytest.raises(errors.TargetExited):  # noqa: PT012
        while True:
            target.resume()
            target.resume()
            assert target.suspend().kind in ("suspend", "exit")
    assert output_of(target) == "150"


@pytest.mark.parametrize("follow", [False, True])
def test_a_forked_child_is_not_forced(debugger, follow):
    target = debugger.launch(argv("fork"), follow_forks=follow)
    target.force_return("answer", 9)
    target.resume()
    if follow:
        assert target.wait_for_child().finish() == 5
    assert output_of(target) == "5 9"


def test_a_mistake_is_refused_and_leaves_nothing_set(debugger):
    target = debugger.launch(argv("count", 1))
    with pytest.raises(errors.NotFound, match="no code for 'anwser'"):
        target.force_return("anwser", 1)
    with pytest.raises(errors.NotFound, match="`within`"):
        target.force_return("answer", 1, within="aks")
    with pytest.raises(errors.NotFound, match="no code for 'nowhere'"):
        target.hold("answer", until="nowhere")
    with pytest.raises(ValueError, match="no errno 'ENOPE'"):
        target.force_return("answer", 1, errno="ENOPE")
    with pytest.raises(ValueError, match="`count`"):
        target.force_return("answer", 1, count=0)
    assert target.api.breakpoint.list().breakpoints == []
    assert output_of(target) == "0 1"


def test_a_helpers_failure_comes_out_of_the_tests_wait(debugger):
    target = debugger.launch(argv("count", 0))
    target.force_return("answer", "no_such_variable")
    with pytest.raises(errors.BadExpression, match="ForcedReturn of answer"):
        target.run()
    assert output_of(target) == "0"


@pytest.mark.parametrize(("mode", "result"), [("race", "1"), ("mended", "2")])
def test_a_held_thread_loses_the_update_unless_a_mutex_guards_it(debugger, mode, result):
    target = debugger.launch(argv(mode))
    hold = target.hold(at("writes"), until=at("writes"), or_blocked=True)
    assert (output_of(target), hold.blocked) == (result, mode == "mended")


@pytest.mark.parametrize("until", ["late", at("late speaks")])
def test_a_hold_lasts_through_resumes_until_the_other_has_really_passed(debugger, until):
    target = debugger.launch(argv("order"))
    hold = target.hold(at("early speaks"), until=until)
    target.break_at("milestone")
    assert target.run().frame.function == "milestone"
    target.resume()
    early = hold.wait()
    for _ in range(3):
        target.suspend()
        target.resume()
    assert early.info().suspended
    target.console.write("go")
    assert output_of(target) == "late\nearly"


def test_a_thread_is_not_held_for_what_has_already_happened(debugger):
    target = debugger.launch(argv("order"))
    target.hold(at("early speaks"), until="late")
    waiting = target.hold("early")
    target.console.write("go")
    target.set_event_mode("threadEnd")
    target.resume()
    next(target.events("threadEnd"))
    waiting.clear()
    assert output_of(target) == "late\nearly"


def test_a_hold_without_an_end_lasts_for_its_block(debugger):
    target = debugger.launch(argv("order"))
    with target.hold("early") as hold:
        target.resume()
        assert hold.wait().stack()[0].function == "early"
        target.console.write("go")
        assert target.console.read_until("\n") == b"late\n"
        late = target.suspend().thread
        with pytest.raises(errors.NotAvailable, match="held"):
            late.step(others="run")
        target.resume()
    assert output_of(target) == "late\nearly"
    with pytest.raises(errors.TargetExited):
        target.hold("early")


def test_a_system_call_fails(debugger):
    target = debugger.launch(argv("open"))
    target.fail_syscall("openat", errno="EMFILE")
    assert output_of(target) == "Too many open files"


def test_a_function_is_called_in_a_suspended_or_a_running_process(debugger):
    target = debugger.launch(argv("echo"))
    assert target.call("weigh", b"four", 10).value == 40
    target.resume()
    target.console.read_until("ready\n")
    assert target.call("weigh", b"four", "counter + 2").value == 8
    target.console.write("5", close=True)
    assert target.wait().ended
    assert output_of(target) == "ready\n5"


@pytest.mark.parametrize(
    "wait",
    [
        lambda target: target.finish(),
        lambda target: (target.resume(), target.wait()),
        lambda target: (target.resume(), target.console.read_until("never")),
        lambda target: (target.resume(), list(target.events())),
        lambda target: (hold := target.hold("early"), target.resume(), hold.wait()),
    ],
    ids=["finish", "wait", "read_until", "events", "hold"],
)
def test_a_crash_comes_out_of_any_wait_once(debugger, wait):
    target = debugger.launch(argv("crash"))
    with pytest.raises(Crashed, match="SIGSEGV at address 0x8 in fill at ") as caught:
        wait(target)
    top = caught.value.frames[0]
    assert (caught.value.signal, top.line) == ("SIGSEGV", at("crashes")[1])
    assert {each.name: each.value for each in top.variables}["size"] == -1
    assert target.finish() == -signal.SIGSEGV


def test_a_fault_that_the_program_recovers_from_is_no_crash(debugger):
    assert output_of(debugger.launch(argv("recover"))) == "recovered"


def test_a_crash_can_be_an_ordinary_stop(debugger):
    target = debugger.launch(argv("crash"), catch_crashes=False)
    assert target.run().evaluate("size").value == -1
    assert target.finish() == -signal.SIGSEGV


def test_every_wait_times_out_and_leaves_the_target_usable(debugger):
    target = debugger.launch(argv("echo"))
    hold = target.hold("early")
    debugger.timeout = 0.01
    waits = [target.run, target.wait, target.wait_for_child, hold.wait]
    for wait in [*waits, lambda: target.console.read_until("no"), lambda: [*target.events()]]:
        with pytest.raises(errors.Timeout, match=r"within 0.01 seconds .*ncai_timeout"):
            wait()
    debugger.timeout = PATIENCE
    target.console.write(close=True)
    assert output_of(target) == "ready"


def test_callbacks_run_in_the_tests_thread_and_before_its_wait_ends(debugger):
    target = debugger.launch(argv("sum", 100))
    threads = []
    target.break_at("answer", suspend="none")
    target.on("breakpoint", lambda _: threads.append(threading.current_thread()))
    assert target.run().ended
    assert threads == [threading.current_thread()] * 400


async def test_all_of_it_works_under_trio(server):
    async with opened_in_trio(destination(server.address), PATIENCE) as debugger:
        summing = await debugger.launch(argv("sum", 20))
        await summing.force_return("answer", 1, ignore=5)
        racing = await debugger.launch(argv("race"))
        await racing.hold(at("writes"), until=at("writes"))
        await summing.resume()
        assert [await racing.finish(), await summing.finish()] == [0, 0]
        assert (racing.console.stdout, summing.console.stdout) == (b"1\n", b"75\n")
        with pytest.raises(Crashed):
            await (await debugger.launch(argv("crash"))).run()
        left = await debugger.launch(argv("echo"))
        assert (await left.call("weigh", b"ab", 2)).value == 4
    assert left.exit_code == -signal.SIGKILL
