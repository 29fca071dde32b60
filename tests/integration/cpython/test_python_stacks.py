"""The stacks and threads of a program at rest, in every build. It is its own oracle."""

import subprocess

import pytest

from support import cpython
from support.cpython_oracles import (
    LOOP,
    SCRIPT,
    Resting,
    check_against_traceback,
    outline,
    places,
    python_frames,
)
from support.debuggee import Debuggee
from support.wire import Wire, dial


@pytest.fixture(scope="module", params=[*cpython.VERSIONS, *cpython.OTHERS])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def program(version):
    with Resting(version) as program:
        program.seen = program.expected()
        yield program


@pytest.fixture(scope="module")
def target(program, server):
    with Wire(dial(server.address)) as wire:
        target = Debuggee(wire, wire.call("session.attach", pid=program.pid, suspend=False))
        yield target
        target.call("session.detach")


@pytest.fixture(scope="module")
def dump(version, target):
    """An interpreter's own lines take a second to read, and add nothing that depends on it."""
    threads = target.call("stack.dump", brief=version not in ("3.14", "debian"))["threads"]
    return {each["thread"]: each for each in threads}


def scene(dump, name):
    [found] = [each for each in dump.values() if each["name"] == f"the scene of {name}"]
    return found


def test_every_stack_is_what_traceback_saw(program, dump):
    assert len(program.seen) == 9
    for thread, expected in program.seen.items():
        check_against_traceback(dump[thread], expected)
        assert not dump[thread]["truncated"]
    assert places(dump[program.pid]) == [
        ("main", SCRIPT, cpython.line_of("resting", "waits")),
        ("<module>", SCRIPT, cpython.line_of("resting", "begins")),
    ]


def test_python_and_native_frames_come_in_the_order_of_the_calls(dump):
    stack = scene(dump, "natives")
    wanted = ["rest", "rest", "call_back", "innermost", "inner", "call_back", "natives"]
    assert outline(stack, "rest", "call_back") == wanted
    frames = python_frames(stack)
    assert [frame["managedDepth"] for frame in frames] == list(range(len(frames)))
    assert all(frame["synthesized"] and frame["exact"] for frame in frames)


def test_each_python_frame_follows_the_loop_that_runs_it(dump):
    for stack in dump.values():
        host = None
        for frame in stack["frames"]:
            if frame.get("language") != "python":
                host = frame
            # The cold part of the function has no name in a stripped build.
            elif name := host.get("function"):
                assert name.startswith(LOOP)


def test_threads_have_their_kinds_and_the_names_that_threading_gave(program, target, dump):
    listed = {each["thread"]: each for each in target.threads()}
    for threads in (listed, dump):
        managed = {thread for thread, each in threads.items() if each["kind"] == "managed"}
        assert managed == {program.pid, *program.seen}
        [native] = threads.keys() - managed
        assert threads[native]["kind"] == "other"
        assert threads[program.pid]["name"] == "MainThread"
        assert sum(each["name"].startswith("the scene of ") for each in threads.values()) == 8
        assert not any("holdsGil" in each or "nameProblem" in each for each in threads.values())
    assert not python_frames(dump[native])
    target.fails("UNATTACHED_THREAD", "runtime.threadObject", thread=native)


def test_a_thread_leads_to_its_object_and_back(program, target):
    program.tell("print(id(threading.main_thread()), threading.get_ident())")
    address, ident = map(int, program.hear().split())
    found = target.call("runtime.threadObject", thread=program.pid)
    assert found == {"object": address, "id": ident, "name": "MainThread"}
    assert target.call("runtime.threadHandle", id=ident) == {"thread": program.pid}
    target.fails("INVALID_THREAD", "runtime.threadHandle", id=1)


def test_the_runtime_is_listed_with_its_version(version, target):
    said = subprocess.check_output([cpython.python(version), "-V"], text=True).split()[1]
    [runtime] = target.call("runtime.list")["runtimes"]
    assert (runtime["name"], runtime["version"]) == ("cpython", said + "t" * version.endswith("t"))


def test_functions_are_found_by_name_and_have_the_ids_of_their_frames(target, dump):
    def find(name):
        return target.call("runtime.findMethods", name=name)["methods"]

    ids = {
        each["function"].rpartition(".")[2]: each["method"]
        for each in python_frames(scene(dump, "classes"))
    }
    [found] = find("Shop.open")
    assert (found["method"], found["file"]) == (ids["open"], SCRIPT)
    assert found["signature"] == "(a, b, /, c, *more, d, **options)"
    assert find("__main__.Shop.open") == [found]
    assert ids["total"] in [each["method"] for each in find("Shop.Till.*")]
    assert [each["function"] for each in find("handlers")] == ["handlers"]
    assert find("Shop.close") == []
    for method, more in (("methodInfo", {}), ("codeMap", {}), ("locate", {"offset": 0})):
        target.fails("INTERPRETER_USED", f"runtime.{method}", method=ids["open"], **more)
    target.fails("INTERPRETER_USED", "runtime.resolve", address=4096)
    assert target.call("runtime.instrumentationMap", method=ids["open"]) == {"entries": []}
