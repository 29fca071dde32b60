"""What a probe records is, field for field, what a trap reports."""

import pytest

from support.programs import build

ARGUMENTS = [
    *("number", "wide", "text", "it", "point", "some", "real", "pair"),
    *("letter", "truth", "colour", "code"),
]
DERIVED = [
    *("item", "item.small", "item.flag", "item.code", "item.weights", "item.name", "&item.at"),
    *("square", "line", "turn", "first", "GREEN", '"literal"', "number * 2 + 1", "(short)wide"),
]
FAILING = ["it->at.y", "*it", "100 / number"]


def events_by(launch, mechanism, level, **params):
    target = launch(build("captured.cpp", "-g", level), aslr=False)
    target.run_to("main")
    for kind in ("breakpoint", "debugOutput"):
        target.call("event.setMode", kind=kind, enabled=True, series=True)
    before = len(target.wire.log)
    made = target.break_at("take", suspend="none", mechanism=mechanism, **params)
    [location] = made["locations"]
    assert (location["mechanism"], location.get("reason")) == (mechanism, None)
    assert "message" not in made
    target.finish()
    events = target.events("breakpoint", "debugOutput")[1:]
    assert {event["thread"] for event in events} == {target.pid}
    series = [m["params"] for m in target.wire.log[before:] if m.get("method") == "session.series"]
    recorded = sum(each["count"] for each in series)
    own = ("session", "thread")
    # By `repr`, which tells 0.0 from -0.0, and True from 1.
    return [{key: repr(e[key]) for key in e if key not in own} for e in events], recorded


@pytest.mark.parametrize(
    ("level", "params", "count", "doubts"),
    [
        ("-O0", {"collect": ARGUMENTS + DERIVED}, 12, 3),
        pytest.param("-O2", {"collect": ARGUMENTS + FAILING}, 12, 4, marks=pytest.mark.heavy),
        ("-O2", {"log": "{{{number}}} {text} {real} {code} {pair} {number}"}, 12, 2),
        ("-O0", {"log": "at {number}", "collect": ["wide"], "condition": "truth"}, 12, 0),
        ("-O2", {}, 12, 0),
    ],
)
def test_a_probe_reports_what_a_trap_does(launch, level, params, count, doubts):
    """Long strings, bad pointers and a division by zero are doubts, which make the probe trap."""
    expected, recorded = events_by(launch, "trap", level, **params)
    assert (len(expected), recorded) == (count, 0)
    assert events_by(launch, "probe", level, **params) == (expected, count - doubts)


@pytest.mark.parametrize(
    ("params", "why"),
    [
        ({"collect": ["number", "owner"]}, "in `owner`, what std::"),
        ({"collect": ["number"], "overflow": "drop", "thread": True}, "which thread"),
    ],
)
def test_what_cannot_be_recorded_takes_a_trap_and_says_why(launch, params, why):
    target = launch(build("captured.cpp", "-g", "-O0"))
    target.run_to("main")
    params = params | ({"thread": target.pid} if "thread" in params else {})
    [location] = target.break_at("take", suspend="none", **params)["locations"]
    assert location["mechanism"] == "trap"
    assert why in location["reason"]
    target.finish()
    numbers = [event["collected"][0]["value"] for event in target.events("breakpoint")[1:]]
    assert numbers == list(range(-3, 9))
