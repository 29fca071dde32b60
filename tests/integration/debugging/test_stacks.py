"""Stacks of every shape, and the three methods that give them."""

import os
import shutil
import signal
import subprocess
from itertools import pairwise

import pytest

import ncai
from support.cpu import CPU, x86_only
from support.debuggee import Debuggee, proc_status, until
from support.programs import build, line_of
from support.stacks import await_sleep, names, native, own

OPTIMISED = ("-g", "-O2")
WORD = CPU.word_size
NO_CFI = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
CHAIN = ["rest", "last_stop", "never_returns", "realigns", "hosts_inlines", "main"]


@pytest.fixture
def waiting(start, attach):
    """Attaches to the program once it is blocked in that shape of stack."""
    return lambda program, *arguments: attach(await_sleep(start(program, *arguments)))


def trace(target, **params):
    return target.call("stack.trace", thread=target.pid, **params)


def whole(target):
    result = trace(target)
    assert not result["truncated"], result
    assert result["frames"][-1].get("function") in ("_start", None)
    return result["frames"]


@pytest.mark.parametrize(("compiler", "version"), [("gcc", "-gdwarf-4"), ("clang", "-gdwarf-5")])
def test_optimised_frames_have_their_inlined_and_tail_calls(waiting, compiler, version):
    frames = own(whole(waiting(build("stacks", "-O2", version, compiler=compiler), "chain")))
    assert [(f["function"], f["inlined"], f["synthesized"]) for f in frames] == [
        ("rest", False, False),
        ("last_stop", False, False),
        ("never_returns", False, False),
        ("realigns", False, False),
        ("inlined_inner", True, False),
        ("inlined_outer", True, False),
        ("hosts_inlines", False, False),
        ("jumps_second", False, True),
        ("jumps_first", False, True),
        ("main", False, False),
    ]
    for frame in frames:
        assert frame["line"] == line_of("stacks.c", frame["function"])
        assert frame["file"].endswith("tests/programs/stacks.c")
        assert (frame["language"], frame["moduleName"]) == ("c", "stacks")
    assert frames[4]["pc"] == frames[5]["pc"] == frames[6]["pc"]
    assert "frameAddress" not in frames[7]


def test_tail_calls_that_could_have_gone_either_way_are_left_out(waiting):
    frames = own(whole(waiting(build("stacks", *OPTIMISED), "ambiguous")))
    assert names(frames)[-2:] == ["hosts_inlines", "main"]


def test_each_frame_leads_to_the_next_and_the_event_carries_the_first(waiting):
    target = waiting(build("stacks", "-g"), "chain")
    frames = whole(target)
    assert target.description["event"]["frame"] == frames[0]
    assert target.call("stack.count", thread=target.pid) == {
        "count": len(frames),
        "truncated": False,
    }
    real = native(frames)
    assert real[0]["stackAddress"] == target.register(target.pid, CPU.sp)
    assert real[0]["framePointer"] == target.register(target.pid, CPU.fp)
    for frame, caller in pairwise(real):
        assert frame["returnAddress"] == caller["pc"]
        assert CPU.link or caller["pc"] == target.word(frame["frameAddress"] - WORD)
        assert frame["frameAddress"] == caller["stackAddress"]
        assert (frame["kind"], frame["managedDepth"]) == ("normal", -1)
        assert "foundBy" not in caller
    for frame in own(real)[:3]:
        assert target.word(frame["framePointer"] + WORD) == frame["returnAddress"]
    assert "returnAddress" not in real[-1]


@pytest.mark.parametrize(
    ("flags", "inferred"),
    [
        pytest.param(("-O2", "-static"), False, id="static"),
        pytest.param(("-O2", "-g", *NO_CFI), False, id="debug_frame"),
        pytest.param(("-O2", "-fno-omit-frame-pointer", *NO_CFI), True, id="frame pointers"),
    ],
)
def test_other_ways_of_building(waiting, flags, inferred):
    frames = native(whole(waiting(build("stacks", *flags), "chain")))
    assert [name for name in names(frames) if name in CHAIN] == CHAIN
    assert any("foundBy" in frame for frame in frames) == inferred


