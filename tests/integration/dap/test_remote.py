"""A server that is far away, or fails."""

import signal
import socket
import subprocess
from contextlib import suppress

import msgpack
import pytest

from ncai_protocol.framing import PrefixReader
from support.dap import DAP, EDITED, edited, line
from support.debuggee import until
from support.programs import build
from support.proxy import Proxy
from support.server import PATIENCE, environment
from support.sources import FILES, project
from support.subject import is_alive


class CountingProxy(Proxy):
    """Notes each message to the server. There cannot be more round trips than messages."""

    def __init__(self, upstream):
        self.asked = []
        super().__init__(upstream)

    def _forward(self, source, sink, from_server):
        if from_server:
            return super()._forward(source, sink, from_server)
        reader = PrefixReader()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                reader.feed(data)
                while (frame := reader.next_frame()) is not None:
                    message = msgpack.unpackb(frame)
                    if isinstance(message, list) or "id" in message:
                        self.asked.append(message)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        return None


def test_showing_a_stop_takes_one_round_trip_and_all_other_stacks_one_more(open_editor, server):
    with CountingProxy(server.address) as proxy:
        editor = open_editor().initialize()
        editor.start("launch", program=edited(), args=["threads"], server=proxy.address)
        editor.break_at(EDITED, line("unlock"))
        editor.call("configurationDone")
        editor.type(">")
        editor.stopped()
        editor.stack()
        proxy.asked.clear()
        editor.go("next", singleThread=True)
        threads = editor.call("threads")["threads"]
        assert editor.stack(levels=1) + editor.stack(startFrame=1, levels=19) == editor.stack()
        assert "ids" in editor.children(editor.scope())
        step, *showing = proxy.asked
        assert (step["method"], len(showing)) == ("thread.step", 1)
        assert len([editor.stack(each["id"], levels=20)[0] for each in threads]) == 4
        assert len(proxy.asked[1:]) == 2


def test_a_source_that_only_the_server_has(editor, tmp_path):
    """The server looks in the target's root, and this client takes the file for its own."""
    program = project(tmp_path)
    editor.start("launch", program=program, sourceMap={str(tmp_path): "/not/checked/out"})
    editor.break_in("first")
    editor.go("configurationDone")
    source = editor.stack()[1]["source"]
    assert source["path"] == "/not/checked/out/main.c"
    reference = source["sourceReference"]
    for arguments in ({"source": source}, {}):
        content = editor.call("source", sourceReference=reference, **arguments)["content"]
        assert content == FILES["main.c"]
    by_reference = {"sourceReference": reference}
    editor.call("setBreakpoints", source=by_reference, breakpoints=[{"line": 12}])
    editor.go()
    assert (editor.top["line"], editor.top["source"]) == (12, source)


@pytest.mark.parametrize("shape", [dict, list])
def test_a_source_map(open_editor, server, tmp_path, shape):
    """This editor also counts from 0, and wants URIs."""
    folder = tmp_path / "my app"
    program = project(folder, built_in="/build/app")
    traits = {"linesStartAt1": False, "columnsStartAt1": False, "pathFormat": "uri"}
    editor = open_editor(env={"NCAI_SERVER": server.address}).initialize(**traits)
    editor.start("launch", program=program, sourceMap=shape([("/build/app", str(folder))]))
    uri = (folder / "sub/util.c").as_uri()
    assert editor.break_at(uri, 1)[0]["line"] == 1
    editor.go("configurationDone")
    top = editor.top
    assert (top["name"], top["line"], top["column"]) == ("second", 1, 0)
    assert top["source"] == {"name": "util.c", "path": uri}


def test_each_failure_to_start_is_one_line_and_the_next_try_works(
    open_editor, start_server, socket_dir
):
    for name in ("right", "wrong"):
        (socket_dir / name).write_text(f"the {name} token")
    guarded = start_server("--listen", "tcp://127.0.0.1:0", "--token-file", f"{socket_dir}/right")
    there = {"server": guarded.address, "tokenFile": f"{socket_dir}/right"}
    editor = open_editor().initialize()
    for request, settings, cause in (
        ("launch", {"server": f"unix:{socket_dir}/none"}, "cannot reach the server at unix:"),
        ("launch", {"server": "exec:false"}, "no answer"),
        ("launch", {"server": "exec:false", "followForks": True}, "`followForks` needs"),
        ("launch", {"server": "tcp://"}, "bad address"),
        ("launch", there | {"tokenFile": f"{socket_dir}/wrong"}, "token"),
        ("launch", there | {"tokenFile": f"{socket_dir}/none"}, f"{socket_dir}/none"),
        ("launch", there | {"tokenFile": None}, "set `tokenFile`"),
        ("launch", there | {"program": "/no/{such}\nprogram"}, "/no/{such}"),
        ("launch", there | {"cwd": "/no/such/folder"}, "/no/such/folder"),
        ("launch", {"program": None}, "`program` is missing"),
        ("launch", {"args": "-l"}, "`args` must be a list"),
        ("launch", {"env": {"A": 1}}, "`env` must hold strings"),
        ("launch", {"sourceMap": ["/a", "/b"]}, "`sourceMap` must be"),
        ("launch", {"stopOnEntry": "yes"}, "`stopOnEntry` must be true or false"),
        ("attach", {}, "give `pid`"),
        ("attach", {"pid": "${command:pick}"}, "`pid` must be a positive number"),
        ("attach", {"session": 1}, "`session` needs `server`"),
        ("attach", there | {"pid": (1 << 22) + 1}, str((1 << 22) + 1)),
    ):
        assert cause in editor.refusal(request, **{"program": edited()} | settings)
        assert editor.received[-1]["body"]["error"]["showUser"]
    assert not editor.events("initialized")
    assert "launch or attach first" in editor.refusal("stackTrace", threadId=1)
    editor.start("launch", program=edited(), **there)
    assert "already" in editor.refusal("launch", program=edited(), **there)


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "connection"), (signal.SIGTERM, "was shut down")]
)
def test_a_lost_server_ends_the_session_with_one_line(
    open_editor, start_server, socket_dir, number, cause
):
    server = start_server("--listen", f"unix:{socket_dir}/socket")
    editor = open_editor("--server", server.address).initialize()
    editor.start("launch", program=edited(), args=["lines"], stopOnEntry=True)
    editor.go("configurationDone")
    server.stop(number)
    editor.event("terminated")
    [said] = editor.output("important").splitlines()
    assert cause in said
    editor.refusal("continue", threadId=editor.thread)
    editor.call("disconnect")
    assert editor.close() == 0


