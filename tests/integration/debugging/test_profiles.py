"""Profiles. The program counts its own CPU time, so a busy machine changes no share."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

import ncai
from ncai.profiles import folded
from support.debuggee import proc_status, until
from support.profiles import (
    OTHER_WORD_SIZE,
    WORD_SIZES,
    commonest,
    library,
    program,
    reasons,
    samples,
    stacks,
    tell,
)

# A CPU's ring then holds 0.45 s of samples, which is more than most of these programs use.
BRISK = {"frequency": 997, "stackBytes": 4096}


def begin(wire, process, **params):
    return wire.call("profile.start", pid=process.pid, **BRISK | params)["profile"]


def end(wire, number, **params):
    profile = wire.call("profile.stop", profile=number, **params)
    assert profile["samples"] == sum(stack["samples"] for stack in profile["stacks"])
    return profile


def samplers(server):
    """The server's processes that have perf events open."""

    def is_sampling(pid):
        links = []
        # A process may end, and a descriptor close, at any moment.
        with suppress(FileNotFoundError, ProcessLookupError):
            for each in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    links.append(os.readlink(each))
        return "anon_inode:[perf_event]" in links

    return list(filter(is_sampling, server.tracers()))


@pytest.mark.parametrize("flags", WORD_SIZES)
def test_whole_stacks_without_frame_pointers_or_a_stop(wire, start, flags):
    process = start(program(*flags))
    # A signal's frame has room for all the vector registers.
    number = begin(wire, process, stackBytes=20480)
    assert proc_status(process.pid, "TracerPid") == "0"
    tell(process, "parts 60", "thread 60 late one", "fork 60", "signal 60", "vdso 60", "kernel 60")
    profile = end(wire, number)

    assert (profile["ended"], profile["pid"], profile["warnings"]) == ("stopped", process.pid, [])
    hottest = commonest(profile, "three_parts")
    assert hottest["names"][0] == "_start"
    assert hottest["names"][-5:] == ["main", "serve", "three_parts", "leaf", "spin"]
    assert profile["frames"][hottest["frames"][0]] == {
        "function": "spin",
        "kind": "inlined",
        "moduleName": "sampled",
        "language": "c",
    }
    assert profile["truncated"] <= profile["samples"] / 50, reasons(profile)
    assert samples(profile, "one_part") > 0
    assert commonest(profile, "in_thread")["threadName"] == "late one"
    assert samples(profile, "in_child") == 0
    handled = commonest(profile, "in_handler")["names"]
    assert handled.index("main") < handled.index("interrupted") < handled.index("handler")
    in_vdso = [
        stack
        for stack in stacks(profile, "in_vdso")
        if profile["frames"][stack["frames"][0]].get("moduleName") == "[vdso]"
    ]
    assert in_vdso[0]["names"][0] == "_start"
    assert profile["kernel"] == (samples(profile, "[kernel]") > 0)
    if profile["kernel"]:
        assert commonest(profile, "in_kernel")["names"][-1] == "[kernel]"


def test_a_stack_that_the_copy_lacks_is_truncated_with_the_reason(wire, start):
    process = start(program())
    short = begin(wire, process, stackBytes=20480)
    long = begin(wire, process, frequency=199, stackBytes=65528)
    tell(process, "deep 100", "altstack 100")
    short, long = end(wire, short), end(wire, long)

    cut = commonest(short, "deep")
    assert "deeper than the part of the stack that was copied" in cut["reason"]
    assert set(cut["names"]) == {"deep", "leaf", "spin"}
    assert short["truncated"] >= cut["samples"]
    whole = commonest(long, "deep")
    assert (whole["names"].count("deep"), whole["names"][0]) == (49, "_start")
    assert "reason" not in whole
    handled = commonest(short, "in_handler")
    assert "another stack" in handled["reason"]
    assert "interrupted" not in handled["names"]


def test_code_that_is_gone_when_its_samples_are_read_has_its_own_names(server, wire, start):
    """Two libraries take turns at one address, then the program execs, and then it exits."""
    process = start(program())
    first, second, other = (
        library("first"),
        library("second"),
        program(*OTHER_WORD_SIZE, name="other"),
    )
    number = begin(wire, process)
    [sampler] = samplers(server)
    os.kill(sampler, signal.SIGSTOP)
    try:
        tell(process, f"library 20 {first}", f"library 20 {second}", f"library 20 {first}")
        tell(process, f"exec 0 {other}", answer="ready\n")
        tell(process, "last 20", answer="")
        process.wait()
    finally:
        os.kill(sampler, signal.SIGCONT)
    profile = end(wire, number, wait=True)

    assert profile["ended"] == "exit"
    for name in ("first", "second"):
        assert commonest(profile, name)["names"][-5:-2] == ["main", "serve", "in_library"]
    after = commonest(profile, "one_part")
    assert (after["threadName"], after["names"][0]) == ("other", "_start")
    modules = {frame.get("function"): frame.get("moduleName") for frame in profile["frames"]}
    assert [modules[name] for name in ("first", "second", "one_part")] == [
        *("libfirst.so", "libsecond.so", "other")
    ]


