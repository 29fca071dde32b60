"""The pytest plugin as its users meet it: in runs of pytest of their own."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.debuggee import until
from support.programs import build, line_of
from support.server import PATIENCE
from support.subject import is_alive

GUIDE = Path(__file__).parents[3] / "docs/guide-testing.md"

PRELUDE = """
import os, time

PROGRAM = os.environ["PROGRAM"]

def note_pid(target):
    with open("pids", "a") as pids:
        print(target.pid, file=pids)
"""

FAILURES = """
def test_deadlock(debugger):
    target = debugger.launch([PROGRAM, "lock"])
    holds = [target.hold(place) for place in os.environ["PLACES"].split()]
    target.resume()
    for hold in holds:
        hold.wait()
    for hold in holds:
        hold.clear()
    while not all(thread.waits_for for thread in target.api.thread.list().threads):
        time.sleep(0.002)
    debugger.timeout = 0.01
    with target:
        target.finish()

def test_crash(debugger):
    target = debugger.launch([PROGRAM, "fill"])
    target.force_return("malloc", 0, within="fill")
    target.finish()

def test_unnoticed_crash(debugger):
    target = debugger.launch([PROGRAM, "crash"])
    target.resume()
    while not target.ended:
        time.sleep(0.002)

def test_assertion(debugger):
    target = debugger.launch([PROGRAM, "count", "3"])
    note_pid(target)
    target.break_at("ask")
    assert target.run().evaluate("n").value == 4

def test_missing_program(debugger):
    debugger.launch(["/no/such/program"])

async def test_trio_timeout(trio_debugger):
    target = await trio_debugger.launch([PROGRAM, "echo"])
    note_pid(target)
    await target.resume()
    await target.console.read_until("ready")
    await target.console.read_until("never", timeout=0.01)

async def test_trio_assertion(trio_debugger):
    target = await trio_debugger.launch([PROGRAM, "count", "3"])
    await target.break_at("ask")
    assert (await target.run()).ended

async def test_trio_crash(trio_debugger):
    await (await trio_debugger.launch([PROGRAM, "crash"])).finish()
"""

CONNECTS = """
def test_blocking(debugger):
    pass

async def test_trio(trio_debugger):
    pass
