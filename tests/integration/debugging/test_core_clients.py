"""Core files through the Python clients, the command line and the editors' adapter."""

import json

import pytest
import trio

import ncai
from support import cli, cores
from support.dap import Editor
from support.programs import SOURCES, line_of

FAULT = line_of("doomed.c", "fault")


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    """Its program and library have since moved to `moved`, beside it."""
    folder = tmp_path_factory.mktemp("core")
    core = cores.by_kernel(cores.install(folder / "app"), "fault", folder=folder)
    (folder / "app").rename(folder / "moved")
    return core


@pytest.fixture
def program(core):
    return core.parent / "moved" / "doomed"


def test_python(server, core, program):
    with ncai.open_core(core, executable=program, address=server.address) as target:
        assert (target.core.executable, target.core.problems) == (str(program), [])
        stop = target.wait()
        assert (stop.event.name, stop.frame.line) == ("SIGSEGV", FAULT)
        assert stop.evaluate("order->price").value == 99.25
        assert len(target.stacks()) == 4
        with pytest.raises(ncai.errors.MustPossessCapability, match="core file"):
            target.run()
        assert target.wait().event == stop.event

    async def look():
        async with ncai.trio.open_core(core, executable=program, address=server.address) as target:
            return (await target.evaluate("counter")).value

    assert trio.run(look) == 42


def test_ncai_stack(server, core, program):
    opening = ("stack", "--server", server.address, "--core", core)
    text = cli.succeeds(*opening, "--executable", program)
    assert f"Thread {core.stem} got SIGSEGV at address 0x1230" in text
    assert f"#0 settle at {SOURCES}/doomed.c:{FAULT}" in text
    assert "waiting for mutex ledger" in text
    done = cli.run(*opening, "--json")
    assert len(json.loads(done.stdout)["threads"]) == 4
    assert "is not to be found; give the right `executable`" in done.stderr
    assert "--core" in cli.fails(2, "stack", "1", "--sysroot", "/")


def test_the_prompt(server, core, program):
    commands = [word for each in ("p *order", "up", "p depth", "c") for word in ("-ex", each)]
    done = cli.run(
        "debug", "--server", server.address, "--batch", *commands, "--core", core, program
    )
    assert f"SIGSEGV at address 0x1230: settle at doomed.c:{FAULT}" in done.stdout
    assert "{id = 2, price = 99.25" in done.stdout
    assert "(ncai) p depth\ndepth = 1" in done.stdout
    assert (done.returncode, "can only be read" in done.stderr) == (1, True)


def test_an_editor(server, core, program):
    editor = Editor("--server", server.address)
    try:
        editor.initialize().start("attach", coreFile=str(core), program=str(program))
        [point] = editor.break_at(SOURCES / "doomed.c", FAULT)
        assert not point["verified"]
        editor.call("setExceptionBreakpoints", filters=["cpp_throw", "signal"])
        stop = editor.go("configurationDone")
        assert (stop["reason"], stop["text"]) == ("exception", "SIGSEGV")
        assert len(editor.call("threads")["threads"]) == 4
        assert (editor.top["name"], editor.top["line"]) == ("settle", FAULT)
        assert editor.value("order->id") == "2"
        assert "core file" in editor.refusal("continue", threadId=editor.thread)
        editor.call("disconnect", terminateDebuggee=True)
    finally:
        editor.close()
