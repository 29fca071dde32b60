"""Launching, attaching, joining, restarting and leaving."""

import os
import signal
from pathlib import Path

import pytest

from support.dap import EDITED, edited, line
from support.debuggee import Debuggee, proc_status, until
from support.subject import is_alive


def test_a_launch_through_a_private_server_as_helix_asks_for_it(open_editor, tmp_path):
    editor = open_editor(first_seq=0).initialize()
    assert editor.received[0]["request_seq"] == 0
    # The halves of a character arrive in two writes.
    script = r'pwd; echo "$1 $A $B"; echo oops >&2; printf "\303"; read x; printf "\251$x"; exit 3'
    args, env = ["-c", script, "sh", "one two"], ["A=x=y", "B"]
    unknown = {"stopAtEntry": True, "__sessionId": "VS Code's own"}
    editor.start("launch", program="sh", args=args, cwd=str(tmp_path), env=env, **unknown)
    editor.call("configurationDone")
    editor.await_output("x=y")
    editor.type("> typed")
    assert editor.ended() == 3
    assert editor.output() == f"{tmp_path}\none two x=y \nétyped"
    assert editor.output("stderr") == "oops\n"
    assert "`stopAtEntry` is ignored; did you mean `stopOnEntry`?" in editor.output("console")
    assert "__sessionId" not in editor.output("console")
    assert editor.call("threads") == {"threads": []}
    editor.call("disconnect")
    assert editor.process.wait() == 0


def test_a_terminal_and_the_end_of_input(editor):
    script = 'test -t 1 && echo "$A"; cat >/dev/null; exit 4'
    editor.start("launch", program="sh", args=["-c", script], env={"A": "a terminal"}, tty=True)
    editor.call("configurationDone")
    editor.await_output("a terminal\r\n")
    editor.type(">^D")
    assert editor.ended() == 4


def test_breakpoints_and_configuration_may_come_before_the_launch(editor):
    [early] = editor.break_at(EDITED, line("print"))
    assert (early["verified"], early["reason"]) == (False, "pending")
    editor.call("configurationDone")
    editor.start("launch", program=edited())
    assert editor.event("breakpoint")["breakpoint"]["verified"]
    assert editor.stopped()["hitBreakpointIds"] == [early["id"]]


def test_stop_on_entry_and_disconnect_kills_what_was_launched(launch):
    editor = launch("lines", stopOnEntry=True)
    assert editor.go("configurationDone")["reason"] == "entry"
    assert editor.top["name"] == "_start"
    editor.call("disconnect")
    assert not is_alive(editor.pid)


def test_no_debug_stops_for_nothing(launch):
    editor = launch("crash", noDebug=True, stopOnEntry=True)
    assert not editor.break_in("main")[0]["verified"]
    editor.call("configurationDone")
    assert editor.ended() == 128 + signal.SIGSEGV


@pytest.mark.parametrize("leaving", ["disconnect", "hang up", "killed"])
def test_an_attached_process_runs_on_however_the_editor_leaves(editor, service, leaving):
    editor.start("attach", pid=str(service.pid))
    editor.break_in("add")
    editor.call("configurationDone")
    service.stdin.write(b"\n")
    assert editor.stopped()["reason"] == "function breakpoint"
    if leaving == "disconnect":
        editor.call("disconnect")
    elif leaving == "killed":
        editor.process.kill()
    editor.close()
    assert service.stdout.readline() == b"total 1\n"
    until(lambda: int(proc_status(service.pid, "TracerPid")) == 0)
    service.stdin.write(b"\n")
    assert service.stdout.readline() == b"total 2\n"


def test_a_longest_pause_and_a_disconnect_that_kills(editor, service):
    editor.start("attach", pid=service.pid, maxPause=0.1)
    editor.break_in("add")
    editor.call("configurationDone")
    service.stdin.write(b"\n")
    editor.stopped()
    assert editor.event("continued")["allThreadsContinued"]
    editor.await_output("maxPause", "console")
    editor.call("disconnect", terminateDebuggee=True)
    assert service.wait() == -signal.SIGKILL


def test_a_joined_session_shows_what_its_other_client_does(editor, wire):
    target = Debuggee(wire, session := wire.call("session.launch", argv=[edited()]))
    target.break_at("add")
    thread = target.run()["thread"]
    editor.start("attach", session=session["session"])
    assert editor.go("configurationDone")["reason"] == "breakpoint"
    assert editor.children(editor.scope())["n"]["value"] == "1"
    target.call("variable.set", expression="n", value="40", thread=thread)
    editor.event("invalidated")
    assert editor.children(editor.scope())["n"]["value"] == "40"
    stale = editor.top["id"]
    target.run()
    editor.event("continued")
    editor.stopped()
    assert editor.value("total") == "40"
    assert "has run on" in editor.refusal("scopes", frameId=stale)
    assert "joined" in editor.refusal("restart")
    editor.call("disconnect")
    assert target.threads()[0]["suspended"]


