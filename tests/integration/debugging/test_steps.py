import pytest

from support.cpu import CPU, x86_only
from support.debuggee import has_trap, until

UNHARMED = "wide 1122334455667788, trap flag 0, last 7, pid 1, depth 5\n"


@pytest.mark.parametrize(
    ("start_at", "mode", "count", "ends_at"),
    [
        ("nops", "into", 1, "second_nop"),
        ("nops", "over", 1, "second_nop"),
        ("nops", "into", 3, "nops_return"),
        ("recursive_call", "into", 1, "descend"),
        ("recursive_call", "over", 1, "after_call"),
        ("pid_syscall", "into", 1, "after_syscall"),
        pytest.param("repeated", "into", 1, "repeated", marks=x86_only("rep")),
        pytest.param("repeated", "over", 1, "filled", marks=x86_only("rep")),
        ("flags", "into", 3, "pop_flags"),
    ],
)
@pytest.mark.parametrize("keep_breakpoint", [False, True])
def test_a_step_ends_where_it_should(launch, start_at, mode, count, ends_at, keep_breakpoint):
    target = launch("instructions")
    target.run_to(start_at)
    if keep_breakpoint:
        target.break_at(start_at, suspend="none")
    event = target.step(target.pid, mode, count=count)
    assert (event["kind"], event["address"]) == ("step", target.address(ends_at))
    assert event["frame"]["pc"] == target.register(target.pid, CPU.pc)
    assert target.finish() == UNHARMED


def test_stepping_over_a_recursive_call_ends_in_the_same_frame(launch):
    target = launch("instructions")
    before = target.run_to("recursive_call")["frame"]["stackAddress"]
    after = target.step(target.pid, "over", registers=[CPU.result])
    assert (after["frame"]["stackAddress"], after["registers"]) == (before, {CPU.result: 4})


@x86_only("no other program can read the flag")
def test_the_program_never_sees_the_trap_flag(launch):
    target = launch("instructions")
    target.run_to("flags")
    assert target.step(target.pid, count=8)["kind"] == "step"
    assert target.finish() == UNHARMED


def test_a_breakpoint_inside_a_call_ends_the_step_and_its_trap_goes(launch):
    target = launch("instructions")
    target.run_to("recursive_call")
    target.break_at("descend", temporary=True)
    assert target.step(target.pid, "over")["kind"] == "breakpoint"
    assert not has_trap(target.pid, target.address("after_call"))
    assert target.finish() == UNHARMED


def test_a_step_that_lands_on_a_breakpoint_reports_that_hit_once(launch):
    target = launch("instructions")
    target.run_to("nops")
    target.break_at("second_nop")
    assert target.step(target.pid)["kind"] == "breakpoint"
    assert target.step(target.pid)["address"] == target.address("third_nop")
    assert target.hits() == [1]


def test_a_step_from_exec_runs_the_first_instruction(launch):
    target = launch("instructions", stopAt="exec")
    first = target.description["event"]["address"]
    second = target.call("code.disassemble", address=first, count=2)["instructions"][1]["address"]
    assert target.step(target.pid)["address"] == second


def test_other_threads_stay_or_run_as_asked(launch):
    target = launch("spinners", 2)
    target.call("session.resume")
    target.await_output("ready")
    until(lambda: target.threads()[0].get("syscall") == "read")
    until(lambda: target.word(target.address("ticks")))
    target.call("session.suspend")
    ticks, spinner = target.address("ticks"), target.threads()[1]["thread"]
    before = target.word(ticks), target.word(ticks + target.description["wordSize"])
    assert target.step(spinner, count=100)["suspended"] == "thread"
    assert target.word(ticks) > before[0]
    assert target.word(ticks + target.description["wordSize"]) == before[1]
    # The main thread is blocked in read, so its step lasts until there is input.
    step = target.wire.send("thread.step", thread=target.pid, mode="into", others="run", wait=True)
    until(lambda: target.word(ticks + target.description["wordSize"]) > before[1])
    target.call("console.write", data=b"\n")
    event = target.wire.reply(step)["event"]
    assert (event["kind"], event["suspended"]) == ("step", "all")
    assert all(each["suspended"] for each in target.threads())
    assert target.finish() == "ready\n0 wrong\n"


def test_other_threads_do_not_end_a_step_over_a_call(launch):
    target = launch("spinners", 3)
    thread = target.run_to("tick")["thread"]
    for _ in range(60):
        event = target.step(thread, "over")
        assert (event["kind"], event["thread"]) == ("step", thread)
    target.call("console.write", data=b"\n")
    assert target.finish() == "ready\n0 wrong\n"


def test_a_step_mode_yields_an_event_after_every_resume_until_it_is_off(launch):
    target = launch("instructions")
    nops = target.run_to("nops")["address"]
    target.call("thread.setStepMode", thread=target.pid, mode="into")
    events = [target.run() for _ in range(3)]
    assert [(e["kind"], e["address"] - nops) for e in events] == [
        ("step", n * CPU.nop_size) for n in (1, 2, 3)
    ]
    target.call("thread.setStepMode", thread=target.pid, mode="off")
    assert target.finish() == UNHARMED


@pytest.mark.parametrize(("mode", "entries"), [("into", 5), ("over", 0)])
def test_a_step_mode_that_suspends_nothing_is_a_trace(launch, mode, entries):
    target = launch("instructions")
    descend = target.run_to("descend")["address"]
    target.call("event.setMode", kind="step", enabled=True, suspend="none")
    target.call("thread.setStepMode", mode=mode)
    target.run_to("own_pid")
    trace = [event["address"] for event in target.events("step")]
    assert trace.count(descend) == entries
    assert trace.count(target.address("after_call")) == max(entries, 1)
    target.call("thread.setStepMode", mode="off")
    assert target.finish() == UNHARMED


def test_a_step_mode_takes_hold_of_a_running_thread(launch):
    target = launch("spinners", 1)
    target.call("session.resume")
    target.await_output("ready")
    spinner = target.threads()[1]["thread"]
    target.call("thread.setStepMode", thread=spinner, mode="into")
    assert target.wire.next_event("step")["thread"] == spinner


def test_a_signal_handler_runs_unseen_during_a_step(launch):
    target = launch("signals", "tick")
    tick = target.run_to("tick")["address"]
    target.call("signal.send", signal="SIGUSR1")
    assert target.step(target.pid)["address"] == tick + CPU.nop_size
    target.await_output("got 10\n")


def test_steps_make_progress_under_a_fast_timer(launch):
    target = launch("signals", "timer")
    target.run_to("tick")
    for _ in range(100):
        assert target.step(target.pid)["frame"]["function"].startswith(("tick", "main", "__x86"))
    assert target.finish() == "alarms came\ndone\n"


def test_stepping_into_a_reported_signal_enters_its_handler(launch):
    target = launch("signals", "raise")
    target.call("signal.setPolicy", signal="SIGUSR1", suspend="all")
    assert target.run()["kind"] == "signal"
    assert target.step(target.pid)["address"] == target.address("on_signal")
    assert target.finish() == "got 10\ndone\n"


def test_a_step_that_ends_the_process_answers_with_the_exit(launch):
    target = launch("instructions")
    target.run_to("_exit")
    assert target.step(target.pid, count=1000)["kind"] == "exit"


def test_a_running_thread_cannot_be_stepped(launch):
    target = launch("spinners", 1)
    target.call("session.resume")
    target.fails("THREAD_NOT_SUSPENDED", "thread.step", thread=target.pid, mode="into")
