"""What an editor shows at a stop, and the ways on from it."""

import base64
import itertools

import pytest

from support.dap import EDITED, line
from support.debuggee import until


@pytest.fixture
def inspecting(launch):
    editor = launch()
    editor.break_at(EDITED, line("inspect"))
    editor.go("configurationDone")
    return editor


def test_variables_and_their_pages(inspecting):
    editor = inspecting
    rows = editor.children(editor.scope())
    assert {name: row["value"] for name, row in rows.items() if name != "shape"} == {
        "level (shadowed)": "1",
        "negative": "-2",
        "level": "7",
    }
    assert (
        editor.children(editor.scope(), format={"hex": True})["negative"]["value"] == "0xfffffffe"
    )
    corner = editor.children(editor.children(rows["shape"])["corner"])
    assert editor.value(corner["y"]["evaluateName"], context="hover") == corner["y"]["value"] == "4"
    outer = editor.children(editor.scope(frame=editor.stack()[1]))
    assert outer["shape"]["memoryReference"] == rows["shape"]["memoryReference"]

    table = editor.call("evaluate", expression="table", context="watch")
    assert table["indexedVariables"] == 2500
    page = editor.children(table, filter="indexed", start=2498, count=100)
    assert [row["value"] for row in page.values()] == ["2498", "2499"]
    assert editor.children(table, filter="named") == {}
    elements, rest = [], table
    while rest:
        unpaged = editor.children(rest)
        rest = unpaged.pop("...", None)
        assert len(unpaged) <= 1000
        elements += [int(row["value"]) for row in unpaged.values()]
    assert elements == list(range(2500))
    assert "nothing" in editor.refusal("evaluate", expression="nothing")
    assert "not stopped at an exception" in editor.refusal("exceptionInfo", threadId=editor.thread)


def test_assignments(inspecting):
    editor = inspecting
    scope, frame = editor.scope(), editor.top["id"]
    corner = editor.children(editor.children(scope)["shape"])["corner"]
    editor.children(corner)

    def arguments(parent, name, value):
        return {"variablesReference": parent["variablesReference"], "name": name, "value": value}

    assert editor.call("setVariable", **arguments(corner, "x", "level * 2"))["value"] == "14"
    assert editor.event("invalidated")["areas"] == ["variables"]
    editor.call("setVariable", **arguments(scope, "level (shadowed)", "100"))
    assert editor.children(scope)["level (shadowed)"]["value"] == "100"
    assert "nothing" in editor.refusal("setVariable", **arguments(scope, "negative", "nothing"))
    editor.call("setExpression", expression="negative", value="-10", frameId=frame)
    assert editor.value('total = (shape->name == "a=b") + 1000', context="repl") == "1000"
    # A watch is evaluated again at every stop, and a hover by accident.
    editor.refusal("evaluate", expression="total = 0", context="watch")
    editor.refusal("evaluate", expression="== 0", context="repl")
    editor.finish()
    assert editor.output() == "90 14 1055\n"


def test_registers_are_those_of_the_frame(inspecting):
    editor = inspecting
    top, caller = editor.stack(levels=2)
    for frame in (caller, top):
        groups = editor.children(editor.scope("Registers", frame))
        general = editor.children(groups["General"])
        assert general["rip"]["value"].split()[0] == frame["instructionPointerReference"]
    for group in groups.values():
        assert not [row for row in editor.children(group).values() if row["value"].startswith("<")]
    assert editor.children(editor.children(groups["SSE"])["xmm0"])
    reference = groups["General"]["variablesReference"]
    changed = editor.call("setVariable", variablesReference=reference, name="r11", value="255")
    assert (changed["value"], editor.value("$r11")) == ("0xff", "255")


def test_completions_count_columns_in_utf16(inspecting):
    editor = inspecting

    def complete(text, column, **more):
        arguments = {"text": text, "column": column, "frameId": editor.top["id"], **more}
        return [
            (t["label"], t["length"]) for t in editor.call("completions", **arguments)["targets"]
        ]

    assert complete("shape->co + 1", 10) == [("corner", 2)]
    assert complete('"😀" == negat', 14)[0] == ("negative", 5)
    assert complete("1 +\nshape->corner.", 15, line=2) == [("x", 0), ("y", 0)]


def test_memory(inspecting):
    editor = inspecting
    table = editor.call("evaluate", expression="table")["memoryReference"]
    data = base64.b64encode(b"\x2a\0\0\0").decode()
    assert (
        editor.call("writeMemory", memoryReference=table, offset=4, data=data)["bytesWritten"] == 4
    )
    assert editor.value("table[1]") == "42"
    assert editor.call("readMemory", memoryReference=table, offset=4, count=4)["data"] == data
    assert editor.call("readMemory", memoryReference=table, count=0)["data"] == ""
    island = editor.call("evaluate", expression="island")["memoryReference"]
    edge = editor.call("readMemory", memoryReference=island, offset=4090, count=5000)
    assert (base64.b64decode(edge["data"]), edge["unreadableBytes"]) == (bytes(6), 4096)
    assert editor.call("readMemory", memoryReference="0x0", count=8)["unreadableBytes"] == 8
    assert "base64" in editor.refusal("writeMemory", memoryReference=table, data="é!")
    editor.refusal("writeMemory", memoryReference="0x10", data=data)