def test_stripped_code_has_the_same_frames_without_names(waiting, tmp_path):
    program = build("stacks", *OPTIMISED, "-no-pie")
    subprocess.run(["strip", "-o", tmp_path / "stripped", program], check=True)
    named, bare = (native(whole(waiting(p, "chain"))) for p in (program, f"{tmp_path}/stripped"))
    assert len(bare) == len(named)
    pairs = [(a, b) for a, b in zip(named, bare, strict=True) if b["moduleName"] == "stripped"]
    assert len(pairs) == len(CHAIN) + 1
    assert all(a["pc"] == b["pc"] and "function" not in b for a, b in pairs)


def test_a_file_without_section_headers_is_unwound_from_memory(waiting, tmp_path):
    program = shutil.copy(build("stacks", *OPTIMISED), tmp_path)
    with open(program, "r+b") as file:
        file.seek(0x18 + 2 * WORD)
        file.write(bytes(WORD))
    frames = whole(waiting(program, "chain"))
    assert sum(frame["moduleName"] == "stacks" for frame in frames) == len(CHAIN) + 1
    assert not any("foundBy" in frame for frame in frames)


def test_generated_code_is_passed_by_its_frame_pointer(waiting):
    frames = whole(waiting(build("stacks", *OPTIMISED), "generated"))
    generated, caller, main = frames[names(frames).index("last_stop") + 1 :][:3]
    assert "module" not in generated
    assert names([caller, main]) == ["generates", "main"]
    assert caller["foundBy"] == "framePointer"


def test_code_that_gives_no_clue_ends_the_stack_with_a_reason(waiting):
    result = trace(waiting(build("stacks", *OPTIMISED), "clueless"))
    assert names(own(result["frames"])) == ["rest", "last_stop", "clueless"]
    assert "neither call frame information nor a frame pointer" in result["reason"]


def signal_story(frames):
    kept = [f for f in frames if f["kind"] == "signal" or own([f])]
    return [f.get("signal", "?") if f["kind"] == "signal" else f["function"] for f in kept]


def test_nested_handlers_on_an_alternate_stack(launch):
    target = launch(build("stacks", *OPTIMISED), "signals")
    target.run_to("rest")
    assert signal_story(whole(target)) == [
        *("rest", "inner_handler", signal.SIGUSR2),
        *("outer_handler", signal.SIGUSR1, "interrupted", "main"),
    ]


def test_a_signal_from_before_the_attach_is_named_only_if_its_frame_says(waiting):
    frames = whole(waiting(build("stacks", *OPTIMISED), "signals"))
    assert signal_story(frames) == [
        *("rest", "inner_handler", "?"),
        *("outer_handler", signal.SIGUSR1, "interrupted", "main"),
    ]


def test_a_signal_trampoline_without_call_frame_information(launch):
    target = launch(build("stacks", *OPTIMISED), "bare")
    target.run_to("inner_handler")
    story = signal_story(whole(target))
    assert story == ["inner_handler", signal.SIGUSR2, "interrupted_barely", "main"]


def test_the_stack_holds_at_each_instruction_of_a_handlers_return(launch):
    target = launch(build("stacks", *OPTIMISED), "signals")
    target.call("console.write", data=b"\n")
    target.run_to("inner_handler")
    frames = whole(target)
    trampoline, *interrupted = frames[1:]
    assert target.run_to(trampoline["pc"])["frame"]["kind"] == "signal"
    assert whole(target)[1:] == interrupted
    assert target.step(target.pid)["frame"]["signal"] == signal.SIGUSR2
    assert whole(target)[1:] == interrupted
    if CPU.name == "i386":
        # Its trampoline has one more instruction.
        assert target.step(target.pid)["frame"]["signal"] == signal.SIGUSR2
    target.step(target.pid)
    assert whole(target) == interrupted


@pytest.mark.parametrize("shape", ["null", "data"])
def test_a_call_through_a_bad_pointer_shows_its_caller(launch, shape):
    target = launch(build("stacks", *OPTIMISED), shape)
    event = target.run()
    frames = whole(target)
    assert (event["name"], event["frame"]["pc"]) == ("SIGSEGV", event["faultAddress"])
    assert "function" not in frames[0]
    assert names(frames[1:3]) == ["calls_pointer", "main"]
    assert frames[1]["line"] == line_of("stacks.c", "calls_pointer")


