"""What only 32-bit x86 programs have. ../test_i386_suite.py runs the other tests on them."""

import shutil

import pytest

from support.debuggee import raw_memory
from support.programs import build, plugin
from support.stacks import await_sleep, by_gdb, names, own

CONVENTIONS = "2 10 8589934607.75 100000002, address 1, stack 1\n"


def compat(*flags, compiler=None):
    return build("compat", "-m32", "-g", *flags, compiler=compiler)


def frames_of(target, thread):
    trace = target.call("stack.trace", thread=thread)
    assert not trace.get("truncated"), trace
    return trace["frames"]


def text_of(target, thread, expression):
    return target.call("expression.evaluate", thread=thread, expression=expression)["text"]


def test_an_exec_goes_from_one_word_size_to_the_other_and_back(launch):
    wide, narrow = build("compat", "-g"), compat()
    target = launch(wide, "exec", narrow, "exec", wide, "exec", compat("-static"), "exec")
    target.call("event.setMode", kind="exec", enabled=True)
    target.call("event.setMode", kind="syscall", enabled=True, syscalls=["execve"])
    target.break_at("arrive")
    for arch, size, pc in [("x86_64", 8, "rip"), ("i386", 4, "eip")] * 2:
        stop = target.run()
        thread = stop["thread"]
        assert target.call("register.list")["arch"] == arch
        assert target.register(thread, pc) == stop["frame"]["pc"]
        assert names(frames_of(target, thread))[:2] == ["arrive", "main"]
        assert text_of(target, thread, "size * 100 + sizeof(long)") == str(101 * size)
        assert text_of(target, thread, "own") == "41"
        assert target.step(thread, "out")["returnValue"]["text"] == str(41 + size)
    target.finish()
    assert [event["arch"] for event in target.events("exec")] == ["i386", "x86_64", "i386"]
    calls = [(e["phase"], e["number"], e.get("result")) for e in target.events("syscall")]
    assert calls == [call for n in (59, 11, 59) for call in (("entry", n, None), ("exit", n, 0))]


def test_registers_have_their_own_sizes(launch):
    target = launch(compat(), "conventions")
    thread = target.run_to("conventions")["thread"]
    assert (target.description["arch"], target.description["wordSize"]) == ("i386", 4)
    # The C library keeps the thread pointer's own value in the word that it points to.
    pointer = target.register(thread, "gs_base")
    assert target.word(pointer) == pointer > 0
    values = {"edx": 0xFEDCBA98, "xmm7": bytes(range(16)), "fip": 0x1234}
    target.call("register.write", thread=thread, values=values)
    assert {name: target.register(thread, name) for name in values} == values
    assert text_of(target, thread, "$dh & 0xff") == str(0xBA)
    for wrong, why in [
        ({"eax": 1 << 32}, "4 bytes"),
        ({"gs_base": 0}, "selector"),
        ({"rax": 0}, ""),
    ]:
        error = target.fails("ILLEGAL_ARGUMENT", "register.write", thread=thread, values=wrong)
        assert why in error.message
    assert target.finish() == CONVENTIONS


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_calls_follow_the_convention_and_returns_are_seen(launch, compiler):
    target = launch(compat("-w", compiler=compiler), "conventions")
    thread = target.run_to("conventions")["thread"]
    for function, arguments, result in [
        ("boxed", ["6"], "{only = 7}"),
        ("pops", ["5", "6", "7"], "37"),
        ("joined", ["-1", "0"], str(-(1 << 32))),
        ("mixed", ["-1", "0.5", "1LL << 34", "0.25", "{2}", "4"], "17179869189.75"),
        ("strlen", ['"four"'], "4"),
    ]:
        made = target.call("thread.call", thread=thread, function=function, arguments=arguments)
        assert made["text"] == result
    functions = ["boxed", "pops", "mixed", "joined"]
    target.call("event.setMode", kind="methodExit", enabled=True, functions=functions)
    assert target.finish() == CONVENTIONS
    results = [event["returnValue"]["text"] for event in target.events("methodExit")]
    assert results == ["{only = 2}", "10", "8589934607.75", str((1 << 32) + 2)]


