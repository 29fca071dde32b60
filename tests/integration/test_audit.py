"""The audit log tells who did what, and no log can be written to by those it is about."""

import base64
import os
import resource
import shutil
import subprocess
import sys

from support.guarded import CAT, FULL, READ_ONLY, guarded, hang_up  # noqa: F401
from support.server import PATIENCE, environment
from support.subject import echoer, subject  # noqa: F401

# ruff: noqa: F811

HOSTILE = "\x1b[2J\nncai ERROR forged\r\x9b\x7f\u2028\u202e"


def assert_harmless(text):
    lines = text.split("\n")
    assert all(line.isprintable() for line in lines), text
    assert not any(line.startswith("ncai ERROR") for line in lines), text
    assert "forged" in text


def test_it_tells_who_attached_wrote_and_launched_and_keeps_their_secrets(guarded, echoer):
    place = guarded("--verbose")
    place.stranger().fails("UNAUTHENTICATED", "server.hello", token="secret-guess")
    wire = place.client(client="ann")
    launched = wire.call("session.launch", **CAT, env={"PASSWORD": "secret-value"})
    wire.call("console.write", data=b"secret-input")
    wire.call("session.attach", pid=echoer.pid)
    address = wire.call("symbol.lookup", name="greeting")["symbols"][0]["address"]
    wire.call("memory.write", address=address, data=b"secret-bytes")
    wire.call("register.write", thread=echoer.pid, values={"r11": 987654321})
    wire.fails("BAD_EXPRESSION", "variable.set", expression="nothing", value="secret_name")
    place.client(READ_ONLY, client="bob").fails("MUST_POSSESS_CAPABILITY", "session.launch", **CAT)

    records = place.audit()
    assert [(each["event"], each.get("method"), each.get("name")) for each in records] == [
        ("refused", "server.hello", None),
        ("connected", None, None),
        *(
            (event, method, "ann")
            for method in (
                *("session.launch", "console.write", "session.attach"),
                *("memory.write", "register.write"),
            )
            for event in ("request", "done")
        ),
        ("request", "variable.set", "ann"),
        ("failed", "variable.set", "ann"),
        ("connected", None, None),
        ("refused", "session.launch", "bob"),
    ]
    origin = f"tcp://127.0.0.1:{wire.socket.getsockname()[1]}"
    launch = {"argv": ["/bin/cat"], "envNames": ["PASSWORD"], "peer": origin, "access": "full"}
    assert launch.items() <= records[2].items()
    assert (records[3]["request"], records[3]["pid"]) == (records[2]["request"], launched["pid"])
    assert {"pid": echoer.pid, "address": hex(address), "size": 12}.items() <= records[8].items()
    assert records[-1]["access"] == "readOnly"
    written = place.audit_path.read_text() + place.server.log
    for secret in (FULL, READ_ONLY, "secret", base64.b64encode(b"secret").decode(), "987654321"):
        assert secret not in written
    assert place.audit_path.stat().st_mode & 0o777 == 0o600


def test_a_write_that_wants_no_reply_is_recorded_all_the_same(guarded):
    place = guarded()
    wire = place.client()
    wire.call("session.launch", **CAT)
    wire.notify("memory.write", address=1, data=b"x")
    hang_up(wire)
    assert [each["event"] for each in place.audit()[-3:]] == ["request", "failed", "disconnected"]


def test_what_cannot_be_recorded_is_refused_except_for_leaving(guarded):
    place = guarded()
    wire = place.client()
    wire.call("session.launch", **CAT)
    room = place.audit_path.stat().st_size + 10
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(place.server.pid, resource.RLIMIT_FSIZE, (room, limits[1]))
    assert "audit log" in wire.fails("NOT_AVAILABLE", "console.write", data=b"x").message
    wire.call("session.detach")
    resource.prlimit(place.server.pid, resource.RLIMIT_FSIZE, limits)
    wire.call("session.launch", **CAT)
    *_, torn, request, _ = place.audit_path.read_text().splitlines()
    assert (len(torn), request[:8]) == (10, '{"time":')


def test_a_client_cannot_forge_a_line_of_the_audit_log(guarded):
    place = guarded()
    place.stranger().fails("UNAUTHENTICATED", HOSTILE)
    place.client(client=HOSTILE).fails("NOT_FOUND", "session.launch", argv=[HOSTILE])
    assert_harmless(place.audit_path.read_text())
    assert place.audit()[-2]["argv"] == [HOSTILE]


def test_a_stranger_cannot_forge_a_line_of_the_servers_log(guarded):
    place = guarded()
    place.stranger().fails("INVALID_PARAMS", "server.hello", **{HOSTILE: 1})
    assert_harmless(place.server.log)


def test_neither_can_a_message_nor_a_traceback_as_a_tracer_logs_them():
    program = (
        "import logging, sys; from ncai_server import logs;"
        "logs.to_standard_error('ncai %(message)s');"
        "logging.error('about %s', sys.argv[1]); raise ValueError(sys.argv[1])"
    )
    log = subprocess.run([sys.executable, "-c", program, HOSTILE], capture_output=True).stderr
    assert_harmless(log.decode())
    assert [line[:7] for line in log.split(b"\n") if line[:1].strip()] == [b"ncai ab", b"ncai a "]


def test_a_target_cannot_command_the_terminal_of_ncai_stack(guarded, subject, tmp_path):
    program = shutil.copy(subject, tmp_path / f"forged{HOSTILE}")
    address = guarded().server.address
    with subprocess.Popen([program, "echo"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as it:
        os.write(it.stdin.fileno(), b"\n")
        it.stdout.readline()
        for form in ([], ["--json"]):
            shown = subprocess.run(
                [sys.executable, "-m", "ncai", "stack", str(it.pid), "--connect", address, *form],
                env=environment(NCAI_TOKEN=FULL),
                capture_output=True,
                timeout=PATIENCE,
            )
            assert_harmless((shown.stdout + shown.stderr).decode())
        it.kill()