def test_a_null_call_shows_under_the_handler_of_its_fault(waiting):
    frames = whole(waiting(build("stacks", *OPTIMISED), "null-handled"))
    assert signal_story(frames) == [
        *("rest", "last_stop", "on_fault", signal.SIGSEGV, "calls_pointer", "main")
    ]
    assert frames[names(frames).index("calls_pointer") - 1]["pc"] == 0


def test_a_program_that_has_not_started_has_one_frame(launch):
    for stop_at in ("exec", "entry"):
        result = trace(launch(build("stacks", *OPTIMISED), "chain", stopAt=stop_at))
        assert (len(result["frames"]), result["truncated"]) == (1, False)


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ("smashed", f"returns to 0x{'41' * WORD}"),
        pytest.param("loop", "loops", marks=x86_only("others do not unwind by the frame pointer")),
    ],
)
def test_a_corrupt_stack_ends_with_a_reason(waiting, shape, reason):
    target = waiting(build("stacks", "-g"), shape)
    result = trace(target)
    assert names(own(result["frames"]))[:2] == ["rest", "last_stop"]
    assert result["truncated"]
    assert reason in result["reason"]
    assert "next" not in result
    assert target.call("stack.count", thread=target.pid) == {
        "count": len(result["frames"]),
        "truncated": True,
        "reason": result["reason"],
    }


@pytest.mark.parametrize("value", [0, (1 << 8 * WORD) - 1])
def test_wild_registers_give_a_short_stack(launch, value):
    target = launch(build("stacks", "-g"), "chain")
    target.run_to("rest")
    for registers in ([CPU.sp, CPU.fp], [CPU.pc]):
        target.call("register.write", thread=target.pid, values=dict.fromkeys(registers, value))
        result = trace(target)
        # A link register may still name the caller.
        assert len(result["frames"]) in (1, 1 + bool(CPU.link))
        assert result["truncated"]


def test_an_overflowed_stack_is_paged(launch):
    target = launch(build("stacks", "-g"), "deep", -1)
    assert target.run()["name"] == "SIGSEGV"
    count = target.call("stack.count", thread=target.pid)["count"]
    assert count > 100_000
    first = trace(target, depth=3)
    assert (first["truncated"], first["next"]) == (True, 3)
    assert trace(target, start=2, depth=1)["frames"] == first["frames"][2:]
    middle = trace(target, start=99_999, depth=2)["frames"]
    assert names(middle) == ["recurse", "recurse"]
    assert middle[0]["frameAddress"] == middle[1]["stackAddress"]
    last = trace(target, start=count - 6)
    assert (len(last["frames"]), last["truncated"]) == (6, False)
    assert names(own(last["frames"]))[-2:] == ["recurse", "main"]
    assert trace(target, start=count) == {"frames": [], "truncated": False}


def test_a_dump_too_large_for_one_reply_is_cut(server, start):
    process = await_sleep(start(build("stacks", "-g"), "deep", 60_000))
    with ncai.attach(process.pid, address=server.address) as target:
        [thread] = target.api.call("stack.dump", depth=1_000_000)["threads"]
    assert (len(thread["frames"]), thread["truncated"], thread["next"]) == (50_000, True, 50_000)


def test_a_write_is_seen_by_the_next_trace(waiting):
    target = waiting(build("stacks", "-g"), "chain")
    slot = own(whole(target))[0]["framePointer"] + WORD
    target.call("memory.write", address=slot, data=bytes(WORD))
    assert "returns to 0x0" in trace(target)["reason"]


def test_a_running_thread_has_no_trace_but_is_in_a_dump(start, attach):
    process = await_sleep(start(build("stacks", *OPTIMISED), "chain"))
    target = attach(process, suspend=False)
    target.fails("THREAD_NOT_SUSPENDED", "stack.trace", thread=target.pid)
    target.fails("THREAD_NOT_SUSPENDED", "stack.count", thread=target.pid)
    target.fails("INVALID_THREAD", "stack.trace", thread=os.getpid())
    [thread] = target.call("stack.dump")["threads"]
    assert names(own(native(thread["frames"]))) == CHAIN
    assert (thread["name"], thread["syscall"], thread["truncated"]) == ("stacks", "read", False)
    [short] = target.call("stack.dump", depth=2)["threads"]
    assert (short["frames"], short["truncated"]) == (thread["frames"][:2], True)
    assert not target.events("suspend", "resume")
    process.stdin.close()
    assert target.wire.next_event("exit")["exitCode"] == 0