def test_slow_requests_show_progress_and_can_be_cancelled(open_editor, server):
    with Proxy(server.address) as proxy:
        editor = open_editor("--server", proxy.address).initialize()
        editor.start("launch", program=edited(), args=["lines"], stopOnEntry=True)
        editor.go("configurationDone")
        editor.stack()
        proxy.go_silent()
        first, second = (editor.send("evaluate", expression="total") for _ in range(2))
        progress = editor.event("progressStart", requestId=second, cancellable=True)["progressId"]
        # Neither holds up a request that needs no server.
        assert editor.top["name"] == "_start"
        editor.call("cancel", requestId=first)
        editor.call("cancel", progressId=progress)
        assert [editor.response(seq)["message"] for seq in (first, second)] == ["cancelled"] * 2
        editor.event("progressEnd", progressId=progress)
        editor.call("cancel", requestId=first)
    until(lambda: not is_alive(editor.pid))


def test_disconnect_does_not_wait_for_a_launch_that_hangs(open_editor):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        editor = open_editor("--server", f"tcp://127.0.0.1:{mute.getsockname()[1]}").initialize()
        launching = editor.send("launch", program="true")
        editor.call("disconnect")
        assert editor.response(launching)["message"] == "cancelled"
        assert editor.close() == 0


def test_bad_requests_are_refused_one_by_one(launch):
    editor = launch(stopOnEntry=True)
    editor.go("configurationDone")
    assert "does not support" in editor.refusal("stepBack", threadId=editor.thread)
    assert "`threadId` is missing" in editor.refusal("next")
    for command, arguments in (
        ("stackTrace", {"threadId": "1"}),
        ("stackTrace", {"threadId": 1 << 70}),
        ("stackTrace", {"threadId": editor.thread, "startFrame": -1}),
        ("variables", {"variablesReference": editor.top["id"]}),
        ("evaluate", {"expression": "\ud800"}),
        ("setBreakpoints", {"source": "main.c"}),
        ("setBreakpoints", {"source": {"path": "main.c"}, "breakpoints": [1]}),
        ("source", {"sourceReference": 99}),
        ("readMemory", {"memoryReference": "0x0", "offset": -1, "count": 1}),
        ("disassemble", {"memoryReference": "0x0", "instructionCount": 1 << 40}),
        ("cancel", {"requestId": "one"}),
    ):
        editor.refusal(command, **arguments)
    seq = editor.write({"type": "request", "command": "next", "arguments": []})
    assert "must be an object" in editor.response(seq)["message"]
    good, huge = editor.break_at(EDITED, line("print"), 1 << 70)
    assert (good["verified"], huge["verified"]) == (True, False)
    assert editor.go()["hitBreakpointIds"] == [good["id"]]


@pytest.mark.parametrize("noise", [b"hello\n", b"Content-Length: 2\r\n\r\n[]"])
def test_input_that_is_not_dap_ends_the_adapter_with_one_line(noise):
    done = subprocess.run(
        DAP, input=noise, capture_output=True, env=environment(), timeout=PATIENCE
    )
    assert (done.returncode, done.stdout) == (2, b"")
    [said] = done.stderr.decode().splitlines()
    assert "not the Debug Adapter Protocol" in said


def test_the_servers_download_shows_as_progress(open_editor, start_server, socket_dir):
    with socket.create_server(("127.0.0.1", 0)) as debuginfod:
        url = f"http://127.0.0.1:{debuginfod.getsockname()[1]}"
        env = {"DEBUGINFOD_CACHE_PATH": str(socket_dir / "cache"), "no_proxy": "*"}
        server = start_server("--listen", f"unix:{socket_dir}/socket", "--debuginfod", url, env=env)
        editor = open_editor("--server", server.address).initialize()
        editor.start("launch", program=build("edited", "-Wl,--build-id", name="stripped"))
        setting = editor.send("setBreakpoints", source={"path": "edited.c"}, lines=[line("add")])
        while "stripped" not in (progress := editor.event("progressStart"))["title"]:
            pass
    editor.event("progressEnd", progressId=progress["progressId"])
    assert not editor.response(setting)["body"]["breakpoints"][0]["verified"]
