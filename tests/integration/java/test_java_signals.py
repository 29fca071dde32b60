"""The signals that a JVM raises for itself, and those that it dies of."""

from signal import SIGABRT

from support.debuggee import Debuggee
from support.steered import attached, command, line, names, place


def test_a_launched_jvm_runs_to_its_first_real_crash(wire, jdk):
    target = Debuggee(wire, wire.call("session.launch", argv=command(jdk)))
    early = target.break_at("Steered.element", temporary=True)
    target.call("console.write", data=b"signals\ncrash\n")
    assert target.run()["breakpoints"] == [early["breakpoint"]]
    crash = target.run()
    assert target.events("signal") == [crash]
    assert (crash["name"], crash["isInternal"], crash["faultAddress"]) == ("SIGSEGV", False, 8)
    target.await_output("4\n")
    assert target.output() == "ready\n4\n"
    target.call("session.kill")


def test_internal_signals_are_reported_when_asked_for_and_a_crash_suspends(wire, jdk):
    with attached(wire, jdk) as target:
        # A policy for crashes does not take the VM's signals from it.
        target.call(
            "signal.setPolicy", signal="SEGV", suspend=True, internal=False, **{"pass": False}
        )
        assert target.ask("signals") == 4
        assert target.call("breakpoint.list")
        assert target.events("signal") == []

    with attached(wire, jdk) as target:
        for name in ("SEGV", "FPE", "BUS", 62):
            target.call("signal.setPolicy", signal=name, report=True)
        assert target.ask("shrunk") == 1
        assert target.ask("signals") == 4
        target.call("breakpoint.list")
        events = target.events("signal")
        assert {(e["isInternal"], e["suspended"]) for e in events} == {(True, "none")}
        kinds = {(event["signal"], event["code"]) for event in events}
        assert kinds >= {(11, 1), (11, 2), (8, 1), (7, 2), (62, -6)}

        crash = target.stop_in("crash")
        assert (crash["isInternal"], crash["isHandled"], crash["suspended"]) == (False, True, "all")
        assert place(crash) == ("Java_Steered_crash", line("crash", "steered.c"))
        assert names(target, crash["thread"])[1:4] == [
            "Steered.crash",
            "Steered.obey",
            "Steered.main",
        ]
        target.call("session.detach")
        assert target.jvm.process.wait() in (1, -SIGABRT)


def test_a_bad_address_in_compiled_code_is_no_null_check(wire, jdk):
    with attached(wire, jdk) as target:
        crash = target.stop_in("wild")
        assert (crash["name"], crash["isInternal"], crash["suspended"]) == ("SIGSEGV", False, "all")
        assert crash["frame"]["language"] == "java"
        assert "Steered.wild" in names(target, crash["thread"])
