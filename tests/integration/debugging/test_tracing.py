"""Events for calls, returns, throws and system calls."""

from support.cpu import CPU
from support.debuggee import has_trap, until
from support.programs import build, stepping

DONE = "135 10\n"


def enable(target, *kinds, **params):
    for kind in kinds:
        target.call("event.setMode", kind=kind, enabled=True, **params)


def test_a_frame_pop_is_for_that_frame_and_not_for_its_recursion(launch):
    target = launch(stepping())
    target.call("breakpoint.set", function="factorial", condition="n == 3", temporary=True)
    target.run()
    outer = target.call("stack.trace", thread=target.pid)["frames"][1]["frameAddress"]
    pop = {"thread": target.pid, "frameAddress": outer}
    target.call("stack.notifyFramePop", **pop)
    target.fails("DUPLICATE", "stack.notifyFramePop", **pop)
    target.fails("NOT_FOUND", "stack.notifyFramePop", thread=target.pid, frameAddress=outer + 1)
    event = target.run()
    assert (event["kind"], event["suspended"], event["frameAddress"]) == ("framePop", "all", outer)
    assert (event["function"], event["returnValue"]["value"]) == ("factorial", 24)
    assert target.finish() == DONE


def test_entries_and_exits_of_chosen_functions_pair_up(launch):
    target = launch(stepping())
    enable(target, "methodEntry", "methodExit", functions=["factorial"])
    assert target.finish() == DONE
    entries, exits = target.events("methodEntry"), target.events("methodExit")
    assert [event["returnValue"]["value"] for event in exits] == [1, 2, 6, 24, 120]
    assert [e["frameAddress"] for e in entries] == [e["frameAddress"] for e in reversed(exits)]


def test_a_tail_call_exits_both_functions(launch):
    target = launch(stepping("-O2"))
    enable(target, "methodExit", functions=["forward", "leaf"])
    target.run_to("plugin_work")
    exits = [(e["function"], e["returnValue"]["value"]) for e in target.events("methodExit")]
    assert exits == [("leaf", 3), ("leaf", 6), ("forward", 6)]


def test_every_function_of_a_module_can_be_traced_and_left_alone_again(launch):
    target = launch(stepping())
    enable(target, "methodEntry", "methodExit")
    target.run_to("plugin_work")
    entered = [event["function"] for event in target.events("methodEntry")]
    assert entered[entered.index("main") :] == [
        "main",
        "leaf",
        *["factorial"] * 5,
        "forward",
        "leaf",
    ]
    target.call("event.subscribe", kinds=["consoleOutput"])
    assert not has_trap(target.pid, target.address("both"))
    enable(target, "methodEntry", module="libc.so.6", functions=["qsort"], suspend="all")
    assert target.run()["frame"]["function"] == "qsort"
    assert target.finish() == DONE


def test_calls_are_counted_exactly_under_many_threads(launch):
    target = launch("calls", 4, 100)
    enable(target, "methodEntry", "methodExit", functions=["work"])
    assert target.finish() == "total 20200\n"
    assert (len(target.events("methodEntry")), len(target.events("methodExit"))) == (400, 400)


def test_a_throw_is_reported_with_its_type_and_object(launch):
    target = launch(build("throwing.cpp", "-g"))
    enable(target, "exception", suspend="all")
    enable(target, "methodExit", functions=["fail"])
    assert target.run()["type"] == "std::runtime_error"
    event = target.run()
    assert (event["type"], target.read(event["exception"], 4)) == (
        "shop::Refused<int>",
        b"\1\0\0\0",
    )
    assert target.call("stack.trace", thread=target.pid)["frames"][1]["function"] == "fail"
    assert target.finish() == "caught\ncaught\n"
    assert target.events("methodExit") == []


def calls(target):
    return [
        (
            e["phase"],
            e["name"],
            [each["text"] for each in e["arguments"]],
            e.get("result", e.get("error")),
        )
        for e in target.events("syscall")
    ]


def test_system_calls_come_with_decoded_arguments_and_results(launch, tmp_path):
    (path := tmp_path / "file").write_bytes(b'a"\n\xff')
    target = launch("/bin/sh", "-c", f"read x < {path}; read y < {path}.missing")
    enable(target, "syscall", syscalls=["openat", "read"])
    target.finish(exit_code=2)
    seen = calls(target)
    assert seen[0][:2] == ("entry", "openat")
    assert seen[0][2][:2] == ["AT_FDCWD", f'"{path}"']
    assert "O_RDONLY" in seen[0][2][2]
    assert seen[1][3] == 3
    assert "".join(call[2][1][1:-1] for call in seen if call[:2] == ("exit", "read")) == r"a\"\n"
    assert (seen[-1][2][1], seen[-1][3]) == (f'"{path}.missing"', "ENOENT")


def test_an_exec_shows_its_arguments_and_returns_in_the_new_program(launch):
    target = launch("/usr/bin/env", "/bin/echo", "hi")
    enable(target, "syscall", syscalls=["execve", "write"])
    assert target.finish() == "hi\n"
    [(_, _, texts, _), (*_, result), _, written] = calls(target)
    assert (texts[:2], result) == (['"/bin/echo"', '["/bin/echo", "hi"]'], 0)
    assert written == ("exit", "write", ["1", r'"hi\n"', "3"], 3)


def test_a_call_that_our_stops_restart_is_one_call_and_its_arguments_can_be_changed(launch):
    target = launch("/bin/cat")
    target.call("session.resume")
    until(lambda: target.threads()[0].get("syscall") == "read")
    enable(target, "syscall", syscalls=["read"])
    for _ in range(3):
        until(lambda: target.threads()[0].get("syscall") == "read" and target.events("syscall"))
        target.call("session.suspend")
        target.call("session.resume")
    assert [call[:2] for call in calls(target)] == [("entry", "read")]
    enable(target, "syscall", syscalls=["write"], suspend="all")
    target.call("console.write", data=b"text")
    assert target.call("session.wait")["event"]["phase"] == "entry"
    target.call("register.write", thread=target.pid, values={CPU.argument: 2})
    assert target.run()["result"] == 4
    while not target.output("stderr"):
        target.wire.receive()
    assert target.output("stderr") == "text"


def test_bad_choices_are_refused(launch):
    target = launch(stepping())
    mode = {"kind": "syscall", "enabled": True}
    assert (
        "'opne'"
        in target.fails("ILLEGAL_ARGUMENT", "event.setMode", **mode, syscalls=["opne"]).message
    )
    target.fails("INVALID_PARAMS", "event.setMode", **mode, functions=["main"])
    target.call("capability.relinquish", capabilities=["control"])
    target.fails("MUST_POSSESS_CAPABILITY", "event.setMode", **mode)
