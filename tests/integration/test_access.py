"""What a token, and the server's own rules, let a client do."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.guarded import CAT, FULL, READ_ONLY, guarded, hang_up  # noqa: F401
from support.server import PATIENCE, SERVE, environment
from support.subject import echoer, is_alive, subject  # noqa: F401
from support.wire import Wire, dial

# ruff: noqa: F811

DENIED = "MUST_POSSESS_CAPABILITY"
NOBODY = 65534


def sample(schema, types):
    """A value that the schema accepts."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return b"x" if name == "bytes" else 1 if name == "u64" else sample(types[name], types)
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "integer")
    if kind == "array":
        return [sample(schema["items"], types)]
    return {"string": "x", "boolean": True, "object": {}}.get(str(kind), 1)


def is_suspended(wire):
    return [thread["suspended"] for thread in wire.call("thread.list")["threads"]] == [True]


def test_a_read_only_token_is_refused_every_method_that_declares_more(guarded):
    place = guarded()
    owner, observer = place.client(), place.client(READ_ONLY)
    session = owner.call("session.launch", **CAT)
    observer.call("session.attach", session=session["session"])
    document = observer.call("rpc.discover")
    types, refused = document["components"]["schemas"], []
    last = ("capability.relinquish", "session.detach")
    for method in sorted(document["methods"], key=lambda each: each["name"] in last):
        name = method["name"]
        params = {p["name"]: sample(p["schema"], types) for p in method["params"] if p["required"]}
        if "thread" in params:
            params["thread"] = session["pid"]
        if any(param["name"] == "session" for param in method["params"]):
            params["session"] = session["session"]
        [outcome] = observer.batch([(name, params)])
        if method["x-capability"] in ("control", "write"):
            assert getattr(outcome, "name", None) == DENIED, name
            refused.append(name)
        else:
            assert getattr(outcome, "name", None) != DENIED, name
    assert {"session.launch", "session.resume", "memory.write"} < set(refused)
    assert [each["method"] for each in place.audit() if each["event"] == "refused"] == refused
    assert is_suspended(owner)
    assert {event["kind"] for event in owner.events} <= {"suspend"}


def test_no_method_of_an_observer_takes_a_path(wire):
    """Text reaches these only as a name to look up. Whoever adds to them must make sure of that."""
    names = {"token", "client", "resume", "id", "arch", "expression", "name", "module"}
    names |= {"names", "registers", "functions", "syscalls", "kinds", "kind", "container"}
    names |= {"condition", "collect", "text", "runtime"}
    for method in wire.call("rpc.discover")["methods"]:
        if method["x-capability"] in (None, "inspect"):
            for param in method["params"]:
                schema = param["schema"].get("items", param["schema"])
                if "string" in schema.get("type", "") and "enum" not in schema:
                    # Looked up in line tables; only the path that they give is ever opened.
                    of_a_source = (method["name"], param["name"]) == ("source.read", "file")
                    assert param["name"] in names or of_a_source, method["name"]


def test_an_observer_cannot_have_a_file_opened_as_a_module(guarded):
    place = guarded()
    session = place.client().call("session.launch", **CAT)["session"]
    observer = place.client(READ_ONLY)
    observer.call("session.attach", session=session)
    [outcome] = observer.batch([("symbol.lookup", {"name": "main", "module": sys.executable})])
    assert getattr(outcome, "name", None) in ("INVALID_MODULE", "INVALID_PARAMS", "NOT_FOUND")


def test_an_observer_cannot_take_what_its_token_never_had(guarded):
    place = guarded()
    owner, observer = place.stranger(), place.client(READ_ONLY)
    resume = owner.call("server.hello", token=FULL, grace=60)["resumeToken"]
    observer.fails("ACCESS_DENIED", "server.hello", resume=resume)
    session = owner.call("session.launch", **CAT)["session"]
    for _ in ("on the connection", "in a session"):
        assert observer.call("capability.potential")["capabilities"] == ["inspect"]
        observer.fails("NOT_AVAILABLE", "capability.add", capabilities=["control"])
        observer.fails("NOT_AVAILABLE", "capability.add", capabilities=["inspect", "write"])
        observer.call("session.attach", session=session)


def test_an_observer_stops_nothing_by_way_of_a_parameter(guarded, echoer):
    place = guarded()
    owner, observer = place.client(), place.client(READ_ONLY)
    observer.fails(DENIED, "session.attach", pid=echoer.pid, suspend=False)
    owner.call("session.attach", pid=echoer.pid, suspend=False)
    for params in ({"suspend": True}, {"followForks": True}, {"maxPause": 1}):
        observer.fails(DENIED, "session.attach", pid=echoer.pid, **params)
    observer.call("session.attach", pid=echoer.pid)
    switches = Path(f"/proc/{echoer.pid}/status")
    before = switches.read_text().partition("voluntary_ctxt_switches")[2]
    observer.fails(DENIED, "session.detach", all=True)
    observer.fails(DENIED, "event.setMode", kind="threadStart", enabled=True, suspend="all")
    observer.fails(DENIED, "event.setMode", kind="syscall", enabled=True)
    observer.call("event.subscribe", kinds=["syscall", "methodEntry", "exception", "moduleLoad"])
    observer.fails("BAD_EXPRESSION", "expression.evaluate", expression="total = 5")
    assert observer.call("stack.dump")["threads"][0]["frames"] == []
    assert switches.read_text().partition("voluntary_ctxt_switches")[2] == before
    [hook] = observer.call("symbol.lookup", name="_dl_debug_state")["symbols"]
    with open(f"/proc/{echoer.pid}/mem", "rb", buffering=0) as memory:
        assert os.pread(memory.fileno(), 1, hook["address"]) != b"\xcc"