def test_a_dump_leaves_each_thread_as_it_was(start, attach):
    target = attach(await_sleep(start("locks")), suspend=False)
    target.call("thread.suspend", thread=target.pid)
    threads = target.call("stack.dump")["threads"]
    assert all(thread["frames"] and not thread["truncated"] for thread in threads)
    assert [t["thread"] for t in target.threads() if t["suspended"]] == [target.pid]
    until(lambda: all(proc_status(t["thread"], "State") == "S" for t in threads[1:]))


def test_an_observer_reads_suspended_threads_and_stops_none(start, attach, connect):
    process = await_sleep(start("locks"))
    target = attach(process, suspend=False)
    target.call("thread.suspend", thread=target.pid)
    running = [thread["thread"] for thread in target.threads()[1:]]
    switches = [proc_status(tid, "voluntary_ctxt_switches") for tid in running]
    other = connect()
    other.call("capability.relinquish", capabilities=["control", "write"])
    observer = Debuggee(other, other.call("session.attach", pid=process.pid))
    first, *others = observer.call("stack.dump")["threads"]
    assert "main" in names(first["frames"])
    assert all(not each["frames"] and "`control`" in each["error"] for each in others)
    assert all(each["syscall"] == "futex" for each in others)
    assert switches == [proc_status(tid, "voluntary_ctxt_switches") for tid in running]


def test_busy_threads_are_dumped_whole_while_they_pass_a_breakpoint(launch):
    target = launch(build("spinners", "-g"), 3)
    target.break_at("tick", ignore=1 << 30)
    target.call("session.resume")
    until(lambda: target.hits()[0] > 10)
    for _ in range(20):
        for thread in target.call("stack.dump")["threads"]:
            # One that the kernel has only just made has no caller yet.
            assert not thread["truncated"] or len(thread["frames"]) == 1, thread
            assert all("module" in frame for frame in thread["frames"]), thread


@pytest.mark.parametrize("suspend", [False, True])
def test_threads_say_which_lock_they_wait_for_and_who_has_it(start, attach, suspend):
    target = attach(await_sleep(start("locks")), suspend=suspend)
    for method in ("thread.list", "stack.dump", "thread.list"):
        if not suspend:
            await_sleep(target)
        threads = target.call(method)["threads"]
        ids = {thread["name"]: thread["thread"] for thread in reversed(threads)}
        locks = [thread["waitsFor"] for thread in threads if "waitsFor" in thread]
        mutexes = [(lock["name"], lock["owner"]) for lock in locks if lock["kind"] == "mutex"]
        abandoned = dict(mutexes)["abandoned"]
        assert mutexes == [
            ("right", ids["right"]),
            ("left", ids["left"]),
            *((name, target.pid) for name in ("recursive", "inheriting", "robust")),
            ("abandoned", abandoned),
            ("left", ids["left"]),
        ]
        assert abandoned not in [thread["thread"] for thread in threads]
        assert (locks[0]["kind"], locks[0]["owner"]) == ("join", ids["left"])
        assert locks[1]["address"] == target.address("right")
        assert [lock["kind"] for lock in locks[8:]] == ["futex"] * 10


@pytest.mark.parametrize("suspend", [False, True])
def test_a_dump_can_carry_variables_with_references_that_last(start, attach, suspend):
    target = attach(await_sleep(start(build("stacks", "-g"), "deep", 1)), suspend=suspend)
    [thread] = target.call("stack.dump", variables=True)["threads"]
    _, inner, outer, main = (
        {each["name"]: each for each in frame["variables"]} for frame in own(thread["frames"])
    )
    assert (inner["left"]["value"], outer["left"]["value"], main["argc"]["value"]) == (0, 1, 3)
    assert ("reference" in main["argv"]) == suspend