def test_a_function_that_the_compiler_gave_registers_is_not_called(launch):
    target = launch(compat("-O2"), "conventions")
    thread = target.run_to("conventions")["thread"]
    call = {"thread": thread, "function": "local", "arguments": ["1", "2"]}
    assert "convention of its own" in target.fails("NOT_AVAILABLE", "thread.call", **call).message


def test_a_forced_return_pops_what_the_function_would(launch):
    target = launch(compat(), "conventions")
    for function, value in [("boxed", "{9}"), ("pops", "8"), ("mixed", "0.75"), ("joined", "-2")]:
        target.call("thread.return", thread=target.run_to(function)["thread"], value=value)
    assert target.finish() == "9 8 0.75 fffffffffffffffe, address 1, stack 1\n"


@pytest.mark.parametrize("stepped", [False, True])
def test_a_call_that_only_takes_the_pc_is_no_call(launch, stepped):
    target = launch(compat(), "conventions")
    taken = target.address("address_taken")
    target.break_at(taken - 5)
    thread = target.run()["thread"]
    if stepped:
        assert target.step(thread, "over", unit="instruction")["frame"]["pc"] == taken
        assert names(frames_of(target, thread))[1:3] == ["conventions", "main"]
    assert target.finish() == CONVENTIONS


def test_a_watchpoint_covers_eight_bytes(launch):
    target = launch(compat(), "conventions")
    target.run_to("conventions")
    target.call("watchpoint.set", address=target.address("wide"), size=8, mode="write")
    stops = [target.run() for _ in range(2)]
    assert [(stop["kind"], stop["frame"]["function"]) for stop in stops] == [
        ("watchpoint", "conventions")
    ] * 2
    assert target.finish() == CONVENTIONS


@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_the_stack_holds_through_both_kinds_of_signal_frame(launch, flags):
    target = launch(compat(*flags), "handlers")
    for name in ("SIGUSR1", "SIGUSR2"):
        target.call("signal.setPolicy", signal=name, suspend="none")
    for handler, number in [("plain_handler", 10), ("informed_handler", 12)]:
        thread = target.run_to(handler)["thread"]
        steps = 0
        while kernels := [f for f in frames_of(target, thread) if f["kind"] == "signal"]:
            assert [frame["signal"] for frame in kernels] == [number]
            assert {"interrupted", "main"} < set(names(frames_of(target, thread)))
            target.step(thread, unit="instruction")
            steps += 1
        assert steps > 4
    target.finish()


def test_an_old_signal_frame_from_before_the_attach_is_as_gdb_has_it(start, attach):
    process = start(compat(), "waiting")
    target = attach(await_sleep(process))
    frames = frames_of(target, process.pid)
    assert target.threads()[0]["syscall"] == "read"
    target.call("session.detach")
    assert frames[0]["function"] == "__kernel_vsyscall"
    assert [frame["signal"] for frame in frames if frame["kind"] == "signal"] == [10]
    assert [f["pc"] for f in frames] == [f["pc"] for f in by_gdb(process)[process.pid]]
    process.stdin.close()
    assert process.wait() == 0


@pytest.mark.parametrize("flags", [("-pie",), ("-no-pie", "-fno-pie"), ("-Wl,-z,ibtplt",)])
def test_stubs_are_named_and_steps_go_through_the_vdso(launch, flags):
    target = launch(compat("-Wl,-z,lazy", *flags), "calls")
    thread = target.run_to("calls")["thread"]
    seen = []
    while "__kernel_vsyscall" not in seen or seen[-1] != "calls":
        frames = frames_of(target, thread)
        assert "main" in names(frames), frames
        seen.append(frames[0].get("function"))
        mode = "over" if frames[0]["moduleName"].startswith("ld-") else "into"
        target.step(thread, mode, unit="instruction")
    assert "syscall@plt" in seen
    assert target.finish() == "sent 5 bytes, page 0xe0000000\n"


