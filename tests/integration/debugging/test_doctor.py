"""`server.diagnose` and `ncai doctor`, on the host. The containers' tests cover missing rights."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.debuggee import await_settled, proc_status, until
from support.programs import build
from support.server import environment
from support.tenant import diagnose, refusal, troubles
from support.wire import Wire, dial


def doctor(server, *arguments):
    command = [sys.executable, "-m", "ncai", "doctor", "--server", server.address]
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, env=environment()
    )


@pytest.fixture
def process(start):
    return start(build("lingering", "-g"), "call")


def test_a_healthy_process_is_not_even_woken(process, wire, attach):
    await_settled(process.pid)
    wakings = proc_status(process.pid, "voluntary_ctxt_switches")
    findings = diagnose(wire, pid=process.pid)
    assert troubles(findings) == {}
    assert findings.keys() == {
        *("process", "capabilities", "yama", "namespaces", "seccomp", "tracer"),
        *("memory", "signals", "libdw", "files", "debugInfo"),
    }
    assert proc_status(process.pid, "voluntary_ctxt_switches") == wakings
    session = attach(process).session
    findings = diagnose(wire, pid=process.pid)
    assert troubles(findings) == {}
    assert f"session {session}" in findings["tracer"]["message"]


def test_it_foretells_what_attach_refuses(process, start, wire, server, start_server, socket_dir):
    refusal(wire, "NO_SUCH_PROCESS", "process", pid=4_000_000_000)
    refusal(wire, "ACCESS_DENIED", "server", pid=server.pid)
    with subprocess.Popen(["true"]) as zombie:
        until(lambda: proc_status(zombie.pid, "State") == "Z")
        assert "zombie" in refusal(wire, "NO_SUCH_PROCESS", "process", pid=zombie.pid)

    unlisted = start("lingering", "call")
    rules = ("--allow-attach", f"pid:{process.pid}")
    strict = start_server("--listen", f"unix:{socket_dir}/s", *rules, env={"PATH": "/nonexistent"})
    with Wire(dial(strict.address)) as other:
        assert "--allow-attach" in refusal(other, "ACCESS_DENIED", "server", pid=unlisted.pid)
        assert diagnose(other, pid=unlisted.pid).keys() == {"server"}
        refusal(other, "ACCESS_DENIED", "container", container="nothing")
        other.call("session.attach", pid=process.pid)
        tracer = proc_status(process.pid, "TracerPid")
        assert tracer in refusal(wire, "ALREADY_TRACED", "tracer", pid=process.pid)
    with Wire(dial(server.address)) as observer:
        observer.call("capability.relinquish", capabilities=["control"])
        observer.fails("MUST_POSSESS_CAPABILITY", "server.diagnose", pid=unlisted.pid)


def test_following_its_remedy_finds_the_debug_file(start, wire, tmp_path, start_server, socket_dir):
    whole, stripped = build("lingering", "-g"), tmp_path / "stripped"
    subprocess.run(["strip", "-o", stripped, whole], check=True)
    process = start(str(stripped), "call")
    findings = diagnose(wire, pid=process.pid)
    assert troubles(findings) == {"debugInfo": "warning"}
    place = next(word for word in findings["debugInfo"]["remedy"].split() if ".build-id" in word)
    copy = tmp_path / "debug" / place.rstrip(",")
    copy.parent.mkdir(parents=True)
    shutil.copy(whole, copy)
    server = start_server("--listen", f"unix:{socket_dir}/s", "--debug-dir", tmp_path / "debug")
    with Wire(dial(server.address)) as other:
        assert troubles(diagnose(other, pid=process.pid)) == {}


def test_a_missing_libdw_is_a_warning_with_the_package(process, tmp_path, start_server, socket_dir):
    (tmp_path / "libdw.so.1").write_text("not a library")
    broken = {"LD_LIBRARY_PATH": os.fspath(tmp_path)}
    with Wire(dial(start_server("--listen", f"unix:{socket_dir}/s", env=broken).address)) as wire:
        findings = diagnose(wire, pid=process.pid)
        assert troubles(findings) == {"libdw": "warning"}
        assert "libdw1" in findings["libdw"]["remedy"]


def test_diagnoses_queue_and_can_be_cancelled(wire):
    first, second = wire.send("server.diagnose"), wire.send("server.diagnose")
    third = wire.request("server.diagnose", {}, "third")
    wire.write(third, wire.request("$/cancelRequest", {"id": "third"}, "cancel"))
    wire.reply_fails("CANCELLED", "third")
    assert wire.reply(first)["findings"][0] == wire.reply(second)["findings"][0]


def test_the_command_gives_a_verdict_and_a_status(process, server):
    done = doctor(server, process.pid)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Attach would work.")
    done = doctor(server, 4_000_000_000)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "Attach would fail.")
    assert "fix: `ncai ps`" in done.stdout
    done = doctor(server, "--json")
    assert done.returncode == 0
    assert "libdw" in [finding["check"] for finding in json.loads(done.stdout)["findings"]]
