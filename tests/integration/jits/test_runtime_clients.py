"""Python and .NET frames in the command line, the prompt, the adapter and the Python client."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

import ncai
from ncai_server.linux import procfs
from support import cpython, dotnet, profiles
from support.cli import NCAI, clean_environment, fails, succeeds
from support.dap import Editor
from support.debuggee import Debuggee, asleep, until
from support.programs import SOURCES, line_of

pytestmark = [pytest.mark.heavy, pytest.mark.only_on("x86_64")]

SCRIPT = cpython.script("resting")
SANDWICH = SOURCES / "dotnet/Sandwich.cs"
WEIGHS = cpython.line_of("resting", "weighs")
TO_THE_SCALES = ["weigh", "weigh.<locals>.<lambda>", "call_back", "weigh", "<module>", "main"]


def resting(version="debian"):
    return cpython.command(version, "resting", cpython.extension(version, "callers"))


@pytest.fixture
def python():
    with cpython.Python(resting()) as program:
        yield asleep(program)


@pytest.fixture
def sandwich():
    argv = dotnet.command(10, "Sandwich", dotnet.native_library("sandwich"))
    with dotnet.Clr(argv) as program:
        program.hear()
        yield program


def numbered(text):
    return {int(number): name for number, name in re.findall(r"#(\d+) +(\S+)", text)}


def converse(server, program, commands, tell=None):
    """Each command's answer. The program is told a line once a breakpoint has been set."""
    argv = [*NCAI, "attach", "--server", server.address, str(program.pid)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = clean_environment(PYTHONUNBUFFERED="1")
    with subprocess.Popen(argv, env=env, text=True, **pipes) as prompt:
        try:
            prompt.stdin.write("\n".join(commands) + "\n")
            prompt.stdin.close()
            said = ""
            for each in prompt.stdout:
                said += each
                if tell and each.startswith("Breakpoint 1"):
                    tell = program.tell(tell)
        finally:
            prompt.kill()
    assert "Traceback" not in said, said
    return dict(zip(commands, re.split(r"^\(ncai\) .*\n", said, flags=re.M)[1:], strict=True))


def test_the_command_leaves_out_only_the_interpreter_s_own_frames(server, python):
    def section(*flags):
        text = succeeds("stack", python.pid, "--server", server.address, *flags)
        [found] = [each for each in text.split("\n\n") if "scene of natives" in each.split("\n")[0]]
        return text, found

    dump = json.loads(succeeds("stack", python.pid, "--server", server.address, "--json"))
    [frames] = [each["frames"] for each in dump["threads"] if each["name"].endswith("natives")]
    text, whole = section("--all-frames")
    assert list(numbered(whole).values()) == [f.get("function", f["pc"]) for f in frames]
    assert "left out" not in text

    text, short = section()
    names = list(numbered(short).values())
    wanted = ["rest", "rest", "call_back", "innermost", "inner", "call_back", "natives"]
    assert names[names.index("rest") :][:8] == [*wanted, "Thread.run"]
    assert f"inner at {SCRIPT}:" in short
    assert not re.search(r"\.py:\d+ \[", text)
    assert text.endswith("CPython's own frames are left out; --all-frames shows them.\n")
    assert re.search(r"recursion at .*\n +\.\.\. the same, 60 more times", text)


def test_the_holder_of_the_gil_is_named_everywhere(server, python):
    python.tell("hog()")
    assert python.hear() == "hogging"

    def report():
        text = succeeds("stack", python.pid, "--server", server.address)
        return re.search(r'waiting for the GIL, held by thread \d+ "hog"', text) and text

    assert re.findall(r'"(\w+)"\n  holds the GIL\n', until(report)) == ["hog"]
    rows = converse(server, python, ["info threads"])["info threads"].splitlines()
    assert [row.split()[2] for row in rows if "holds the GIL" in row] == ["hog"]
    with ncai.connect(server.address) as client, client.attach(python.pid) as target:
        assert [stack.name for stack in target.stacks() if stack.holds_gil] == ["hog"]
    with closing(Editor("--server", server.address)) as editor:
        editor.initialize().start("attach", pid=python.pid)
        names = [each["name"] for each in editor.call("threads")["threads"]]
        assert [name.split()[0] for name in names if "holding the GIL" in name] == ["hog"]


def test_the_prompt_shows_the_python_that_called_an_extension(server, python):
    commands = ["break weigh", "continue", "bt", "bt all", "thread apply all bt all"]
    said = converse(server, python, [*commands, "bt full", f"list resting.py:{WEIGHS}"], "weigh()")
    short, whole = numbered(said["bt"]), numbered(said["bt all"])
    assert list(short.values())[:6] == TO_THE_SCALES
    assert list(numbered(said["continue"]).values()) == TO_THE_SCALES
    assert list(whole) == list(range(len(whole)))
    assert short.items() < whole.items()
    assert numbered(said["bt full"]) == short
    assert "`bt all` shows them" in said["bt"]
    assert "_PyEval_EvalFrameDefault" in said["thread apply all bt all"]
    assert "# weighs" in said[f"list resting.py:{WEIGHS}"]


def test_an_editor_gets_python_frames_and_dims_the_interpreter_s(server, python):
    with closing(Editor("--server", server.address)) as editor:
        editor.initialize().start("attach", pid=python.pid)
        editor.break_in("weigh")
        editor.call("configurationDone")
        python.tell("weigh()")
        editor.stopped()
        frames = editor.stack()
    plain = [each for each in frames if "presentationHint" not in each]
    assert [each["name"] for each in plain][:6] == TO_THE_SCALES
    assert (plain[1]["source"]["path"], plain[1]["line"]) == (SCRIPT, WEIGHS)
    assert "_PyEval_EvalFrameDefault" in [each["name"] for each in frames]


def test_the_server_reads_only_the_sources_that_a_runtime_names(wire, python, sandwich):
    target = Debuggee(wire, wire.call("session.attach", pid=python.pid))
    found = target.call("source.read", file="cpython/resting.py")
    assert (found["file"], found["data"]) == (SCRIPT, Path(SCRIPT).read_bytes())
    target.fails("NOT_FOUND", "source.read", file=cpython.script("busy"))
    target.fails("NOT_FOUND", "source.read", file="sting.py")
    target.fails("NOT_FOUND", "source.read", file=SCRIPT, module="libc.so.6")
    assert "/nowhere/" in target.fails("NOT_AVAILABLE", "source.read", file="é\\xff.py").message

    # A PDB names its files whether or not a stack does.
    target = Debuggee(wire, wire.call("session.attach", pid=sandwich.pid, suspend=False))
    assert target.call("source.read", file="Sandwich.cs")["data"] == SANDWICH.read_bytes()
    target.fails("NOT_FOUND", "source.read", file=str(SANDWICH.with_name("Busy.cs")))


def test_a_failed_test_s_report_has_the_python_that_crashed(server, tmp_path):
    (tmp_path / "test_crash.py").write_text(
        "def test_crash(debugger):\n"
        f"    target = debugger.launch({resting()!r})\n"
        "    target.console.write(b'crash()\\n')\n"
        "    target.finish()\n"
    )
    argv = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--ncai-timeout=0"]
    argv += [f"--ncai-server={server.address}"]
    done = subprocess.run(
        argv, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert "crashed with SIGSEGV at address 0x0 in crash at" in done.stdout
    names = re.findall(r"#\d+ +(\S+)", done.stdout)
    assert names[:4] == ["crash", "crash.<locals>.<lambda>", "call_back", "crash"]
    assert "_PyEval_EvalFrameDefault" not in names


def test_every_client_says_why_frames_are_missing(server):
    script = "print('ready'); input()"
    with cpython.Python([cpython.python("3.9"), "-ESu", "-c", script]) as program:
        asleep(program)
        with ncai.connect(server.address) as client, client.attach(program.pid) as target:
            [stack] = target.stacks()
        assert "3.9" in (why := stack.runtime_problem)
        assert (stack.managed, str(stack).splitlines()[-1]) == ([], f"... {why}")
        text = succeeds("stack", program.pid, "--server", server.address)
        assert text.endswith(f"  incomplete: {why}\n")
        assert "_PyEval_EvalFrameDefault" in text
        assert f"incomplete: {why}" in converse(server, program, ["bt"])["bt"]
        with closing(Editor("--server", server.address)) as editor:
            editor.initialize().start("attach", pid=program.pid, stopOnEntry=True)
            editor.go("configurationDone")
            label = editor.stack()[-1]
        assert (label["name"], label["presentationHint"]) == (f"<{why}>", "label")


def test_dotnet_frames_have_their_sources_in_the_clients(server, sandwich):
    calls = [f"Deli.Sandwich.{name}" for name in ("Inner", "Callback", "Outer", "Main")]
    line = line_of("dotnet/Sandwich.cs", "inner")
    with ncai.connect(server.address) as client, client.attach(asleep(sandwich).pid) as target:
        stack = target.stacks()[0]
    ours = [frame for frame in stack.managed if frame.line]
    assert [frame.function for frame in ours] == calls
    assert str(ours[0]) == f"{calls[0]} at {SANDWICH}:{line}"
    frame = f"frame {ours[0].index}"
    assert re.search(rf"> {line} .*// inner", converse(server, sandwich, [frame])[frame])
    with closing(Editor("--server", server.address)) as editor:
        editor.initialize().start("attach", pid=sandwich.pid)
        [pending] = editor.break_at(SANDWICH, line_of("dotnet/Sandwich.cs", "outer"))
        assert pending["verified"]
        editor.call("configurationDone")
        editor.go("pause", threadId=sandwich.pid)
        inner = next(each for each in editor.stack(sandwich.pid) if each["name"] == calls[0])
        assert (inner["source"]["path"], inner["line"]) == (str(SANDWICH), line)


def test_tracing_a_managed_method_is_refused_with_the_cause(server, sandwich):
    said = fails(1, "trace", sandwich.pid, "Sandwich.Inner", "--server", server.address)
    assert "Sandwich.Inner is managed code" in said


def test_the_prompt_tells_of_a_missing_pdb_but_not_of_a_routine_wait(server, tmp_path):
    host, built, library = dotnet.command(10, "Sandwich", dotnet.native_library("sandwich"))
    shutil.copytree(Path(built).parent, tmp_path / "app", ignore=shutil.ignore_patterns("*.pdb"))
    # The folder that it records is changed, or the PDB would be found there.
    copy = tmp_path / "app/Sandwich.dll"
    copy.write_bytes(copy.read_bytes().replace(b"/Sandwich-dotnet-", b"/Sandwich-absent-"))
    commands = ["--batch", "-ex", "b Sandwich.cs:29", "-ex", "b Sandwich.Outer", "-ex", "run"]
    argv = [host, copy, library]
    said = succeeds("debug", "--server", server.address, *commands, *argv, **dotnet.environment())
    [notice] = re.findall(r"^\[Breakpoint .*pending.*", said, flags=re.M)
    assert re.match(r"\[Breakpoint 1 is still pending: no .*Sandwich.pdb was not found", notice)
    assert "Breakpoint 2: Deli.Sandwich.Outer" in said


def test_rewritten_il_is_shown_with_both_its_offsets(server):
    env = {
        "CORECLR_ENABLE_PROFILING": "1",
        "CORECLR_PROFILER": "{00000000-0000-0000-0000-000000000001}",
        "CORECLR_PROFILER_PATH": dotnet.native_library("rewriter"),
    }
    with dotnet.Clr(dotnet.command(10, "Rewritten"), env=env) as program:
        program.tell("rewrite Branchy dense")
        assert program.hear() == "0"
        program.tell("run Branchy 3")
        assert program.hear().startswith("probe")
        text = succeeds("stack", program.pid, "--server", server.address)
        assert re.search(r"Branchy at .* \[near IL_\w{4}, instrumented IL_\w{4}\]", text)
        while not (said := program.tell("go") or program.hear()).startswith("statement"):
            pass
        with ncai.connect(server.address) as client, client.attach(program.pid) as target:
            [frame] = [f for f in target.stacks()[0] if f.function == "Coverage.Work.Branchy"]
        both = f"IL_{int(said.split()[1]):04x}, instrumented IL_{frame.instrumented_offset:04x}"
        assert str(frame).endswith(f" ({both})")
        assert f" [{both}]" in succeeds("stack", program.pid, "--server", server.address)
        with closing(Editor("--server", server.address)) as editor:
            editor.initialize().start("attach", pid=program.pid, stopOnEntry=True)
            editor.go("configurationDone")
            names = [each["name"] for each in editor.stack(program.pid)]
        assert f"{frame.function} [{both}]" in names


def test_a_profile_has_dotnet_s_names(wire):
    found = []
    with dotnet.Clr(dotnet.command(10, "Busy", dotnet.native_library("tour"))) as program:
        while sum(stack["samples"] for stack in found) < 100:
            number = wire.call("profile.start", pid=program.pid, frequency=299)["profile"]
            goal = procfs.cpu_time(program.pid) + 50
            until(lambda goal=goal: procfs.cpu_time(program.pid) >= goal, "its work")
            stacks = profiles.stacks(wire.call("profile.stop", profile=number))
            found += (stack for stack in stacks if stack["threadName"].startswith("busy"))
    whole = [stack for stack in found if "Busy.Run" in stack["names"] and "reason" not in stack]
    assert sum(stack["samples"] for stack in whole) >= 0.7 * sum(s["samples"] for s in found)
    calls = {pair for stack in whole for pair in pairwise(stack["names"])}
    assert ("Busy.Run", "Busy.Work") in calls