def test_a_lost_observer_does_not_kill_a_program_that_was_left_to_run(guarded):
    place = guarded()
    owner, observer = place.client(), place.client(READ_ONLY)
    pid = owner.call("session.launch", argv=["/bin/sleep", "60"])["pid"]
    handle = os.pidfd_open(pid)
    try:
        observer.call("session.attach", pid=pid)
        owner.call("session.detach")
        hang_up(observer)
        owner.call("session.list")  # The tracer answers after it has heard of the loss.
        assert is_alive(pid)
    finally:
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)


@pytest.mark.parametrize("kind", ["pid", "exe", "tree", "user"])
def test_a_rule_admits_what_it_names(guarded, echoer, subject, kind):
    value = {"pid": echoer.pid, "exe": subject, "tree": os.getpid(), "user": os.getuid()}[kind]
    wire = guarded("--allow-attach", f"{kind}:{value}").client()
    assert echoer.pid in [each["pid"] for each in wire.call("server.processes")["processes"]]
    wire.call("session.attach", pid=echoer.pid)
    if kind == "tree":
        wire.call("session.attach", pid=echoer.pid, followForks=True)
    else:
        wire.fails("ACCESS_DENIED", "session.attach", pid=echoer.pid, followForks=True)


def test_other_processes_are_neither_attached_nor_shown(guarded, echoer, subject):
    disguised = {"args": [subject], "executable": "/bin/cat", "stdin": subprocess.PIPE}
    with subprocess.Popen(**disguised) as other:
        rules = (f"tree:{echoer.pid}", f"pid:{os.getpid()}", f"exe:{subject}", "user:4000000")
        wire = guarded(*(f"--allow-attach={rule}" for rule in rules)).client()
        wire.fails("ACCESS_DENIED", "session.attach", pid=other.pid)
        assert other.pid not in [each["pid"] for each in wire.call("server.processes")["processes"]]
    wire.fails("ACCESS_DENIED", "session.attach", pid=other.pid)  # Nor is its absence told.


def test_a_process_that_has_left_the_rules_cannot_be_joined(guarded):
    script = ["/bin/sh", "-c", "echo ready; read line; exec /bin/cat"]
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        place = guarded("--allow-attach", "exe:/bin/sh")
        first, second = place.client(), place.client()
        session = first.call("session.attach", pid=shell.pid, suspend=False)["session"]
        os.write(shell.stdin.fileno(), b"\n")
        first.next_event("exec")
        second.fails("ACCESS_DENIED", "session.attach", session=session)
        second.fails("ACCESS_DENIED", "session.attach", pid=shell.pid)


def test_a_server_may_only_launch(guarded, echoer):
    place = guarded("--allow-attach", "none")
    wire = place.client()
    wire.fails("ACCESS_DENIED", "session.attach", pid=echoer.pid)
    pid = wire.call("session.launch", **CAT)["pid"]
    assert place.client().call("session.attach", pid=pid)["joined"]
    assert [each["pid"] for each in wire.call("server.processes")["processes"]] == [pid]


def test_a_server_may_only_attach(guarded, echoer):
    wire = guarded("--no-launch").client()
    wire.fails("ACCESS_DENIED", "session.launch", **CAT)
    wire.call("session.attach", pid=echoer.pid)


def test_a_launched_program_inherits_nothing_of_the_servers(guarded):
    def spoil_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    with socket.socket() as inherited:
        wire = guarded(preexec_fn=spoil_signals, pass_fds=[inherited.fileno()]).client()
    proc = Path(f"/proc/{wire.call('session.launch', **CAT)['pid']}")
    environ = (proc / "environ").read_text()
    assert "PATH=" in environ
    assert FULL not in environ
    assert READ_ONLY not in environ
    ends = {end.name: os.readlink(end).partition(":")[0] for end in (proc / "fd").iterdir()}
    assert ends == dict.fromkeys("012", "pipe")
    status = dict(line.split(":\t", 1) for line in (proc / "status").read_text().splitlines())
    assert (int(status["SigBlk"], 16), int(status["SigIgn"], 16) & 0x7FFFFFFF) == (0, 0)


def test_another_user_is_refused_even_if_the_socket_lets_it_connect(socket_dir):
    """The server is told that it is someone else, so that this needs no second account.

    Root is always let in, so as root the client does become another user.
    """
    path = socket_dir / "socket"
    program = "import os; os.geteuid = lambda: 4000000; from ncai.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", "--listen", f"unix:{path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().startswith(b"listening on")
            socket_dir.chmod(0o755)
            path.chmod(0o666)
            ours = os.geteuid()
            os.seteuid(ours or NOBODY)
            try:
                sock = dial(f"unix:{path}")
            finally:
                os.seteuid(ours)
            with Wire(sock) as wire, pytest.raises((EOFError, BrokenPipeError)):
                wire.call("server.ping")
        finally:
            server.terminate()
        assert f"from uid {ours or NOBODY}," in server.stderr.read().decode()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--allow-attach", "name:nginx"], "expected pid:PID"),
        (["--audit-log", "/no/such/folder/log"], "cannot open the audit log"),
        (["--read-only-token-file", "token"], "must differ"),
    ],
)
def test_a_server_with_a_doubtful_guard_does_not_start(arguments, words, tmp_path):
    (tmp_path / "token").write_text(FULL)
    ended = subprocess.run(
        [*SERVE, "--listen", "tcp://127.0.0.1:0", *arguments],
        env=environment(NCAI_TOKEN=FULL),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (ended.returncode, ended.stdout) == (1, "")
    assert words in ended.stderr
