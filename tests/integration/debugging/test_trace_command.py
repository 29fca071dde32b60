"""`ncai trace`."""

import json
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.cli import NCAI, clean_environment, fails
from support.debuggee import proc_status, until
from support.programs import build, plugin
from support.proxy import Proxy


@pytest.fixture
def process(start):
    return start(build("traced.cpp", "-g"))


@pytest.fixture
def trace(server):
    """Starts the command, and waits until it is tracing. `said` is what it warned of by then."""
    started = []

    def trace(process, *arguments, address=server.address, **env):
        argv = [*NCAI, "trace", str(process.pid), *map(str, arguments), "--server", address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            command := subprocess.Popen(argv, **pipes, text=True, env=clean_environment(**env))
        )
        command.said = ""
        while not (line := command.stderr.readline()).startswith("Tracing process"):
            assert line, command.said
            command.said += line
        return command

    yield trace
    for command in started:
        with command:
            command.kill()


def play(process, *lines):
    for line in lines:
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"


def ended(command, number=None, status=0):
    if number:
        command.send_signal(number)
    out, err = command.stdout.read(), command.stderr.read()
    assert command.wait() == status, err
    assert "Traceback" not in err
    return out, err


def calls(out):
    """The last column. Whether a return shares its call's line is up to the machine's speed."""
    text = "\n".join(line if line.startswith("--") else line[30:] for line in out.splitlines()[1:])
    return re.sub(r"(  \[.*\])? \{\n *\} \w+( = .*)?$", r"\2\1", text, flags=re.M).splitlines()


def assert_free(process):
    until(lambda: proc_status(process.pid, "TracerPid") == "0")
    play(process, "fib 3")


def test_calls_nest_with_their_values_until_ctrl_c_detaches(process, trace):
    command = trace(process, "fib", "greet", "attempt", "fail", "--print", "rounds")
    play(process, "fib 2", "greet \x1b[2J", "attempt 1")
    out, err = ended(command, signal.SIGINT)
    assert [re.sub("0x\\w+ ", "", line) for line in calls(out)] == [
        "fib(n=2)  [rounds=0] {",
        "  fib(n=1) = 1  [rounds=0]",
        "  fib(n=0) = 0  [rounds=0]",
        "} fib = 1",
        r'greet(name="\x1b[2J", weight=1.5) = 5  [rounds=1]',
        "attempt(how=1)  [rounds=2] {",
        "  fail(how=1)  [rounds=2] {",
        "  } fail (no return seen)",
        "} attempt",
    ]
    assert re.search(rf"\n +\d+\.\d{{6}} +{process.pid} +[\d.]+ [um]?s  }} fib", out)
    assert re.search(r"\n +3 +[\d.]+ [um]?s +[\d.]+ [um]?s  fib\n", err)
    assert_free(process)


def test_json_and_the_trace_file_keep_threads_apart(process, trace, tmp_path):
    command = trace(process, "fib", "--json", "--perfetto", tmp_path / "trace.json")
    play(process, "threads")
    process.stdin.close()
    out, err = ended(command)
    *events, last = map(json.loads, out.splitlines())
    assert (last["kind"], last["exitCode"], err) == ("exit", 5, "")
    assert list(Counter(each["thread"] for each in events).values()) == [30] * 4
    assert all(each["frameAddress"].startswith("0x") for each in events)
    outermost = [each for each in events if each["depth"] == 0 and "duration" in each]
    assert [each["returnValue"]["value"] for each in outermost] == [5] * 4

    records = json.loads((tmp_path / "trace.json").read_text())
    assert records[0]["args"] == {"name": "traced"}
    own = [r for r in records if r["ph"] in "BE" and r["tid"] == events[0]["thread"]]
    assert Counter(record["ph"] for record in own) == {"B": 15, "E": 15}
    assert [record["ts"] for record in own] == sorted(record["ts"] for record in own)
    assert (own[0]["args"], own[-1]["args"]["(return)"]) == ({"n": "5"}, "5")


def test_a_call_that_blocks_shows_at_once_and_a_killed_command_leaves_a_file(
    process, trace, tmp_path
):
    command = trace(process, "block", "--perfetto", tmp_path / "trace.json", FORCE_COLOR="1")
    print("block", file=process.stdin, flush=True)
    command.stdout.readline()
    assert command.stdout.readline().endswith("\x1b[33mblock\x1b[0m() {\n")
    command.kill()
    records = json.loads((tmp_path / "trace.json").read_text() + "]")
    assert [record["name"] for record in records] == ["process_name", "thread_name", "block"]
    play(process, "")
    assert_free(process)


def test_a_count_ends_once_those_calls_are_over(process, trace):
    command = trace(process, "fib", "--if", "n % 2", "--count", 2)
    play(process, "fib 5")
    assert calls(ended(command)[0]) == ["fib(n=5) {", "  fib(n=3) = 2", "} fib = 5"]
    assert_free(process)