def test_a_restart_keeps_the_breakpoints_and_takes_new_settings(launch):
    editor = launch()
    [point] = editor.break_at(EDITED, line("add"))
    editor.go("configurationDone")
    total = editor.call("dataBreakpointInfo", name="total")["dataId"]
    editor.call("setDataBreakpoints", breakpoints=[{"dataId": total}])
    editor.call("restart", arguments={"program": edited(), "args": ["lines"]})
    assert not is_alive(editor.pid)
    editor.event("breakpoint", reason="removed")
    editor.await_output("ready\n")
    editor.type(">")
    assert editor.stopped()["hitBreakpointIds"] == [point["id"]]
    assert editor.thread == editor.event("process")["systemProcessId"] != editor.pid
    assert not editor.events("terminated")
    assert "/no/such" in editor.refusal("restart", arguments={"program": "/no/such"})
    editor.event("terminated")


def accept_child(parent, open_editor):
    """Does what an editor does for `startDebugging`, answering before it has started anything."""
    asked = parent.take(lambda message: message["type"] == "request")
    answer = {"type": "response", "request_seq": asked["seq"], "command": "startDebugging"}
    parent.write(answer | {"success": True})
    configuration = asked["arguments"]["configuration"]
    child = open_editor().initialize()
    child.start(asked["arguments"]["request"], **configuration)
    return child, configuration


def test_a_child_outlives_its_parent_and_the_parents_private_server(open_editor, socket_dir):
    parent = open_editor(env={"TMPDIR": str(socket_dir)}).initialize()
    parent.start("launch", program=edited(), args=["fork", "orphan"], followForks=True, type="ncai")
    parent.break_at(EDITED, line("add"))
    parent.call("configurationDone")
    child, configuration = accept_child(parent, open_editor)
    assert configuration["type"] == "ncai"
    assert parent.ended() == 0
    parent.call("disconnect")
    assert parent.close() == 0
    child.break_at(EDITED, line("added"))
    child.go("configurationDone")
    assert (child.top["line"], child.value("total")) == (line("added"), "5")
    assert child.finish() == 5
    assert os.listdir(socket_dir)
    child.process.kill()
    until(lambda: not os.listdir(socket_dir), "the private server's end")


def test_a_child_does_not_stop_at_breakpoints_that_only_its_parent_has(launch, open_editor):
    parent = launch("fork", followForks=True)
    parent.break_at(EDITED, line("add"))
    parent.call("configurationDone")
    child, _ = accept_child(parent, open_editor)
    child.call("configurationDone")
    assert child.ended() == 5
    assert parent.ended() == 0
    assert parent.output() == "child exited 5\n"


def test_a_child_that_the_editor_refuses_runs_on(launch):
    parent = launch("fork", followForks=True)
    parent.call("configurationDone")
    asked = parent.take(lambda message: message["type"] == "request")
    answer = {"type": "response", "request_seq": asked["seq"], "command": "startDebugging"}
    parent.write(answer | {"success": False, "message": "no room"})
    assert parent.ended() == 0
    assert parent.output() == "child exited 5\n"
    assert "without a debugger: no room" in parent.output("important")


def test_a_bare_name_is_a_file_in_the_working_directory(open_editor):
    editor = open_editor().initialize(supportsStartDebuggingRequest=False)
    folder = str(Path(edited()).parent)
    editor.start("launch", program="edited", args=["fork"], cwd=folder, followForks=True)
    editor.call("configurationDone")
    assert editor.ended() == 0
    assert "`followForks` is ignored" in editor.output("console")


@pytest.mark.parametrize("probes", [False, True])
def test_a_condition_in_an_attached_process_says_if_it_has_no_probe(editor, service, probes):
    editor.start("attach", pid=service.pid, probes=probes)
    [point] = editor.break_in({"name": "add", "condition": "total == 1"})
    assert point["verified"]
    assert point.get("message", "").endswith("only with `probes: true`") != probes
    editor.call("configurationDone")
    service.stdin.write(b"\n\n")
    assert service.stdout.readline() == b"total 1\n"
    assert editor.stopped()["reason"] == "function breakpoint"
