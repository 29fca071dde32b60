"""Java in the prompt, the adapter and the Python client, and the manual's examples."""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import ncai
from support import checksum, java
from support.checksum import CALLS, FILE, line
from support.cli import NCAI, clean_environment
from support.dap import Editor
from support.server import PATIENCE

pytestmark = pytest.mark.heavy

JDK = 21
MANUAL = (Path(__file__).parents[3] / "docs/java.md").read_text()


@pytest.fixture
def jvm():
    with java.Jvm(checksum.command(JDK, *checksum.COMPILING)) as jvm:
        yield jvm


def examples(language, section):
    text = re.search(rf"^##+ {section}\n(.*?)^##", MANUAL, re.M | re.S)[1]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def converse(server, jvm, folder, commands, after):
    """Each command's answer. The JVM is told `after[1]` once the prompt has said `after[0]`."""
    argv = [*NCAI, "attach", "--server", server.address, str(jvm.pid)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = clean_environment(PYTHONUNBUFFERED="1")
    with subprocess.Popen(argv, cwd=folder, env=env, text=True, **pipes) as prompt:
        try:
            prompt.stdin.write("\n".join(commands) + "\n")
            prompt.stdin.close()
            said = ""
            for each in prompt.stdout:
                said += each
                if after and each.startswith(after[0]):
                    jvm.tell(after[1])
                    after = None
        finally:
            prompt.kill()
    assert "Traceback" not in said, said
    answers = re.split(r"^\(ncai\) .*\n", said, flags=re.M)[1:]
    assert len(answers) == len(commands), said
    return answers


def test_the_manual_s_session_at_the_prompt_is_a_real_one(server, jvm, tmp_path):
    checksum.project(tmp_path)
    [session] = examples("console", "At the prompt")
    _, *parts = re.split(r"^\(ncai\) (.*)\n", session, flags=re.M)
    answers = converse(server, jvm, tmp_path, parts[::2], ("Breakpoint 1", "a"))
    for shown, answer in zip(parts[1::2], answers, strict=True):
        pieces = (re.escape(each.strip()) for each in re.split(r"\.\.\.|\n", shown))
        # The JVM's own frames, and so the numbers of the others, vary with its build.
        pattern = re.sub(r"\\#\d+(\\ )+", r"#\\d+ +", ".*".join(pieces))
        assert re.search(pattern, answer, re.S), f"{shown}\n{answer}"


def test_the_prompt_breaks_in_compiled_java_and_finds_sources_in_roots(server, jvm, tmp_path):
    checksum.project(tmp_path / "a/b/c")
    archive = java.home(JDK) / "lib/src.zip"
    rows = [
        (f"list {FILE}:1", "was not found; give its root with `directory`"),
        ("directory absent", "error: there is no folder or archive"),
        ("directory a/b/c", "Source roots: .*a/b/c$"),
        (f"directory {archive}", "a/b/c, .*src.zip$"),
        ("list java/lang/Object.java:1,60", "^ +\\d+  package java.lang;"),
        ("list Checksum.price", f"`list {FILE}:LINE`"),
        ("break Checksum.price", "^Breakpoint 1: Checksum.price .*pending"),
        ("continue", r"^Breakpoint 1: shop.Checksum.price at Checksum.java:\d+(.|\n)*amount \* 3"),
        ("print net", "^error: Java variables are not shown.* `::net`"),
        ("print ::net", "= 7$"),
        ("info symbol $pc", r"shop.Checksum.price"),
        ("disassemble", r"^shop.Checksum.price:(.|\n)*; shop.Checksum.price@\d+$"),
        ("info threads", r"Finalizer +paused +java.lang.Object.wait0 \[native\]"),
        ("delete", ""),
        (f"break Checksum.java:{line('price')} if ::net == 7", "^Breakpoint 2: .* at 0x"),
        ("continue", f"^Breakpoint 2: shop.Checksum.price at Checksum.java:{line('price')}$"),
        ("info breakpoints", r"yes +1 "),
    ]
    answers = converse(server, jvm, tmp_path, [row[0] for row in rows], ("Breakpoint 1", "hot"))
    for (command, pattern), answer in zip(rows, answers, strict=True):
        assert re.search(pattern, answer, re.M), f"{command}\n{answer}"
    assert "condition" not in answers[-2]


def test_an_editor_gets_java_frames_sources_and_breakpoints(server, jvm, tmp_path):
    file, archive = checksum.project(tmp_path, "core"), java.home(JDK) / "lib/src.zip"
    with closing(Editor("--server", server.address, cwd=tmp_path)) as editor:
        editor.initialize()
        assert "no folder or archive" in editor.refusal("attach", pid=jvm.pid, sourceRoots=["x"])
        editor.start("attach", pid=jvm.pid, sourceRoots=[str(archive)])
        editor.break_in("Java_shop_Checksum_weigh")
        [pending] = editor.break_at(file, line("price"))
        assert (pending["verified"], pending["reason"]) == (False, "pending")
        editor.call("configurationDone")
        jvm.tell("a")
        editor.stopped()
        frames = {frame["name"]: frame for frame in editor.stack()}
        assert [name for name in frames if name in CALLS] == CALLS
        each = frames["shop.Checksum.each"]
        assert each["source"] == {"name": "Checksum.java", "path": str(file)}
        assert each["line"] == line("weigh")
        [note] = editor.children(editor.scope(frame=each)).values()
        assert "Java variables are not shown" in note["value"]

        threads = editor.call("threads")["threads"]
        [finalizer] = [each["id"] for each in threads if each["name"].startswith("Finalizer ")]
        run = next(each for each in editor.stack(finalizer) if each["name"].endswith("Thread.run"))
        assert run["source"]["origin"] == "from src.zip"
        text = editor.call("source", sourceReference=run["source"]["sourceReference"])["content"]
        assert "queue.remove()" in text.splitlines()[run["line"] - 1]

        jvm.tell("hot")
        assert editor.go()["hitBreakpointIds"] == [pending["id"]]
        assert (editor.top["name"], editor.top["line"]) == ("shop.Checksum.price", line("price"))
        changes = [each["breakpoint"] for each in editor.events("breakpoint")]
        assert any(each["id"] == pending["id"] and each["verified"] for each in changes)


def test_a_source_map_serves_java_too(server, jvm, tmp_path):
    file = checksum.project(tmp_path)
    with closing(Editor("--server", server.address)) as editor:
        mapping = {"shop": str(file.parent)}
        editor.initialize().start("attach", pid=jvm.pid, sourceMap=mapping)
        editor.break_at(file, line("price"))
        jvm.tell("hot")
        editor.go("configurationDone")
        assert (editor.top["source"]["path"], editor.top["line"]) == (str(file), line("price"))


def test_the_manual_s_script_runs(jvm):
    [code] = examples("python", "In Python")
    with subprocess.Popen(
        [sys.executable, "-u", "-W", "error", "-c", code, str(jvm.pid)],
        stdout=subprocess.PIPE,
        text=True,
        env=clean_environment(),
    ) as script:
        try:
            assert script.stdout.readline() == "waiting\n"
            jvm.tell("a")
            printed = script.stdout.read()
            assert script.wait(PATIENCE) == 0
        finally:
            script.kill()
    assert f"waiting\n{printed}" == examples("text", "In Python")[0]
    assert jvm.hear() == str(2 * ord("a"))


def test_generated_code_has_symbols(server, jvm):
    with ncai.connect(server.address) as client, client.attach(jvm.pid) as target:
        target.break_at(f"Checksum.java:{line('price')}")
        jvm.tell("hot")
        stack = target.run().thread.stack()
        price, main = stack.managed
        [method] = target.api.runtime.find_methods(name="Checksum.price").methods
        [code] = target.api.runtime.method_info(method=method.method).code
        found = target.symbols.resolve(price.pc)
        assert (found.function, found.offset) == (price.function, price.pc - code.address)
        assert (found.file, found.line) == (FILE, line("price"))
        interpreter = target.symbols.resolve(main.pc)
        assert interpreter.function == "Interpreter"
        assert target.symbols.resolve(main.pc - interpreter.offset).offset == 0
        assert target.symbols.resolve(price.stack_address).function is None