def test_a_tail_call_nests_and_what_cannot_be_seen_is_said(start, trace):
    process = start(build("traced.cpp", "-g", "-O2"))
    command = trace(process, "forward", "real_leaf", "plugin_work", "--pending", "--if", "n")
    assert "has no 'plugin_work' yet" in command.said
    play(process, "forward 2", f"load {plugin()}")
    out, err = ended(command, signal.SIGTERM)
    assert calls(out) == [
        "forward(n=2) {",
        "  real_leaf(n=4) = 5",
        "} forward = 5",
        "plugin_work(?) = 0x2a?",
    ]
    assert "plugin_work is shown regardless of --if" in err
    assert "plugin_work has no debug information" in err


def test_a_duration_and_a_closed_pipe_end_it_with_no_call(process, trace):
    assert ended(trace(process, "fib", "--duration", 0.1)) == ("", "No calls were seen.\n")
    command = trace(process, "fib")
    command.stdout.close()
    assert (command.wait(), command.stderr.read()) == (0, "")
    assert_free(process)


@pytest.mark.heavy
def test_a_reader_that_stalls_loses_events_but_does_not_hold_the_process(process, trace):
    command = trace(process, "fib", "--json", *["--print", "n" + " " * 4000 + "+ 0"] * 30)
    play(process, "fib 11")
    command.send_signal(signal.SIGINT)
    events = [json.loads(line) for line in ended(command)[0].splitlines()]
    lost = sum(each["count"] for each in events if each["kind"] == "lost")
    assert lost
    assert sum(each["kind"] != "lost" for each in events) + lost == 2 * 287


def test_a_crash_is_shown_and_not_held(process, trace):
    command = trace(process, "crash")
    print("crash", file=process.stdin, flush=True)
    assert calls(ended(command)[0]) == [
        "crash(nowhere=0x0) {",
        f"-- thread {process.pid} got SIGSEGV",
        "} crash (no return seen)",
        "-- the process was killed by SIGSEGV",
    ]
    assert process.wait() == -signal.SIGSEGV


def test_another_client_s_stop_lasts_until_that_client_leaves(process, trace, attach):
    target = attach(process)
    command = trace(process, "fib", "-n", 1)
    print("fib 1", file=process.stdin, flush=True)
    target.fails("TIMEOUT", "session.wait", kinds=["resume"], timeout=0.3)
    target.call("session.detach")
    assert calls(ended(command)[0]) == ["fib(n=1) = 1"]


def test_a_lost_server_is_one_line_and_the_file_is_whole(
    process, trace, start_server, socket_dir, tmp_path
):
    own = start_server("--listen", f"unix:{socket_dir}/own")
    command = trace(process, "fib", "--perfetto", tmp_path / "trace.json", address=own.address)
    own.stop(signal.SIGKILL)
    [line] = ended(command, status=3)[1].splitlines()
    assert own.address in line
    assert len(json.loads((tmp_path / "trace.json").read_text())) == 1
    assert_free(process)


@pytest.mark.heavy
@pytest.mark.timeout(300)
def test_a_link_that_falls_silent_ends_the_command_and_frees_the_process(process, trace, server):
    with Proxy(server.address) as proxy:
        command = trace(process, "fib", address=proxy.address)
        proxy.go_silent()
        [line] = ended(command, status=3)[1].splitlines()
        assert "silent for 30 seconds" in line
        assert_free(process)


def test_mistakes_are_one_line_each_and_leave_the_process_alone(process, server, tmp_path):
    def refused(status, *arguments):
        return fails(status, "trace", *arguments, "--server", server.address)

    assert "give a PID" in refused(2, "fib")
    assert "give the functions" in refused(2, process.pid)
    assert "no 'fob'; if a library" in refused(1, process.pid, "fib", "fob")
    assert "every call of folded is inlined" in refused(1, process.pid, "folded")
    assert "in --if: expected an operand" in refused(2, process.pid, "fib", "--if", "n >")
    assert "No such file" in refused(1, process.pid, "fib", "--perfetto", tmp_path / "a/b")
    assert "no process" in refused(1, 2**31 - 1, "fib")
    assert_free(process)


@pytest.mark.parametrize("without", [None, "by the command", "by the server"])
def test_it_maps_probes_unless_either_side_forbids_them(
    process, trace, server, start_server, socket_dir, without
):
    if without == "by the server":
        server = start_server("--listen", f"unix:{socket_dir}/own", "--no-probes")
    options = ["--no-probes"] if without == "by the command" else []
    before = Path(f"/proc/{process.pid}/maps").read_text()
    command = trace(process, "fib", "spin", *options, address=server.address)
    assert (Path(f"/proc/{process.pid}/maps").read_text() == before) == bool(without)
    assert ("calls of spin stop their thread" in command.said) == (not without)
    play(process, "fib 1")
    assert calls(ended(command, signal.SIGINT)[0]) == ["fib(n=1) = 1"]


@pytest.mark.heavy
def test_lossless_shows_every_call_of_a_function_that_outruns_it(start, trace):
    process = start(build("probed_calls.cpp", "-g", "-O2", "-w"))
    print("loop 1000000000000", file=process.stdin, flush=True)
    command = trace(process, "leaf", "--lossless", "--json", "--count", 20_000)
    events = [json.loads(line) for line in ended(command)[0].splitlines()]
    assert {event["kind"] for event in events} == {"methodEntry", "methodExit"}
    results = [int(event["returnValue"]["value"]) for event in events if "returnValue" in event]
    assert results == list(range(results[0], results[0] + 40_000, 2))
