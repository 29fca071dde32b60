"""Clients written against a release keep working."""

import json

import pytest

from support.compatibility import breaks, current, dump, released

REMOVED = object()
READ = "methods/memory.read"
STEP = "methods/thread.step/params/properties"


def changed(path, value):
    snapshot = place = current()
    *parents, last = path.split("/")
    for parent in parents:
        place = place[parent]
    if value is REMOVED:
        del place[last]
    else:
        place[last] = value
    return snapshot


def test_the_schemas_keep_every_released_promise():
    assert breaks(released(), current()) == []


def test_a_snapshot_survives_its_file_format():
    assert json.loads(dump(current())) == current()


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        (READ, REMOVED, "method memory.read was removed"),
        (f"{READ}/capability", "write", "needs another capability"),
        (f"{READ}/params/properties/session", REMOVED, "params.session was removed"),
        (f"{READ}/params/required", ["address", "size", "session"], "session is newly required"),
        (f"{READ}/params/properties/size/maximum", 9, "tighter maximum"),
        (f"{READ}/params/properties/size/minimum", 1, "tighter minimum"),
        (f"{READ}/params/properties/size/type", "string", "size changed its type"),
        (f"{READ}/result/properties/data", {"type": "string"}, "data changed its type"),
        (f"{READ}/result/required", [], "data is no longer always there"),
        (f"{STEP}/mode/enum", ["into", "over"], "mode allows fewer values"),
        (f"{STEP}/count/default", 2, "count has another default"),
        ("types/SuspendPolicy/enum", ["all", "none"], "allows fewer values"),
        ("types/Region/properties/path", REMOVED, "regions[].path was removed"),
        ("types/Frame/properties/function", REMOVED, "frame.function was removed"),
        ("types/RegisterValue/anyOf", [{"$ref": "#/types/u64"}], "lost one of its forms"),
        ("types/u64/maximum", 5, "type u64 changed"),
        ("errors/STALE", 1009, "error STALE is no longer 1008"),
        ("errors/TIMEOUT", REMOVED, "error TIMEOUT"),
        ("limits/BATCH_CALLS", 10, "limit BATCH_CALLS fell"),
        ("events/exit", REMOVED, "event exit was removed"),
        ("events/exit/optional", [], "exit.exitCode was removed"),
        ("events/step/required", ["thread"], "step.address is no longer always there"),
    ],
)
def test_a_breaking_change_is_found(path, value, complaint):
    found = breaks(current(), changed(path, value))
    assert any(complaint in line for line in found), found


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("methods/memory.new", {"capability": None, "params": {}, "result": {}}),
        (f"{READ}/params/properties/new", {"type": "string"}),
        (f"{READ}/params/required", ["address"]),
        (f"{READ}/result/properties/new", {"type": "string"}),
        (f"{STEP}/unit/enum", ["instruction", "line", "statement"]),
        (f"{STEP}/count/maximum", REMOVED),
        ("errors/NEW", 2000),
    ],
)
def test_an_addition_breaks_nothing(path, value):
    assert breaks(current(), changed(path, value)) == []
