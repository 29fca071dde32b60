"""`ncai stack`."""

import json
import re
import subprocess
import sys

from support.debuggee import proc_status
from support.programs import build, line_of
from support.server import environment
from support.stacks import await_sleep, names


def ncai_stack(*arguments):
    argv = [sys.executable, "-m", "ncai", "stack", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, env=environment())


def printed(server, process, *options):
    done = ncai_stack(await_sleep(process).pid, "--connect", server.address, *options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_private_server_groups_threads_names_owners_and_lets_go(start):
    process = await_sleep(start(build("locks", "-g")))
    done = ncai_stack(process.pid)
    text = done.stdout
    assert (done.returncode, done.stderr) == (0, "")
    assert text.startswith(f"Process {process.pid}: 18 threads, 9 stacks\n")
    assert re.search(r'Deadlock: (\d+) "left" waits for \d+ "right" waits for \1 "left"\n', text)
    assert re.search(r'waiting for mutex right \(0x\w+\), held by thread \d+ "right"\n', text)
    assert re.search(r'blocked in futex, waiting for thread \d+ "left" to end\n', text)
    assert re.search(r"\n10 threads: .* and 2 more\n  blocked in futex", text)
    assert text.count(" idle at ") == 1
    assert proc_status(process.pid, "TracerPid") == "0"
    await_sleep(process)


def test_text_from_the_target_cannot_command_the_terminal(server, start):
    process = start(build("locks", "-g"))
    for options in ((), ("--json",)):
        assert printed(server, process, *options).replace("\n", "").isprintable()
    assert r'"\x1b[2J\n\x9bidle"' in printed(server, process)


def test_json_is_spelt_as_on_the_wire(server, start):
    process = start(build("stacks", "-g"), "chain")
    result = json.loads(printed(server, process, "--json"))
    [thread] = result["threads"]
    assert (result["pid"], thread["thread"], thread["syscall"]) == (
        process.pid,
        process.pid,
        "read",
    )
    assert "never_returns" in names(thread["frames"])
    assert all(frame["pc"].startswith("0x") for frame in thread["frames"])


def test_locals(server, start):
    text = printed(server, start(build("stacks", "-g"), "deep", 2), "--locals")
    assert re.findall(r" recurse at .*\n +left = (\d+)\n", text) == ["0", "1", "2"]


def test_recursion_is_folded_and_a_cut_is_stated(server, start):
    text = printed(server, start(build("stacks", "-g"), "deep", 500), "--depth", 100)
    line = line_of("stacks.c", "recurse")
    assert re.search(rf"stacks.c:{line}\n +\.\.\. the same, 9\d more times\n", text)
    assert text.endswith("  cut off: it goes on beyond 100 frames\n")


def test_a_tcp_server_takes_its_token_in_the_same_round_trip(start_server, start, tmp_path):
    server = start_server("--listen", "tcp://127.0.0.1:0", env={"NCAI_TOKEN": "t" * 32})
    (tmp_path / "token").write_text("t" * 32 + "\n")
    process = start(build("stacks", "-g"), "chain")
    assert " rest at " in printed(server, process, "--token-file", tmp_path / "token")
    refused = ncai_stack(process.pid, "--connect", server.address)
    assert (refused.returncode, refused.stdout) == (3, "")
    assert re.fullmatch(r"ncai: .*token.*\n", refused.stderr)


def test_errors_are_one_line(server, tmp_path):
    beyond_any_pid = (1 << 22) + 1
    for address, status, cause in (
        (server.address, 1, f"no process {beyond_any_pid}"),
        (f"unix:{tmp_path}/none", 3, "cannot reach"),
        ("nonsense", 2, "nonsense"),
    ):
        done = ncai_stack(beyond_any_pid, "--connect", address)
        assert (done.returncode, done.stdout) == (status, "")
        assert re.fullmatch(rf"ncai: .*{cause}.*\n", done.stderr)
