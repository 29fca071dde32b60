"""thread.call: the ABI, and a thread that is afterwards as it was."""

import errno
import json
import os
import signal
from itertools import count

import pytest

from support.cpu import CPU
from support.debuggee import asleep, proc_status, until
from support.programs import build, plugin
from support.server import PATIENCE


def call(target, function, *arguments, **params):
    params = {"thread": target.pid, "timeout": PATIENCE} | params
    return target.call("thread.call", function=function, arguments=[*arguments], **params)


def refused(target, error, function, *arguments, **params):
    params = {"thread": target.pid, "timeout": PATIENCE} | params
    return target.fails(error, "thread.call", function=function, arguments=[*arguments], **params)


def state(target):
    """Every register, the red zone and the signal mask."""
    names = [each["name"] for each in target.call("register.list")["registers"]]
    values = target.call("register.read", thread=target.pid, names=names)["values"]
    return values, target.read(values[CPU.sp] - 128, 256), proc_status(target.pid, "SigBlk")


def stopped(launch, program, *arguments, **params):
    target = launch(program, *arguments, **params)
    target.run_to("stop")
    return target


@pytest.fixture
def target(launch):
    return stopped(launch, build("forced", "-g"), "malloc")


@pytest.fixture
def reader(start):
    return asleep(start(build("forced", "-g")))


def goes_on(process):
    assert process.communicate("a\n", timeout=PATIENCE)[0] == "read 2, EXDEV\nread 0, EXDEV\n"


def begin_hanging(target, process):
    params = {"thread": target.pid, "function": "hang", "timeout": 1000}
    request = target.wire.send("thread.call", session=target.session, **params)
    assert process.stdout.readline() == "hanging\n"
    return request


