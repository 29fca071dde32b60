"""Images of the GDB JIT interface are modules, with all that a module has."""

import os
import signal

import pytest

from support import cores, tiny_jit
from support.containers import Container, image, sidecar
from support.cpu import CPU
from support.debuggee import Debuggee, has_trap, proc_status, raw_memory
from support.ledger import code_of
from support.stacks import await_sleep
from support.tiny_jit import Jit, attach, compiled, images, line, places, through, warnings
from support.wire import Wire, dial


@pytest.fixture
def jit():
    with Jit.start() as jit:
        yield jit


def stack(target):
    [thread] = target.call("stack.dump")["threads"]
    assert not thread["truncated"], thread
    return thread["frames"]


def stop(target, jit, code, argument=5):
    jit.send("call", code, argument)
    return target.wire.next_event("breakpoint")


def resume(target, jit):
    target.call("session.resume")
    return jit.answer()


def locations(target):
    [only] = target.call("breakpoint.list")["breakpoints"]
    return [each["address"] for each in only["locations"]]


def value(target, expression, **where):
    return target.call("expression.evaluate", expression=expression, **where)["text"]


BUILDS = {
    "gcc": ((), (), None),
    "dwarf4": ((), ("-gdwarf-4",), None),
    "debug_frame": ((), ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables"), None),
    "clang": ((), (), "clang"),
}
if CPU.name == "x86_64":
    BUILDS["i386"] = (("-m32",), ("-m32",), None)


@pytest.mark.parametrize("kind", BUILDS)
def test_code_registered_before_the_attach_has_lines_inlined_calls_and_unwind_data(wire, kind):
    host_flags, flags, compiler = BUILDS[kind]
    with Jit.start(*host_flags) as jit:
        jit.install(compiled(*flags, "-DNAME=other", compiler=compiler))
        installed = jit.install(compiled(*flags, compiler=compiler))
        jit.wait_in(installed.code)
        before = code_of(await_sleep(jit.process).pid)
        target = attach(wire, jit)
        frames = stack(target)
        assert places(frames, 3) == through()
        [caller] = [frame for frame in frames if frame.get("function") == "run"]
        [own] = [frame for frame in frames if frame.get("function") == "scale"]
        assert own["moduleName"] == installed.name
        assert "foundBy" not in own
        assert "foundBy" not in caller
        assert code_of(jit.pid) == before, "nothing had to hear of a change"
        assert not warnings(target)


@pytest.mark.parametrize("first", ["list", "lookup", "resolve", "disassemble", "global", "source"])
def test_any_question_may_be_the_first_to_meet_an_image(wire, jit, first):
    installed = jit.install(compiled())
    target, code = attach(wire, jit), installed.code
    match first:
        case "list":
            module = target.call("module.info", module=installed.name)
            assert target.call("module.list")["modules"][-1] == module
            assert [each["kind"] for each in module["segments"]] == ["code", "data"]
            assert module["segments"][0] == {
                "kind": "code",
                "address": code,
                "size": len(compiled().code),
            }
        case "lookup":
            assert target.address("scale") == code
        case "resolve":
            found = target.call("symbol.resolve", address=code + 1)
            assert (found["function"], found["offset"]) == ("scale", 1)
            assert found["file"].endswith("jitted.c")
        case "disassemble":
            [one] = target.call("code.disassemble", address=code, count=1)["instructions"]
            assert (one["function"], one["line"]) == ("scale", line("first") - 1)
        case "global":
            assert value(target, "last_pair.given + last_pair.scaled") == "42"
        case "source":
            assert "hands on" in str(target.call("source.read", file="jitted.c"))


@pytest.mark.parametrize(
    ("place", "at"),
    [
        ({"function": "scale"}, "first"),
        ({"function": "hand_on"}, "hands on"),
        ({"file": "jitted.c", "line": line("last")}, "last"),
        ({"file": "jitted.c", "line": line("no code")}, "calls"),
    ],
)
def test_a_pending_breakpoint_stops_the_first_call_and_leaves_with_the_code(wire, jit, place, at):
    target = attach(wire, jit)
    assert not target.call("breakpoint.set", **place)["locations"]
    installed = jit.install(compiled())
    assert stop(target, jit, installed.code)["frame"]["line"] == line(at)
    assert resume(target, jit) == 11
    jit.ask("unregister", installed.entry)
    assert not locations(target)
    assert raw_memory(jit.pid, installed.code, len(compiled().code)) == compiled().code
    assert jit.ask("call", installed.code, 5) == 11
    again = jit.install(compiled("-DFACTOR=3"), installed.code, installed.image)
    assert stop(target, jit, again.code)["frame"]["line"] == line(at)
    target.call("session.detach")
    assert jit.answer() == 16
    jit.ask("unregister", again.entry)


def test_steps_go_in_through_and_out_with_variables(wire, jit):
    installed, target = jit.install(compiled()), attach(wire, jit)
    target.break_at("run")
    thread = stop(target, jit, installed.code)["thread"]

    def step(mode):
        frame = target.step(thread, mode, unit="line")["frame"]
        return frame["function"], frame["line"]

    assert step("into") == ("scale", line("first"))
    assert step("over") == ("scale", line("calls"))
    assert value(target, "pair", thread=thread) == "{given = 5, scaled = 10}"
    assert step("into") == ("hand_on", line("hands on"))
    assert step("into")[0] == "callback"
    assert step("out")[0] in ("hand_on", "scale")
    arrival = target.call(
        "thread.runTo", thread=thread, file="jitted.c", line=line("last"), wait=True
    )
    assert arrival["event"]["frame"]["line"] == line("last")
    left = target.step(thread, "out")
    assert (left["frame"]["function"], left["returnValue"]["text"]) == ("run", "11")
    assert resume(target, jit) == 11


def test_a_condition_is_judged_at_a_trap_and_nothing_after_the_code_is_borrowed(wire, jit):
    installed, target = jit.install(compiled()), attach(wire, jit)
    after = installed.code + len(compiled().code)
    before = raw_memory(jit.pid, after, 4096)
    target.break_at("scale", condition="n == 77")
    assert [jit.ask("call", installed.code, n) for n in range(70)] == list(range(1, 141, 2))
    assert has_trap(jit.pid, locations(target)[0])
    assert raw_memory(jit.pid, after, 4096) == before
    assert value(target, "n", thread=stop(target, jit, installed.code, 77)["thread"]) == "77"


def test_a_line_waits_for_its_own_function(wire, jit):
    jit.install(compiled())
    target = attach(wire, jit)
    waiting = target.call("breakpoint.set", file="jitted.c", line=line("later"))
    assert not waiting["locations"]
    assert "no code has been compiled" in waiting["message"]
    between = target.call("breakpoint.set", file="jitted.c", line=line("later") - 2)
    jit.install(compiled("-DLATER"))
    listed = {e["breakpoint"]: e for e in target.call("breakpoint.list")["breakpoints"]}
    assert not listed[between["breakpoint"]]["locations"]
    assert stop(target, jit, target.address("later"))["frame"]["line"] == line("later")


def test_events_announce_images_and_can_hold_the_jit(wire, jit):
    target = attach(wire, jit)
    target.call("event.setMode", kind="moduleUnload", enabled=True)
    target.call("event.setMode", kind="moduleLoad", enabled=True, suspend="all")
    code = jit.put(compiled().code)
    data = compiled().image(code)
    jit.send("register", jit.put(data), len(data))
    loaded = wire.next_event("moduleLoad")
    assert loaded["frame"]["function"] == "__jit_debug_register_code"
    assert target.call("module.info", module=loaded["module"])["name"] == f"jit-{code:x}"
    jit.ask("unregister", resume(target, jit))
    assert wire.next_event("moduleUnload")["module"] == loaded["module"]
    assert not images(target)


def test_unheard_changes_give_no_stale_name(wire, jit):
    first, target = jit.install(compiled("-DNAME=older")), attach(wire, jit)
    assert target.call("symbol.resolve", address=first.code)["function"] == "older"
    jit.ask("unregister", first.entry)
    second = jit.install(compiled("-DNAME=newer"), first.code, first.image)
    assert second == first
    assert target.call("symbol.resolve", address=first.code)["function"] == "newer"
    jit.ask("unregister", second.entry)
    assert "function" not in target.call("symbol.resolve", address=first.code)


def test_an_address_breakpoint_does_not_pass_to_other_code_at_that_address(wire, jit):
    first, target = jit.install(compiled()), attach(wire, jit)
    target.break_at(first.code)
    jit.ask("unregister", first.entry)
    jit.install(compiled("-DFACTOR=3"), first.code)
    assert (jit.ask("call", first.code, 5), locations(target)) == (16, [])


@pytest.mark.parametrize("unregisters", [True, False])
def test_nothing_is_restored_into_memory_that_was_reused_first(wire, jit, unregisters):
    first, target = jit.install(compiled()), attach(wire, jit)
    target.break_at("scale")
    filler = CPU.trap * (len(compiled().code) // len(CPU.trap))
    jit.put(filler, first.code)
    if unregisters:
        jit.ask("unregister", first.entry)
    else:
        jit.register(compiled("-DNAME=newer").image(first.code))
        assert target.call("symbol.resolve", address=first.code)["function"] == "newer"
    assert not locations(target)
    target.call("session.detach")
    assert raw_memory(jit.pid, first.code, len(filler)) == filler


def test_a_forked_child_keeps_data_that_has_replaced_a_trap(wire, jit):
    # While any thread runs, the server remembers the traps that it has removed.
    jit.ask("idle")
    first, target = jit.install(compiled()), attach(wire, jit)
    [address] = target.break_at("scale")["addresses"]
    jit.ask("unregister", first.entry)
    jit.put(CPU.trap, address)
    assert jit.ask("inherited", address) == CPU.trap[0]


def test_the_hook_and_the_traps_are_taken_out_after_a_lost_tracer(wire, jit):
    installed, target = jit.install(compiled()), attach(wire, jit)
    [address] = target.break_at("scale")["addresses"]
    assert has_trap(jit.pid, address)
    assert has_trap(jit.pid, target.address("__jit_debug_register_code"))
    os.kill(int(proc_status(jit.pid, "TracerPid")), signal.SIGKILL)
    assert wire.next_event("detach")["reason"] == "tracerLost"
    assert jit.ask("call", installed.code, 5) == 11
    jit.ask("unregister", installed.entry)


def test_code_in_a_shared_mapping_gets_a_debug_register(wire, jit):
    target = attach(wire, jit)
    target.break_at("scale")
    installed = jit.install(compiled(), jit.ask("map", 4096, 1))
    assert "shared mapping" in wire.next_event("breakpointChanged")["message"]
    assert raw_memory(jit.pid, installed.code, len(compiled().code)) == compiled().code
    assert stop(target, jit, installed.code)["frame"]["line"] == line("first")
    assert resume(target, jit) == 11
    target.fails("INVALID_LOCATION", "breakpoint.set", function="scale", mechanism="trap")


def test_a_jit_that_announces_nothing_gets_no_trap(wire):
    with Jit.start("-DANNOUNCER=silent") as jit:
        installed, target = jit.install(compiled()), attach(wire, jit)
        assert "has no __jit_debug_register_code" in target.break_at("scale")["message"]
        assert stop(target, jit, installed.code)["frame"]["line"] == line("first")


def test_a_library_brings_a_second_list_and_takes_it_away(wire, jit):
    own, target = jit.install(compiled("-DNAME=own")), attach(wire, jit)
    target.break_at("scale")
    for _ in range(2):
        jit.ask("open", text=tiny_jit.library("libjit.so"))
        theirs = jit.install(compiled())
        assert images(target) == [own.name, theirs.name]
        assert stop(target, jit, theirs.code)["frame"]["function"] == "scale"
        assert resume(target, jit) == 11
        jit.ask("close")
        assert images(target) == [own.name]
        assert jit.ask("call", theirs.code, 5) == 11


def test_a_library_may_be_bound_to_the_programs_descriptor(wire):
    exported = "-Wl,--export-dynamic-symbol=__jit_debug_descriptor"
    with Jit.start("-DLINKAGE=", exported) as jit:
        jit.ask("open", text=tiny_jit.library("libbound.so", "-DLINKAGE="))
        target = attach(wire, jit)
        target.break_at("scale")
        installed = jit.install(compiled())
        assert len(locations(target)) == 1
        jit.ask("unregister", installed.entry)
        assert not locations(target)


@pytest.mark.parametrize("flags", [("-static",), ("-DLINKAGE=", "-rdynamic", "-s")])
def test_static_and_stripped_programs_are_heard(wire, flags):
    with Jit.start(*flags) as jit:
        target = attach(wire, jit)
        target.break_at("scale")
        assert stop(target, jit, jit.install(compiled()).code)["frame"]["line"] == line("first")


def test_a_forked_child_has_no_trap_unless_it_is_followed(wire, jit):
    installed, target = jit.install(compiled()), attach(wire, jit)
    target.break_at("scale")
    assert jit.ask("fork", installed.code, 5) == 11 << 8
    assert "childSession" not in wire.next_event("fork")
    target.call("session.detach")
    attach(wire, jit, followForks=True).break_at("scale")
    jit.send("fork", installed.code, 5)
    born = wire.next_event("fork")
    child = Debuggee(wire, {"session": born["childSession"], "pid": born["child"]})
    assert child.run()["frame"]["function"] == "scale"
    child.call("session.detach")


def test_hundreds_of_images_come_and_go_under_pending_breakpoints(wire, jit):
    target, model = attach(wire, jit), compiled("-DNAME=f_0000")
    target.break_at("f_0177")
    target.break_at("f")
    target.call("breakpoint.set", file="jitted.c", line=line("later"))
    installed = [
        jit.install(model, edit=lambda data, n=n: data.replace(b"f_0000", b"f_%04d" % n))
        for n in range(300)
    ]
    assert images(target) == [each.name for each in installed]
    assert stop(target, jit, installed[177].code)["frame"]["function"] == "f_0177"
    assert resume(target, jit) == 11
    for each in installed:
        jit.ask("unregister", each.entry)
    assert not images(target)
    assert len(target.events("breakpointChanged")) == 2


@pytest.mark.parametrize("by", ["kernel", "server"])
def test_a_core_has_its_images(wire, tmp_path, monkeypatch, by):
    monkeypatch.chdir(tmp_path)
    with Jit.start() as jit:
        installed = jit.install(compiled())
        jit.wait_in(installed.code)
        await_sleep(jit.process)
        if by == "server":
            live = attach(wire, jit)
            live.break_at("scale")
            live.call("session.writeCore", path=str(path := tmp_path / "core"))
        else:
            cores.allow_cores(jit.pid)
            jit.process.send_signal(6)
            jit.process.wait()
            path = cores.collect(tmp_path, jit.pid)
    core = cores.open_core(wire, path)
    frames = stack(core)
    assert places(frames, 3) == through()
    index = next(n for n, frame in enumerate(frames) if frame.get("function") == "scale")
    assert value(core, "pair.scaled", thread=jit.pid, frame=index) == "-2"
    assert images(cores.open_core(wire, path)) == [installed.name]


def test_in_a_container_from_the_host_and_from_a_sidecar(wire, tmp_path):
    def debug(client, pid):
        target = Debuggee(client, client.call("session.attach", pid=pid, suspend=False))
        target.break_at("callback")
        stop(target, jit, jit.install(compiled()).code)
        assert places(stack(target), 3) == through()
        target.call("session.detach")
        assert jit.answer() == 11

    root = image(tmp_path / "root", {"/inside/jit": tiny_jit.program()})
    with Container(root, ["/inside/jit"], uid=1000) as container:
        jit = Jit(container.process)
        debug(wire, container.pid)
        with sidecar(container) as beside, Wire(dial(beside.address)) as client:
            debug(client, 1)
