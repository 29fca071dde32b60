import pytest

from support.cpu import CPU
from support.debuggee import proc_status, until


@pytest.fixture
def spinning(launch):
    target = launch("spinners", 2)
    target.call("session.resume")
    target.await_output("ready")
    target.ticks = target.address("ticks")
    target.first, target.second = (each["thread"] for each in target.threads()[1:])
    return target


def test_threads_are_listed_with_their_names(launch):
    target = launch("calls", 3, 1)
    target.run_to("all_started")
    threads = target.threads()
    assert [each["name"] for each in threads] == ["calls", "worker", "worker", "worker"]
    assert threads[0]["thread"] == threads[0]["innerId"] == target.pid
    assert target.call("thread.info", thread=threads[2]["thread"]) == threads[2]


def test_a_threads_state_is_the_same_whether_or_not_we_have_stopped_it(start, attach):
    target = attach(start("blocked"), suspend=False)
    expected = [("sleeping", name) for name in ("read", CPU.epoll_wait, "rt_sigtimedwait")]

    def states():
        return [(each["state"], each.get("syscall")) for each in target.threads()]

    until(lambda: states() == expected)
    target.call("session.suspend")
    assert states() == expected


def test_one_thread_is_suspended_while_the_others_run(spinning):
    target = spinning
    target.call("thread.suspend", thread=target.first)
    event = target.wire.next_event("suspend") and target.wire.next_event("suspend")
    assert (event["thread"], event["suspended"], event["all"]) == (target.first, "thread", False)
    held, other = (
        target.word(target.ticks),
        target.word(target.ticks + target.description["wordSize"]),
    )
    until(lambda: target.word(target.ticks + target.description["wordSize"]) > other)
    assert target.word(target.ticks) == held
    assert [each["suspended"] for each in target.threads()] == [False, True, False]
    target.fails("THREAD_SUSPENDED", "thread.suspend", thread=target.first)
    target.fails("THREAD_NOT_SUSPENDED", "thread.resume", thread=target.second)
    target.fails("THREAD_NOT_SUSPENDED", "register.read", thread=target.second)
    target.call("thread.resume", thread=target.first)
    until(lambda: target.word(target.ticks) > held)


def test_resume_can_leave_threads_out(spinning):
    target = spinning
    target.call("session.suspend")
    target.call("session.resume", **{"except": [target.second]})
    assert [each["suspended"] for each in target.threads()] == [False, False, True]


@pytest.mark.parametrize("suspended", [False, True])
def test_a_terminated_thread_ends_alone(spinning, suspended):
    target = spinning
    target.call("event.setMode", kind="threadEnd", enabled=True)
    if suspended:
        target.call("session.suspend")
    target.call("thread.terminate", thread=target.first)
    assert target.wire.next_event("threadEnd")["thread"] == target.first
    assert [each["thread"] for each in target.threads()] == [target.pid, target.second]
    target.fails("THREAD_NOT_ALIVE", "thread.info", thread=target.first)
    target.call("session.resume")
    before = target.word(target.ticks + target.description["wordSize"])
    until(lambda: target.word(target.ticks + target.description["wordSize"]) > before)


def test_a_blocked_thread_can_be_terminated_and_the_last_one_ends_the_process(launch):
    target = launch("/bin/cat")
    target.call("session.resume")
    until(lambda: target.threads()[0].get("syscall") == "read")
    target.call("thread.terminate", thread=target.pid)
    assert target.wire.next_event("exit")["exitCode"] == 0


def test_an_unknown_thread_is_named_in_the_error(spinning):
    for method in ("thread.info", "thread.suspend", "thread.resume", "thread.terminate"):
        assert "no thread 1;" in spinning.fails("INVALID_THREAD", method, thread=1).message


def test_threads_report_their_start_and_end_to_a_client_that_asks(launch):
    target = launch("calls", 3, 1)
    target.call("event.subscribe", kinds=["threadStart", "threadEnd"])
    target.finish()
    started = [event["thread"] for event in target.events("threadStart")]
    assert len(set(started)) == 3
    assert sorted(event["thread"] for event in target.events("threadEnd")) == sorted(
        [target.pid, *started]
    )


def test_a_new_thread_can_be_held_before_it_runs(launch):
    target = launch("calls", 1, 1)
    target.call("event.setMode", kind="threadStart", enabled=True, suspend="thread")
    event = target.run()
    assert (event["kind"], event["suspended"]) == ("threadStart", "thread")
    assert target.call("thread.info", thread=event["thread"])["name"] == "calls"
    ending = target.call("thread.resume", thread=event["thread"], wait=True)["event"]
    assert (ending["kind"], ending["thread"]) == ("threadEnd", event["thread"])


@pytest.mark.only_on("x86_64", reason="it depends on libc's clone")
def test_a_thread_that_has_not_run_has_a_whole_stack(launch):
    target = launch("calls", 1, 1)
    target.call("event.setMode", kind="threadStart", enabled=True, suspend="thread")
    stack = target.call("stack.trace", thread=target.run()["thread"])
    assert (len(stack["frames"]), stack["truncated"]) == (1, False)


def test_the_session_outlives_the_main_thread(launch):
    target = launch("children", "main-exits")
    target.call("session.resume")
    target.await_output("ready")
    until(lambda: proc_status(target.pid, "State") == "Z")
    assert [each["thread"] != target.pid for each in target.threads()] == [True]
    target.fails("THREAD_NOT_ALIVE", "thread.info", thread=target.pid)
    target.break_at("work")
    target.call("console.write", data=b"\n")
    assert target.wire.next_event("breakpoint")["frame"]["function"] == "work"
    target.finish(exit_code=3)
    assert len(target.events("exit")) == 1


def test_a_call_for_a_stop_that_has_passed_is_stale(launch):
    target = launch("calls", 1, 3)
    target.break_at("work")
    first = target.run()
    second = target.run(stop=first["seq"])
    thread, stale = second["thread"], first["seq"]
    target.fails("STALE", "session.resume", stop=stale)
    target.fails("STALE", "thread.resume", thread=thread, stop=stale)
    target.fails("STALE", "thread.step", thread=thread, mode="into", stop=stale)
    target.fails("STALE", "register.write", thread=thread, values={CPU.argument: 9}, stop=stale)
    target.fails("STALE", "memory.write", address=target.address("total"), data=b"\t", stop=stale)
    target.call("register.write", thread=thread, values={CPU.argument: 100}, stop=second["seq"])
    target.call("breakpoint.clear", address=second["address"])
    assert target.finish() == "total 105\n"