CALLS = {
    ("add", "2", "a_pair.whole"): "5",
    ("add", "2.9", "'a'"): "99",
    ("operation", "1", "2"): "3",
    ("bump",): "void",
    ("negative", "-1"): "1",
    ("halve", "3"): "1.5",
    ("extend", "3", "0.5"): "1.5",
    ("twice", "a_pair"): "{whole = 6, real = 1}",
    ("shift", "a_large", "10"): "{parts = {11, 12, 13, 14}}",
    ("twice", "{add == 0, .real = (1, 2.5)}"): "{whole = 0, real = 5}",
    ("shift", "{parts = {1, 2,}}", "1"): "{parts = {2, 3, 1, 1}}",
    ("digits", *"12456", "a_pair", *"789"): "124563789",
    ("reals", *"1111111123"): "3208",
    ("total", "10", "1.5f", *["1.0"] * 9): "10.5",
    ("aligned", *"1234567"): "1",
    ("strlen", '"four"'): "4",
    ("dprintf", "1", '"%s %d %.1f\\n"', '"text"', "-7", "2.5"): "12",
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_arguments_and_results_follow_the_abi(launch, compiler):
    target = stopped(launch, build("forced", "-g", compiler=compiler), "malloc")
    before = state(target)
    assert {each: call(target, *each)["text"] for each in CALLS} == CALLS
    assert call(target, "skip", '"hello"', "2")["text"].endswith('"llo"')
    large = call(target, "shift", "a_large", "1")
    [parts] = target.call("variable.children", reference=large["reference"])["variables"]
    assert parts["text"] == "{2, 3, 4, 5}"
    assert state(target) == before
    assert target.finish() == "text -7 2.5\nmemory\n"


def test_without_debug_information_the_assumption_is_stated(launch):
    target = stopped(launch, "forced", "malloc")
    assumed = call(target, "add", "2", "3")
    assert (assumed["value"], assumed["type"], "assumption" in assumed) == (5, "long", True)
    told = call(target, "halve", "3.0f", returns="float")
    assert (told["value"], "assumption" in told) == (1.5, False)
    assert call(target, "skip", '"abc"', "1", returns="char *")["text"].endswith('"bc"')
    assert call(target, "bump", returns="void")["type"] == "void"
    assert call(target, hex(target.address("add")), "-2", "1", returns="int")["value"] == -1


def test_bad_calls_are_refused_with_nothing_changed(target):
    before = state(target)
    refused(target, "NOT_FOUND", "nothing")
    refused(target, "ILLEGAL_ARGUMENT", "a_pair.real")
    refused(target, "INVALID_ADDRESS", "&counter")
    refused(target, "BAD_EXPRESSION", "add", "1", "2", returns="nothing")
    assert "takes (int, int)" in refused(target, "ILLEGAL_ARGUMENT", "add", "1").message
    for bad in ("1 +", "nothing", "a_pair", "1L << 40", '"text"'):
        assert refused(target, "BAD_EXPRESSION", "add", "1", bad).data["index"] == 1
    for bad in ("{1, 2, 3}", "{1", "{1} 2", "{none = 1}", "{{1}}", "{1,, 2}", "{" * 99 + "}" * 99):
        refused(target, "BAD_EXPRESSION", "twice", bad)
    assert state(target) == before
    assert target.finish() == "memory\n"


def test_cpp_overloads_references_and_exceptions(launch):
    target = stopped(launch, build("forced.cpp", "-g"))
    chosen = [("1",), ("'c'",), ("1.5f",), ('"a"',), ("1", "2")]
    assert [call(target, "kind", *each)["value"] for each in chosen] == [1, 1, 2, 3, 4]
    assert "kind(double)" in refused(target, "ILLEGAL_ARGUMENT", "kind", "1LL").message
    assert call(target, "kind(double)", "1")["value"] == 2
    assert call(target, "Counter::plus", "&counter", "2")["value"] == 42
    call(target, "grow", "wide")
    assert [call(target, "peek", each)["value"] for each in ("wide", "3")] == [10, 3]
    assert call(target, "repeated", "name")["text"] == '"ncaincai"'
    assert "constructor" in refused(target, "BAD_EXPRESSION", "by_value", "name").message
    before = state(target)
    assert call(target, "catches")["value"] == 7
    for _ in range(2):
        assert refused(target, "CALL_FAILED", "throws").data["type"] == "std::runtime_error"
    assert state(target) == before
    assert (target.finish(), target.output("stderr")) == ("0 0\n", "")


def test_an_interrupted_read_and_errno_are_kept(reader, attach):
    target = attach(reader)
    target.break_at("__errno_location")
    before = state(target)
    assert call(target, "clobber")["errno"] == errno.EDOM
    crash = refused(target, "CALL_FAILED", "crash", "0")
    assert crash.data["signal"] == signal.SIGSEGV
    assert "in crash" in crash.message
    assert refused(target, "CALL_FAILED", "abort").data["signal"] == signal.SIGABRT
    assert state(target) == before
    target.call("session.detach")
    goes_on(reader)


def test_a_sleep_goes_on_after_a_call_that_slept(start, attach):
    process = asleep(start(build("forced", "-g"), "sleep"))
    target = attach(process)
    for _ in range(2):
        assert call(target, "usleep", "1")["value"] == 0
        target.call("session.resume")
        until(lambda: proc_status(process.pid, "State") in "SZ")
        target.call("session.suspend")
        assert target.threads()[0]["syscall"] == "clock_nanosleep"


def test_signals_wait_for_the_thread_to_be_resumed(reader, attach):
    target = attach(reader)
    assert call(target, "raising")["value"] == 0
    target.call("signal.setPolicy", signal="USR1", suspend=True)
    assert target.run()["name"] == "SIGUSR1"
    assert call(target, "add", "1", "handled")["value"] == 1
    refused(target, "TIMEOUT", "pause", timeout=0.05)
    target.call("session.detach")
    assert reader.stdout.readline() == "signal -6\n"
    goes_on(reader)


def test_a_call_at_a_system_calls_entry_puts_it_off(launch):
    target = launch(build("forced", "-g"), "ask")
    target.call("event.setMode", kind="syscall", enabled=True, suspend="all", syscalls=["getppid"])
    assert target.run()["phase"] == "entry"
    assert call(target, "getppid")["value"] > 0
    assert target.run()["result"] == int(proc_status(target.pid, "PPid"))


def test_breakpoints_and_watchpoints_do_not_fire_in_a_call(launch):
    target = launch(build("forced", "-g"), "results")
    target.break_at("bump")
    target.break_at("plugin_work")
    target.run()
    target.call("watchpoint.set", expression="counter", mode="write")
    call(target, "bump")
    assert call(target, "dlopen", json.dumps(plugin()), "2")["value"]
    points = target.call("breakpoint.list")["breakpoints"]
    assert [(each["hits"], len(each["addresses"])) for each in points] == [(1, 1), (0, 1)]
    hit = target.run()
    assert (hit["oldValue"]["value"], hit["newValue"]["value"]) == (1, 2)


def test_a_call_that_waits_for_a_lock(start, attach, connect):
    process = start(build("forced", "-g"), "lock")
    target = attach(process)
    holder = target.threads()[1]["thread"]
    # On a slow machine the time may be up before the call has got as far as the lock.
    timeouts = count(0.1, 0.2)
    until(
        lambda: (
            f"waiting for thread {holder}"
            in refused(target, "TIMEOUT", "take_lock", timeout=next(timeouts)).message
        )
    )
    target.call("thread.resume", thread=holder)
    wire, other = target.wire, attach(process, connect(), suspend=False)
    made = wire.send("thread.call", thread=target.pid, function="take_lock", timeout=1000)
    after = wire.send("register.read", thread=target.pid)
    until(lambda: proc_status(process.pid, "State") == "S")
    assert other.call("memory.map")["regions"]
    process.stdin.write("\n"), process.stdin.flush()
    assert wire.reply(made)["type"] == "void"
    assert CPU.pc in wire.reply(after)["values"]
    assert other.wire.next_event("write")["thread"] == target.pid


@pytest.mark.parametrize("how", ["cancel", "suspend", "lost", "SIGTERM", "SIGKILL"])
def test_a_call_that_is_given_up_leaves_the_process_well(reader, attach, connect, how):
    target = attach(reader, connect())
    request = begin_hanging(target, reader)
    if how == "lost":
        target.wire.close()
    elif how.startswith("SIG"):
        os.kill(int(proc_status(reader.pid, "TracerPid")), signal.Signals[how])
        assert target.wire.next_event("detach")["reason"] in ("shutdown", "tracerLost")
    else:
        if how == "cancel":
            target.wire.notify("$/cancelRequest", id=request)
        else:
            target.call("session.suspend")
        assert "hang was" in target.wire.reply_fails("CANCELLED", request).message
        target.call("session.detach")
    until(lambda: proc_status(reader.pid, "TracerPid") == "0")
    goes_on(reader)


def test_children_of_a_call_are_not_followed(launch):
    target = stopped(launch, build("forced", "-g"), "malloc", followForks=True)
    target.break_at("execve")
    assert call(target, "forks")["value"] == 1
    assert call(target, "system", '"exit 3"', returns="int")["value"] == 3 << 8
    assert target.finish() == "memory\n"


def test_a_call_that_exits_or_execs(launch, target):
    refused(target, "TARGET_EXITED", "exit", "3")
    assert target.call("session.wait", kinds=["exit"])["event"]["exitCode"] == 3
    target = stopped(launch, build("forced", "-g"), "malloc")
    refused(target, "CALL_FAILED", "execl", '"/bin/echo"', '"echo"', '"new"', "0L")
    assert target.finish() == "new\n"


def test_a_call_that_jumps_out_is_not_taken_back(launch):
    target = stopped(launch, build("forced", "-g"), "jump")
    request = target.wire.send("thread.call", thread=target.pid, function="escape", timeout=1000)
    target.await_output("jumped")
    target.wire.notify("$/cancelRequest", id=request)
    assert "jumped out" in target.wire.reply_fails("CANCELLED", request).message
    target.call("console.write", data=b"\n")
    assert target.finish() == "jumped\n"


def test_a_call_that_jumps_out_keeps_the_intercepted_signal(launch):
    target = stopped(launch, build("forced", "-g"), "jump")
    target.call("signal.setPolicy", signal="USR1", suspend=True)
    os.kill(target.pid, signal.SIGUSR1)
    assert target.run()["name"] == "SIGUSR1"
    target.call("signal.setPolicy", signal="USR1", suspend=False)
    request = target.wire.send("thread.call", thread=target.pid, function="escape", timeout=1000)
    target.await_output("jumped")
    target.wire.notify("$/cancelRequest", id=request)
    target.wire.reply_fails("CANCELLED", request)
    target.call("console.write", data=b"\n")
    assert target.finish().count("signal") == 1


def test_a_child_forked_after_a_jump_out_is_left_alone(launch):
    target = stopped(launch, build("forced", "-g"), "jump and fork")
    target.wire.send("thread.call", thread=target.pid, function="escape", timeout=1000)
    target.await_output("child")
    assert "sound" in target.output()
    target.call("session.kill")


def test_a_call_that_execs_leaves_no_signal_blocked(target):
    before = proc_status(target.pid, "SigBlk")
    os.kill(target.pid, signal.SIGWINCH)
    refused(target, "CALL_FAILED", "execl", '"/bin/echo"', '"echo"', "0L")
    assert proc_status(target.pid, "SigBlk") == before


def test_an_observer_cannot_end_a_call(reader, attach, connect):
    target, wire = attach(reader), connect()
    wire.call("capability.relinquish", capabilities=["control", "write"])
    observer = attach(reader, wire)
    made = target.wire.send("thread.call", thread=target.pid, function="getchar", timeout=1000)
    until(lambda: proc_status(reader.pid, "State") == "S")
    observer.fails("MUST_POSSESS_CAPABILITY", "session.detach", all=True)
    reader.stdin.write("a"), reader.stdin.flush()
    assert target.wire.reply(made)["value"] & 0xFF == ord("a")


def test_calls_while_other_threads_hit_the_same_breakpoint_under_a_timer(start, attach):
    process = start(build("forced", "-g"), "crowd")
    target = attach(process, suspend=False)
    target.break_at("add", condition="a < 0")
    worker = target.threads()[1]["thread"]
    for n in range(50):
        target.call("thread.suspend", thread=worker)
        assert call(target, "add", str(-n), "1", thread=worker)["value"] == 1 - n
        target.call("thread.resume", thread=worker)
    assert target.hits() == [0]
    target.call("session.detach")
    assert process.communicate("\n", timeout=PATIENCE)[0] == "sound\nsound\n"


def test_job_control_during_a_call(reader, attach):
    target = attach(reader)
    request = begin_hanging(target, reader)
    reader.send_signal(signal.SIGSTOP)
    until(lambda: proc_status(reader.pid, "ShdPnd").strip("0") == "")
    target.wire.notify("$/cancelRequest", id=request)
    target.wire.reply_fails("CANCELLED", request)
    target.call("session.detach")
    until(lambda: proc_status(reader.pid, "State") == "T")
    reader.send_signal(signal.SIGCONT)
    goes_on(reader)


def test_a_call_needs_control_as_well_as_write(target):
    target.wire.call("capability.relinquish", capabilities=["control"])
    refused(target, "MUST_POSSESS_CAPABILITY", "bump")


def test_rust_where_its_convention_is_settled(launch):
    target = launch(build("results.rs", "-g"))
    target.run_to("results::number")
    assert call(target, "results::couple")["text"] == "(1, 2.5)"
    assert call(target, "results::owned")["text"] == '"owned"'
    assert "convention" in refused(target, "NOT_AVAILABLE", "results::three").message