def test_a_deleted_program_whose_main_thread_has_ended(wire, start, tmp_path):
    process = start(shutil.copy(program(), tmp_path))
    (tmp_path / "sampled").unlink()
    before = begin(wire, process)
    tell(process, "leave 0")
    until(lambda: proc_status(process.pid, "State").startswith("Z"))
    after = begin(wire, process)
    tell(process, "parts 30")
    for number in (before, after):
        profile = end(wire, number)
        assert profile["ended"] == "stopped"
        assert commonest(profile, "three_parts")["names"][-4:-2] == ["serve", "three_parts"]


def test_lost_samples_are_counted(server, wire, start):
    process = start(program())
    os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
    number = begin(wire, process)
    [sampler] = samplers(server)
    os.kill(sampler, signal.SIGSTOP)
    try:
        tell(process, "parts 200")
    finally:
        os.kill(sampler, signal.SIGCONT)
    profile = end(wire, number)
    assert profile["lost"] > 0
    assert profile["lost"] + profile["samples"] > 600


def test_a_session_stops_and_runs_while_its_profiler_stands_still(server, wire, start, attach):
    process = start(program())
    target = attach(process)
    target.break_at("one_part")
    started = wire.call("profile.start", **BRISK)
    assert started["pid"] == process.pid
    [sampler] = samplers(server)
    os.kill(sampler, signal.SIGSTOP)
    try:
        process.stdin.write("parts 30\n")
        process.stdin.flush()
        assert target.run()["frame"]["function"] == "one_part"
        target.call("session.detach")
    finally:
        os.kill(sampler, signal.SIGCONT)
    assert commonest(end(wire, started["profile"]), "three_parts")["names"][0] == "_start"


def test_a_profile_is_its_clients_and_goes_with_it(server, connect, start):
    process, owner, other = start(program()), connect(), connect("lines")
    number = begin(owner, process)
    other.fails("NOT_FOUND", "profile.stop", profile=number)

    waiting = owner.send("profile.stop", profile=number, wait=True)
    owner.notify("$/cancelRequest", id=waiting)
    owner.reply_fails("CANCELLED", waiting)
    waiting = owner.send("profile.stop", profile=number, wait=True)
    assert end(owner, number) == owner.reply(waiting)
    owner.fails("NOT_FOUND", "profile.stop", profile=number)

    idle = end(other, begin(other, process, duration=0.05), wait=True)
    assert (idle["ended"], idle["samples"], idle["stacks"]) == ("duration", 0, [])
    assert idle["seconds"] >= 0.05

    begin(owner, process)
    [sampler] = samplers(server)
    owner.close()
    until(lambda: sampler not in server.tracers())
    tell(process, "parts 1")


def test_a_killed_profiler_costs_only_the_profile(server, wire, start):
    process = start(program())
    number = begin(wire, process)
    [sampler] = samplers(server)
    os.kill(sampler, signal.SIGKILL)
    wire.fails("INTERNAL", "profile.stop", profile=number, wait=True)
    tell(process, "parts 1")


def test_what_cannot_be_profiled(server, wire, start):
    process = start(program())
    wire.fails("INVALID_ENVIRONMENT", "profile.start")
    wire.fails("ACCESS_DENIED", "profile.start", pid=server.pid)
    wire.fails("INVALID_PARAMS", "profile.start", pid=process.pid, frequency=0)
    process.kill()
    until(lambda: proc_status(process.pid, "State").startswith("Z"))
    wire.fails("NO_SUCH_PROCESS", "profile.start", pid=process.pid)
    wire.call("capability.relinquish", capabilities=["control"])
    wire.fails("MUST_POSSESS_CAPABILITY", "profile.start", pid=process.pid)


def test_the_servers_rules_hold_for_profiles(start_server, socket_dir, start):
    allowed, other = start(program()), start(program())
    log = socket_dir / "audit"
    server = start_server(
        *("--listen", f"unix:{socket_dir}/own", "--allow-attach", f"pid:{allowed.pid}"),
        *("--max-sessions", "1", "--audit-log", str(log)),
    )
    with ncai.connect(server.address) as client:
        with pytest.raises(ncai.errors.AccessDenied, match="--allow-attach"):
            client.profile.start(pid=other.pid)
        started = client.profile.start(pid=allowed.pid, frequency=499)
        with pytest.raises(ncai.errors.LimitExceeded, match="--max-sessions"):
            client.profile.start(pid=allowed.pid)
        tell(allowed, "parts 30")
        assert ";main;serve;three_parts;leaf;spin " in folded(
            client.profile.stop(profile=started.profile)
        )
        client.profile.start(pid=allowed.pid)
    assert '"method": "profile.start"' in log.read_text()
