"""Every kind of breakpoint."""

import signal

import pytest

from support.dap import EDITED, line
from support.programs import SOURCES, build, line_of, plugin


def arguments_at_stops(editor):
    """Runs to the end, and returns `n` at each stop."""
    seen = []
    editor.call("configurationDone")
    while True:
        message = editor.take(lambda each: each.get("event") in ("stopped", "terminated"))
        if message["event"] == "terminated":
            return seen
        editor.thread = message["body"]["threadId"]
        seen.append(int(editor.value("n")))
        editor.call("continue", threadId=editor.thread)


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({"condition": "n % 4 == 0"}, [4, 8]),
        ({"hitCondition": "9"}, [9, 10]),
        ({"hitCondition": "== 3"}, [3]),
        ({"hitCondition": "%3"}, [3, 6, 9]),
        ({"hitCondition": ">3", "condition": "n % 2"}, [7, 9]),
    ],
)
def test_conditions_and_hit_counts(launch, options, stops):
    editor = launch()
    editor.break_at(EDITED, {"line": line("add"), **options})
    assert arguments_at_stops(editor) == stops


def test_a_bad_breakpoint_spoils_no_other(launch):
    editor = launch()
    logged, twin, count, syntax, unknown = editor.break_at(
        EDITED,
        {"line": line("add"), "logMessage": "adding {n} to {total}", "hitCondition": ">8"},
        {"line": line("add"), "logMessage": "adding {n} to {total}", "hitCondition": ">8"},
        {"line": line("loop"), "hitCondition": "often"},
        {"line": line("inspect"), "condition": "1 +"},
        {"line": line("print"), "condition": "nothing > 1"},
    )
    assert logged["verified"]
    assert twin == logged
    assert (count["reason"], syntax["reason"]) == ("failed", "failed")
    assert "'often'" in count["message"]
    assert editor.go("configurationDone")["hitBreakpointIds"] == [unknown["id"]]
    assert "nothing" in editor.output("important")
    assert editor.output("console") == "adding 9 to 36\nadding 10 to 45\n"
    assert editor.event("output", category="console")["line"] == line("add")


def test_breakpoints_change_while_the_target_runs_and_the_rest_keep_their_counts(launch):
    editor = launch("lines")
    third = {"line": line("added"), "hitCondition": "3"}
    [kept] = editor.break_at(EDITED, third)
    editor.call("configurationDone")
    editor.type(">")
    editor.await_output("total 1\n")
    new, same = editor.break_at(EDITED, {"line": line("add"), "condition": "total > 50"}, third)
    assert same == kept
    changed, _ = editor.break_at(EDITED, {"line": line("add"), "condition": "total == 1"}, third)
    assert changed["id"] == new["id"]
    editor.type(">")
    assert editor.stopped()["hitBreakpointIds"] == [new["id"]]
    editor.call("continue", threadId=editor.thread)
    editor.type(">")
    assert editor.stopped()["hitBreakpointIds"] == [kept["id"]]
    assert editor.value("total") == "3"
    # The server would call this one a duplicate of its predecessor.
    assert editor.break_at(EDITED, third | {"hitCondition": "%3"})[0]["verified"]
    assert editor.break_at(EDITED) == []
    for _ in range(4):
        editor.type(">")
    editor.type(">^D")
    assert editor.finish() == 0


def test_a_pending_breakpoint_is_verified_when_its_library_comes(editor):
    library = plugin(2, "-g")
    editor.start("launch", program=build("plugin_host"), args=[library])
    [point] = editor.break_in("plugin_work")
    assert (point["verified"], point["reason"]) == (False, "pending")
    assert editor.go("configurationDone")["hitBreakpointIds"] == [point["id"]]
    resolved = editor.event("breakpoint")["breakpoint"]
    assert (resolved["id"], resolved["verified"]) == (point["id"], True)
    [module] = [e["module"] for e in editor.events("module") if e["module"]["path"] == library]
    assert editor.top["moduleId"] == module["id"]
    listed = editor.call("modules")
    assert module["id"] in [each["id"] for each in listed["modules"]]
    page = editor.call("modules", startModule=1, moduleCount=1)
    assert page == listed | {"modules": listed["modules"][1:2]}
    editor.finish()
    assert editor.event("module", reason="removed")["module"]["id"] == module["id"]


def test_an_instruction_breakpoint(launch):
    editor = launch()
    editor.break_in({"name": "add", "condition": "n == 2"})
    editor.go("configurationDone")
    pc = editor.top["instructionPointerReference"]
    second = editor.call("disassemble", memoryReference=pc, instructionCount=2)["instructions"][1]
    offset = int(second["address"], 16) - int(pc, 16)
    wanted = [
        {"instructionReference": pc, "offset": offset, "condition": "n == 5"},
        {"instructionReference": "0x10"},
        {"instructionReference": "here"},
    ]
    points = editor.call("setInstructionBreakpoints", breakpoints=wanted)["breakpoints"]
    assert [each["verified"] for each in points] == [True, False, False]
    assert editor.go()["reason"] == "instruction breakpoint"
    assert editor.top["instructionPointerReference"] == second["address"]
    assert editor.value("n") == "5"