"""


class Suite:
    def __init__(self, folder, code):
        self.folder = folder
        (folder / "pytest.ini").write_text("[pytest]\ntrio_mode = true\nfilterwarnings = error\n")
        (folder / "test_it.py").write_text(code)

    def start(self, *arguments, plugins=("pytest_trio.plugin",), **variables):
        """Only the plugins named are loaded, ours by the name of its entry point."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "NCAI_"))}
        variables |= {"PROGRAM": build("under_test", "-g"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        loads = [f"-p{name}" for name in ("ncai", *plugins)]
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *loads, "--junitxml=junit.xml", *arguments],
            cwd=self.folder,
            env=inherited | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            self.output = process.communicate()[0]
        return self.failures()

    def failures(self):
        """The text of each test's failures, which is empty if it passed."""
        cases = ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        return {case.get("name"): "".join(case.itertext()) for case in cases}

    def pids(self):
        file = self.folder / "pids"
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []


@pytest.mark.timeout(600)
def test_failures_explain_themselves_and_leave_no_process(server, tmp_path):
    suite = Suite(tmp_path, PRELUDE + FAILURES)
    lines = [line_of("under_test.c", f"{way} has one") for way in ("forwards", "backwards")]
    places = " ".join(f"under_test.c:{line}" for line in lines)
    failures = suite.run("--ncai-server", server.address, PLACES=places)
    crash = f"fill at .*under_test.c:{line_of('under_test.c', 'crashes')}"
    expected = {
        "test_deadlock": [
            r"Timeout: the target did not stop within 0.01 seconds",
            r"Deadlock: \d+ .* waits for \d+ .* waits for",
            rf"forwards at .*:{lines[0]}",
            rf"backwards at .*:{lines[1]}",
            r"Thread \d+ was held at 'under_test.c",
        ],
        "test_crash": [
            rf"Crashed: under_test \(pid \d+\) crashed with SIGSEGV at address 0x8 in {crash}",
            r"size = 4096\s+buffer = (0x0|NULL)\s+filler = 120",
            r"malloc was forced to return 0 once, to:\n  fill at",
            r"Its stdout:\n  filling",
        ],
        "test_unnoticed_crash": ["Crashed: ", "No wait of the test's", "size = -1"],
        "test_assertion": ["assert 3 == 4", r"#0 ask at .*\n +#1 count at"],
        "test_missing_program": ["NotFound: .*/no/such/program"],
        "test_trio_timeout": ["no 'never' within 0.01 seconds", r"#\d+ +main at"],
        "test_trio_assertion": ["AssertionError", "#0 ask at"],
        "test_trio_crash": [f"Crashed: .* in {crash}", "size = -1"],
    }
    assert failures.keys() == expected.keys()
    for name, patterns in expected.items():
        for pattern in patterns:
            assert re.search(pattern, failures[name]), (pattern, failures[name])
        assert not re.search(r"ncai/_(blocking|trio)/", failures[name]), failures[name]
    assert "8 failed in" in suite.output
    assert [is_alive(pid) for pid in suite.pids()] == [False, False]


@pytest.mark.heavy
@pytest.mark.parametrize("cause", ["unreachable", "token", "timeout"])
def test_a_bad_setting_is_one_line(cause, start_server, tmp_path):
    if cause == "token":
        (tmp_path / "token").write_text("the right token, and long enough")
        listen = ("--listen", "tcp://127.0.0.1:0", "--token-file", str(tmp_path / "token"))
        option, expected = f"ncai_server={start_server(*listen).address}", "NCAI_TOKEN"
    elif cause == "unreachable":
        option, expected = "ncai_server=unix:/no/such/socket", "cannot reach the server at unix:"
    else:
        option, expected = "ncai_timeout=soon", "ncai_timeout must be a number of seconds"
    failures = Suite(tmp_path, CONNECTS).run("-o", option, NCAI_TOKEN="a wrong token, long enough")
    assert len(failures) == 2
    for failure in failures.values():
        [line] = failure.splitlines()
        assert line.startswith("ncai: ")
        assert expected in line


WAITS = """
def test_waits(debugger):
    target = debugger.launch([PROGRAM, "echo"])
    target.force_return("answer", 1)
    target.resume()
    target.console.read_until("ready")
    note_pid(target)
    target.wait()
"""


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_or_killed_pytest_leaves_no_process(number, tmp_path):
    """With a private server, and without pytest-trio."""
    suite = Suite(tmp_path, PRELUDE + WAITS)
    with suite.start(
        "--ncai-timeout=0", "-W", "ignore::pytest.PytestConfigWarning", plugins=()
    ) as run:
        try:
            until(lambda: suite.pids() or run.poll() is not None)
            run.send_signal(number)
            output = run.communicate(timeout=PATIENCE)[0]
        finally:
            run.kill()
    [pid] = suite.pids()
    if number == signal.SIGINT:
        assert (run.returncode, is_alive(pid)) == (pytest.ExitCode.INTERRUPTED, False), output
    until(lambda: not is_alive(pid))


@pytest.mark.heavy
def test_a_lost_server_ends_the_wait(start_server, socket_dir, tmp_path):
    server = start_server("--listen", f"unix:{socket_dir}/doomed")
    suite = Suite(tmp_path, PRELUDE + WAITS)
    with suite.start("--ncai-timeout=0", f"--ncai-server={server.address}") as run:
        try:
            until(lambda: suite.pids() or run.poll() is not None)
            server.process.kill()
            output = run.communicate(timeout=PATIENCE)[0]
        finally:
            run.kill()
    assert "1 failed in" in output
    assert re.search(r"E +ncai.*ConnectionLost: .*the server at unix:", output), output
    assert "ncai/_blocking" not in output


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_guides_examples_pass_under_xdist_with_private_servers(tmp_path):
    blocks = re.findall(r"^```(c|python)\n(.*?)^```", GUIDE.read_text(), re.M | re.S)
    [source] = [text for language, text in blocks if language == "c"]
    code = "\n".join(text for language, text in blocks if language == "python")
    (tmp_path / "bank.c").write_text(source)
    subprocess.run(["gcc", "-g", "-pthread", "bank.c", "-o", "bank"], cwd=tmp_path, check=True)
    suite = Suite(tmp_path, code)
    failures = suite.run("-n2", plugins=("pytest_trio.plugin", "xdist.plugin"))
    assert failures == dict.fromkeys(re.findall(r"def (test_\w+)", code), ""), suite.output


def test_a_launch_has_the_tests_environment_and_folder(debugger, monkeypatch, tmp_path):
    monkeypatch.setenv("SET_LATE", "late")
    monkeypatch.chdir(tmp_path)
    target = debugger.launch(["sh", "-c", 'echo "$SET_LATE $GIVEN"; pwd -P'], env={"GIVEN": "too"})
    assert target.finish() == 0
    assert target.console.stdout.decode() == f"late too\n{tmp_path.resolve()}\n"


def test_loading_the_plugin_imports_none_of_the_client():
    code = """
import sys, pytest
before = set(sys.modules)
import ncai._pytest_plugin
assert sys.modules.keys() - before == {"ncai", "ncai._pytest_plugin"}, sys.modules.keys() - before
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