def test_code_without_call_frame_information_is_read(launch):
    flags = "-O2", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables"
    target = launch(build("compat", "-m32", *flags), "handlers")
    thread = target.run_to("interrupted")["thread"]
    while (frames := own(frames_of(target, thread)))[0]["function"] != "main":
        assert names(frames)[-1] == "main", frames
        if target.step(thread, "over", unit="instruction")["kind"] != "step":
            break
    assert names(own(frames_of(target, thread)))[-1] == "main"


def test_wrong_call_frame_information_is_got_past(launch):
    target = launch(compat(), "copy")
    frames = frames_of(target, target.run()["thread"])
    assert [(f["function"], f.get("foundBy")) for f in frames[:2]] == [
        ("copy", None),
        ("main", "code"),
    ]


def test_system_calls_are_named_and_decoded_as_the_program_means_them(launch):
    target = launch(compat(), "calls")
    target.run_to("calls")
    chosen = ["send", "recvfrom", "pread64", "mmap", "ipc"]
    target.call("event.setMode", kind="syscall", enabled=True, syscalls=chosen)
    target.finish()
    exits = [event for event in target.events("syscall") if event["phase"] == "exit"]
    send, recv, pread, semctl, mmap = exits[:5]
    assert [(each["name"], each["number"]) for each in exits[:5]] == [
        *(("send", 102), ("recv", 102), ("pread64", 180), ("semctl", 117), ("mmap2", 192))
    ]
    assert send["arguments"][1]["text"] == recv["arguments"][1]["text"] == '"hello"'
    assert pread["arguments"][3]["value"] == (1 << 32) + 7
    assert [each["text"] for each in semctl["arguments"]] == ["-1", "2", "3", "4"]
    assert (semctl["error"], mmap["result"]) == ("EINVAL", 0xE0000000)
    assert mmap["arguments"][4]["text"] == "-1"


def test_a_call_is_intercepted_inside_socketcall(launch):
    target = launch(compat(), "calls")
    assert (
        "'tuxcall'"
        in target.fails("ILLEGAL_ARGUMENT", "syscall.intercept", names=["tuxcall"]).message
    )
    target.call("syscall.intercept", names=["sendto"], errno="EPIPE")
    assert target.finish().startswith("sent -1 EPIPE")


def test_timed_calls_end_as_they_would_however_often_they_are_stopped(launch):
    target = launch(compat(), "timeouts")
    target.call("session.resume")
    while "done" not in target.output():
        target.call("session.suspend")
        target.call("session.resume")
    assert sorted(target.output().splitlines()) == [*(f"{n}: -1 EAGAIN" for n in range(5)), "done"]


def test_a_breakpoint_in_the_vdso_is_taken_out_again(start, attach):
    process = start(compat(), "waiting")
    target = attach(await_sleep(process))
    address = target.address("__kernel_vsyscall")
    before = raw_memory(process.pid, address, 16)
    target.break_at(address)
    process.stdin.close()
    assert target.run()["frame"]["pc"] == address
    assert target.read(address, 16) == before
    target.call("session.detach")
    assert process.wait() == 0


def test_a_jvm_for_another_cpu_is_not_read_and_says_why(launch, tmp_path):
    library = str(shutil.copy(plugin(2, "-m32"), tmp_path / "libjvm.so"))
    target = launch(compat(), "calls", env={"LD_PRELOAD": library})
    thread = target.run_to("calls")["thread"]
    [runtime] = target.call("runtime.list")["runtimes"]
    assert "only on x86_64" in runtime["problem"]
    assert names(frames_of(target, thread))[:2] == ["calls", "main"]
