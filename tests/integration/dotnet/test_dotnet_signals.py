"""The signals that .NET raises for itself, and those that it dies of."""

import shutil
from signal import SIGABRT, SIGFPE, SIGSEGV

import pytest

from support import dotnet
from support.steered import names, place
from support.steered_clr import FAULTS, attached, command, launched, line, outlast_a_call

ACTIVATION = 34


def test_a_launched_runtime_runs_to_its_first_real_crash(wire, release):
    target = launched(wire, release)
    target.call("console.write", data=b"faults\ninterrupt\ncrash\n")
    crash = target.run()
    assert target.events("signal") == [crash]
    assert (crash["name"], crash["isInternal"], crash["faultAddress"]) == ("SIGSEGV", False, 8)
    target.await_output("1\n")
    assert target.output() == f"ready\n{FAULTS}\n1\n"
    target.call("session.kill")


@pytest.mark.parametrize("settings", [{}, {"EnableWriteXorExecute": 0, "TieredCompilation": 0}])
def test_internal_signals_are_reported_when_asked_for_and_a_crash_suspends(wire, release, settings):
    with attached(wire, release, **settings) as target:
        # A policy for crashes does not take the runtime's signals from it.
        for name in ("SEGV", "FPE", ACTIVATION):
            policy = {"suspend": True, "internal": False, "pass": False}
            target.call("signal.setPolicy", signal=name, **policy)
        assert (target.ask("faults"), target.ask("interrupt")) == (FAULTS, 1)
        target.call("breakpoint.list")
        assert target.events("signal") == []
        target.call("session.detach")

        target = type(target)(wire, target.clr)
        for name in ("SEGV", "FPE", ACTIVATION):
            target.call("signal.setPolicy", signal=name, report=True)
        assert (target.ask("faults"), target.ask("interrupt")) == (FAULTS, 1)
        target.call("breakpoint.list")
        events = target.events("signal")
        assert {(e["isInternal"], e["suspended"]) for e in events} == {(True, "none")}
        assert {event["signal"] for event in events} == {SIGSEGV, SIGFPE, ACTIVATION}

        # The last of the others may be still to come.
        target.call("signal.setPolicy", signal=ACTIVATION, report=False)
        crash = target.stop_in("crash")
        assert (crash["isInternal"], crash["isHandled"], crash["suspended"]) == (False, True, "all")
        assert place(crash) == ("steered_crash", line("crash", "steered.c"))
        assert "Shop.Steered.Obey" in names(target, crash["thread"])
        target.call("session.detach")
        assert target.clr.process.wait() in (-SIGSEGV, -SIGABRT)


@pytest.mark.parametrize(("text", "method"), [("wild", "Peek"), ("deep", "Deep")])
def test_a_bad_address_and_a_stack_overflow_are_crashes(wire, release, text, method):
    with attached(wire, release) as target:
        crash = target.stop_in(text)
        assert (crash["name"], crash["isInternal"], crash["suspended"]) == ("SIGSEGV", False, "all")
        assert crash["frame"]["function"] == f"Shop.Steered.{method}"


def test_signals_need_no_data_access_library(wire, tmp_path):
    copy = tmp_path / "dotnet"
    shutil.copytree(dotnet.home(8), copy, ignore=shutil.ignore_patterns("libmscordaccore.so"))
    with attached(wire, 8, argv=[str(copy / "dotnet"), *command(8)[1:]]) as target:
        pending = target.break_at("Steered.Work")
        assert "libmscordaccore" in pending["message"]
        assert (target.ask("faults"), target.ask("work 1")) == (FAULTS, 2)
        target.clear_all()
        outlast_a_call(target)
        assert target.stop_in("crash")["suspended"] == "all"
        assert len(target.events("signal")) == 1