def test_disassembly_backwards_agrees_with_forwards(inspecting):
    editor = inspecting

    def disassemble(address, offset, count):
        arguments = {"instructionOffset": offset, "instructionCount": count}
        found = editor.call("disassemble", memoryReference=address, **arguments)["instructions"]
        assert len(found) == count
        return found

    for function in ("add", "malloc"):
        start = editor.call("evaluate", expression=f"&{function}")["memoryReference"]
        forwards = disassemble(start, 0, 300)
        assert disassemble(forwards[250]["address"], -250, 300) == forwards
        assert disassemble(forwards[250]["address"], -200, 50) == forwards[50:100]
        assert disassemble(start, 20, 5) == forwards[20:25]
    pc = editor.top["instructionPointerReference"]
    window = disassemble(pc, -2000, 2001)
    assert window[0]["presentationHint"] == "invalid"
    assert all(int(a["address"], 16) < int(b["address"], 16) for a, b in itertools.pairwise(window))
    here = window[-1]
    assert (here["address"], here["symbol"], here["line"]) == (pc, "inspect", line("inspect"))
    assert here["location"]["path"] == str(EDITED)
    assert {each["presentationHint"] for each in disassemble("0x1000", -5, 10)} == {"invalid"}


def test_steps(launch):
    editor = launch()
    editor.break_at(EDITED, line("call inspect"))
    editor.go("configurationDone")
    before = len(editor.received)
    for command, function, number in (
        ("stepIn", "inspect", line("inspect") - 3),
        ("next", "inspect", line("inspect") - 1),
        ("stepOut", "main", line("call inspect")),
    ):
        assert editor.go(command)["reason"] == "step"
        assert (editor.top["name"], editor.top["line"]) == (function, number)
    assert editor.children(editor.scope())["(returned)"]["value"] == "-1"
    for command in ("next", "stepIn"):
        pc = editor.top["instructionPointerReference"]
        listing = editor.call("disassemble", memoryReference=pc, instructionCount=2)["instructions"]
        editor.go(command, granularity="instruction")
        assert editor.top["instructionPointerReference"] == listing[1]["address"]
    order = [each.get("event") or each["command"] for each in editor.received[before:]]
    steps = [
        each for each in order if each in ("stepIn", "next", "stepOut", "stopped", "continued")
    ]
    assert steps[1::2] == ["stopped"] * 5


def test_a_stack_in_pages(launch):
    editor = launch("deep")
    editor.break_at(EDITED, {"line": line("descend"), "condition": "depth == 0"})
    editor.go("configurationDone")
    whole, paged, total = editor.stack(), [], 1
    while len(paged) < total:
        page = editor.call("stackTrace", threadId=editor.thread, startFrame=len(paged), levels=24)
        paged, total = paged + page["stackFrames"], page["totalFrames"]
    assert paged == whole
    assert [frame["name"] for frame in whole[:202]] == ["descend"] * 201 + ["main"]
    assert editor.value("depth", frameId=whole[150]["id"]) == "150"
    assert editor.stack(startFrame=1000, levels=5) == []


def test_threads_pause_together_and_run_alone(launch):
    editor = launch("threads")
    editor.call("configurationDone")

    def waiting():
        threads = editor.call("threads")["threads"]
        held = f"waiting for gate, held by {editor.pid}"
        return [each["id"] for each in threads if each["name"].endswith(held)]

    until(lambda: len(waiting()) == 3)
    workers = waiting()
    for _ in range(2):
        stop = editor.go("pause", threadId=workers[1])
        assert stop == {"reason": "pause", "threadId": workers[1], "allThreadsStopped": True}
    assert {each["threadId"] for each in editor.events("thread")} == {editor.pid, *workers}
    [held] = [frame for frame in editor.stack(workers[0]) if frame["name"] == "blocked"]
    editor.break_at(EDITED, line("unlock"))
    alone = {"threadId": editor.pid, "singleThread": True}
    assert editor.call("continue", **alone) == {"allThreadsContinued": False}
    assert editor.value("unused", frameId=held["id"]) == "0x0"
    editor.refusal("stackTrace", threadId=editor.pid)
    editor.type(">")
    editor.stopped()
    for _ in range(2):
        assert editor.go("next", **alone)["allThreadsStopped"]
    # The gate is open, so the workers would have ended by now if they had run.
    assert editor.value("total") == "1"
    assert len(editor.call("threads")["threads"]) == 4
    assert editor.finish() == 0
    assert set(workers) <= {
        e["threadId"] for e in editor.events("thread") if e["reason"] == "exited"
    }
