"""Probes on an arm64 kernel. A session costs seconds in the guest, so each one checks a lot."""

import pytest

from support.probe_host import COUNT, NEVER, clear, probe_at, trap_at
from support.programs import build
from support.stacks import names

pytestmark = pytest.mark.only_on("aarch64", reason="they are about that CPU")


def play(target, scene):
    target.call("console.write", data=scene.encode())
    return target.run()


def test_landing_pads_and_exclusive_sequences_stay_whole(launch):
    target = launch(build("aarch64", "-g", "-mbranch-protection=standard"))
    at, pid = target.address, target.pid
    target.break_at("stop")
    assert "exclusive sequence" in trap_at(target, at("adding"), condition=NEVER)
    assert "signs the return address" in trap_at(target, at("signs"), condition=NEVER)
    signed = probe_at(target, at("has_signed"), suspend="none", collect=["$x0"])
    landing = probe_at(target, at("landing"), condition="$x0 == 3")

    event = play(target, "b")
    assert (event["breakpoints"], event["frame"]["pc"]) == ([landing["breakpoint"]], at("landing"))
    assert target.register(pid, "x0") == 3
    frames = target.call("stack.trace", thread=pid)["frames"]
    assert names(frames)[:3] == ["landing", "guarded", "main"]
    assert [target.step(pid)["frame"]["pc"] - at("landing") for _ in range(2)] == [4, 8]
    assert target.register(pid, "x0") == 4
    target.run()
    assert "guarded 35\n" in target.output()
    hits = [e for e in target.events("breakpoint") if e["breakpoints"] == [signed["breakpoint"]]]
    assert [each["collected"][0]["text"] for each in hits] == list("01234")

    # From here on it passes the landing pad, the jump and the copies without a stop.
    clear(target, landing)
    probe_at(target, at("landing"), **COUNT)
    play(target, "b")
    assert target.output().count("guarded 35\n") == 2
    assert target.hits()[-2:] == [10, 5]


def test_signals_and_faults_see_only_the_original_code(wire, start_host):
    host = start_host()
    target = host.attach(wire)
    counting = probe_at(target, "work", condition="n >= 0", **COUNT)
    calls, *rest = map(int, host.ask("storm 30").split())
    assert rest == [30, 0, 0]
    assert target.hits() == [calls]
    clear(target, counting)

    host.ask("map 5")
    host.ask("handle")
    target.call("signal.setPolicy", signal="SIGSEGV", suspend="none", **{"pass": True})
    moved = probe_at(target, target.address("load"), condition=NEVER)
    peeking = probe_at(target, "peek", condition="item->key == 6")
    assert host.ask("peek") == "3"
    host.ask("protect")
    assert host.ask("load") == "5 at access 1"
    clear(target, moved)

    host.ask("block")
    host.ask("unmap")
    host.tell("peek")
    event = target.call("session.wait")["event"]
    assert event["breakpoints"] == [peeking["breakpoint"]]
    assert "0x" in event["message"]
    target.call("session.resume")
    assert host.answer() == "3"
    assert host.ask("state") == "handler 1 blocked 1 faults 1"
    target.call("session.detach")
    host.await_release()
