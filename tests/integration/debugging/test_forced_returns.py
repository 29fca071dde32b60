"""thread.return."""

import pytest

from support.cpu import CPU, x86_only
from support.debuggee import asleep
from support.programs import build, line_of


def force(target, value=None):
    params = {} if value is None else {"value": value}
    return target.call("thread.return", thread=target.pid, **params)["frame"]


def refused(target, error, **params):
    before = target.call("register.read", thread=target.pid)
    message = target.fails(error, "thread.return", thread=target.pid, **params).message
    assert target.call("register.read", thread=target.pid) == before
    return message


def run_to_line(target, marker):
    target.call("breakpoint.set", file="forced.c", line=line_of("forced.c", marker), temporary=True)
    assert target.run()["kind"] == "breakpoint"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("where", ["entry", "body", "end"])
def test_each_class_of_result(launch, compiler, where):
    target = launch(build("forced", "-g", compiler=compiler), "results")
    values = {
        "add": "-7",
        "bump": None,
        "halve": "3",
        "extend": "2.5",
        "twice": "{a_pair.whole, 0.5}",
        "shift": "a_large",
    }
    for function, value in values.items():
        if function == "shift" and CPU.name == "aarch64":
            # Its ABI lets a function forget the address of a result in memory.
            target.run_to(target.address(function))
        elif (function, where) == ("shift", "end"):
            run_to_line(target, "shifted")
        else:
            target.run_to(target.address(function) if where == "entry" else function)
        assert force(target, value)["function"] == "main"
    assert target.finish() == "-7 0 3 2.5 3 0.5 1 4\n"


def test_callee_saved_registers_come_back_from_every_instruction(launch):
    target = launch("forced", "registers")
    [busy] = target.call("symbol.lookup", name="busy")["symbols"]
    count = 16 if CPU.name == "i386" else 22
    code = target.call("code.disassemble", address=busy["address"], count=count)["instructions"]
    assert code[-1]["text"] == "ret"
    for instruction in code:
        target.run_to(instruction["address"])
        assert force(target, "5")["function"] == "keeps"
        if CPU.flags == "eflags":
            assert not target.register(target.pid, "eflags") & 1 << 10, "the direction flag is set"
    assert target.finish() == "12005\n" * count + "12000\n" * (22 - count)


@pytest.mark.parametrize(
    "compiler", ["gcc", pytest.param("musl-gcc", marks=x86_only("the guest has no musl"))]
)
def test_a_failed_malloc(launch, compiler):
    flags = ["-Dstrerrorname_np=strerror"] if compiler == "musl-gcc" else []
    target = launch(build("forced", *flags, compiler=compiler), "malloc")
    target.run_to("stop")
    target.run_to("malloc")
    force(target, "0")
    assert target.finish() == "none\n"


def test_those_who_wait_for_the_return_see_it(launch):
    target = launch(build("forced", "-g"), "results")
    frame = target.run_to("add")["frame"]
    target.call("stack.notifyFramePop", thread=target.pid, frameAddress=frame["frameAddress"])
    force(target, "a * 100")
    popped = target.run()
    assert (popped["kind"], popped["returnValue"]["value"]) == ("framePop", 100)


def test_a_crashed_function_can_be_left(launch):
    target = launch(build("forced", "-g"), "crash")
    assert target.run()["name"] == "SIGSEGV"
    force(target, "9")
    assert target.finish() == "9\n"


def test_a_blocked_system_call_is_not_restarted(start, attach):
    process = asleep(start(build("forced", "-g")))
    target = attach(process)
    force(target, "-5L")
    target.call("session.detach")
    assert process.stdout.readline() == "read -5, EXDEV\n"


def test_a_system_call_that_is_being_entered_is_not_made(launch):
    target = launch(build("forced", "-g"))
    target.call("event.setMode", kind="syscall", enabled=True, suspend="all", syscalls=["read"])
    assert target.run()["phase"] == "entry"
    force(target, "-5L")
    assert target.finish() == "ready\nread -5, EXDEV\n"


def test_refusals_change_nothing(launch):
    target = launch(build("forced", "-g"), "results")
    assert "outermost" in refused(target, "NOT_AVAILABLE")
    target.run_to("add")
    assert "returns int" in refused(target, "ILLEGAL_ARGUMENT")
    for bad in ("a_pair", "1L << 40", "nothing", '"text"'):
        refused(target, "BAD_EXPRESSION", value=bad)
    target.run_to("bump")
    assert "returns nothing" in refused(target, "ILLEGAL_ARGUMENT", value="1")
    run_to_line(target, "inside")
    assert "inlined in main" in refused(target, "NOT_AVAILABLE")
    assert target.finish() == "3 1 0.5 1 6 1 11 14\n"


def test_a_result_in_memory_needs_its_address(launch):
    target = launch(build("forced", "-g", "-O2", "-fno-ipa-cp", "-fno-ipa-sra"), "results")
    target.run_to(target.address("shift"))
    target.step(target.pid)
    assert "first instruction" in refused(target, "NOT_AVAILABLE", value="a_large")


def test_a_signal_frame_is_refused(start, attach):
    target = attach(asleep(start(build("forced", "-g"))))
    target.call("signal.send", signal="USR1")
    target.run_to("on_signal")
    assert force(target)["kind"] == "signal"
    assert "signal handler" in refused(target, "NOT_AVAILABLE")