def test_data_breakpoints(launch):
    editor = launch()
    editor.break_at(EDITED, line("inspect"))
    editor.go("configurationDone")

    def info(name, parent=None, **arguments):
        reference = parent and parent["variablesReference"]
        return editor.call(
            "dataBreakpointInfo", name=name, variablesReference=reference, **arguments
        )

    def watch(*wanted):
        return editor.call("setDataBreakpoints", breakpoints=wanted)["breakpoints"]

    scope = editor.scope()
    shape = editor.children(scope)["shape"]
    editor.children(shape)
    for refused in (info("filled", shape), info("1 + 2"), info("nothing"), info("gone", scope)):
        assert refused["dataId"] is None
    total = {"dataId": info("total")["dataId"], "hitCondition": "==3"}
    negative = {"dataId": info("negative", scope)["dataId"], "accessType": "readWrite"}
    local, _ = watch(negative, total)
    assert editor.go()["hitBreakpointIds"] == [local["id"]]
    while (stop := editor.go())["hitBreakpointIds"] == [local["id"]]:
        assert editor.top["name"] == "inspect"
    assert stop["reason"] == "data breakpoint"
    assert stop["description"] == "total changed from 3 to 6"
    gone = editor.event("breakpoint")["breakpoint"]
    assert (gone["id"], gone["verified"]) == (local["id"], False)
    # The editor sends it again with every change, and its memory now belongs to other frames.
    address = editor.call("evaluate", expression="total")["memoryReference"]
    raw = {"dataId": info(address, asAddress=True, bytes=2)["dataId"], "condition": "total > 50"}
    assert [each["verified"] for each in watch(negative, total, raw)] == [False, True, True]
    assert editor.go()["description"] == f"{address} changed from 2d 00 to 37 00"
    assert editor.finish() == 0


def test_cpp_exceptions(editor):
    editor.start("launch", program=build("throwing.cpp", "-g", "-fno-eliminate-unused-debug-types"))
    offered = [each["filter"] for each in editor.capabilities["exceptionBreakpointFilters"]]
    chosen = ["cpp_throw", "cpp_catch", "python"]
    assert set(chosen[:2]) < set(offered)
    results = editor.call("setExceptionBreakpoints", filters=chosen)["breakpoints"]
    assert [each["verified"] for each in results] == [True, True, False]
    stop = editor.go("configurationDone")
    assert (stop["reason"], stop["text"]) == ("exception", "std::runtime_error")
    assert editor.call("exceptionInfo", threadId=editor.thread)["exceptionId"] == stop["text"]
    assert editor.go()["text"] == "C++ catch"
    assert editor.stack()[1]["line"] == line_of("throwing.cpp", "catch")
    assert editor.stack()[1]["source"]["path"] == str(SOURCES / "throwing.cpp")
    editor.go()
    details = editor.call("exceptionInfo", threadId=editor.thread)["details"]
    assert editor.value(details["evaluateName"]) == details["message"] == "{code = 1}"
    editor.call("setExceptionBreakpoints", filters=[])
    assert editor.finish() == 0


def test_a_rust_panic(editor):
    editor.start("launch", program=build("panics.rs", "-g"))
    [point] = editor.call("setExceptionBreakpoints", filters=["rust_panic"])["breakpoints"]
    assert point["verified"]
    assert editor.go("configurationDone")["text"] == "Rust panic"
    assert "panics::main" in [frame["name"] for frame in editor.stack()]
    assert editor.finish() == 101


def test_signals_stop_while_they_are_chosen(launch):
    editor = launch("signal")

    def choose(names):
        options = [{"filterId": "signal", "condition": names}]
        return editor.call("setExceptionBreakpoints", filters=[], filterOptions=options)

    assert "SIGNOPE" in choose("SIGNOPE")["breakpoints"][0]["message"]
    assert choose("PIPE, SIGUSR1")["breakpoints"] == [{"verified": True}]
    assert editor.go("configurationDone")["description"] == f"SIGUSR1 from process {editor.pid}"
    editor.call("setExceptionBreakpoints", filters=[])
    assert editor.finish() == 0
    assert editor.output() == "handled\n" * 2


def test_a_crash_always_stops(launch):
    editor = launch("crash")
    editor.call("setExceptionBreakpoints", filters=[])
    assert editor.go("configurationDone")["reason"] == "exception"
    assert editor.top["line"] == line("crash")
    assert editor.call("exceptionInfo", threadId=editor.thread) == {
        "exceptionId": "SIGSEGV",
        "description": "SIGSEGV at address 0x10",
        "breakMode": "unhandled",
    }
    assert editor.finish() == 128 + signal.SIGSEGV
    assert "killed by SIGSEGV" in editor.output("console")
