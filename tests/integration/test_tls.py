"""An encrypted link, and who is believed at each end of it."""

import hashlib
import json
import os
import re
import socket
import ssl
import subprocess
import sys

import pytest
import trustme

import ncai
import ncai.trio
from ncai_protocol.address import parse_address
from support.guarded import FULL, TOKENS
from support.server import PATIENCE, SERVE, environment
from support.subject import echoer, subject  # noqa: F401
from support.wire import Wire, dial

LISTEN = ("--listen", "tls://127.0.0.1:0")


def pinned(server):
    return re.search(r"clients can connect to '(.*)'", server.log)[1]


def unverified(server, newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = newest
    return context.wrap_socket(dial(server.address.replace("tls", "tcp")))


def saved(blob, path):
    blob.write_to_path(path)
    return str(path)


def test_one_command_on_each_side_gives_an_encrypted_link(start_server, echoer):  # noqa: F811
    server = start_server(*LISTEN, env=TOKENS)
    assert re.fullmatch(r"tls://127\.0\.0\.1:\d+", server.address)
    shown = subprocess.run(
        [sys.executable, "-m", "ncai", "stack", str(echoer.pid), "--connect", pinned(server)],
        env=environment(NCAI_TOKEN=FULL),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert "main" in shown.stdout, shown.stderr
    with unverified(server) as sock:
        assert pinned(server).endswith(hashlib.sha256(sock.getpeercert(True)).hexdigest())


def test_a_self_signed_server_is_believed_only_by_its_fingerprint(start_server):
    server = start_server(*LISTEN, env=TOKENS)
    with pytest.raises(ncai.errors.Unreachable, match=r"not trusted.*fingerprint"):
        ncai.connect(server.address, FULL)
    with pytest.raises(ncai.errors.Unreachable, match="another fingerprint"):
        ncai.connect(f"{server.address}?fingerprint={'0' * 64}", FULL)
    with pytest.raises(ncai.errors.Unauthenticated):
        ncai.connect(pinned(server), "a guess")
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        unverified(server, ssl.TLSVersion.TLSv1_2)
    with pytest.raises(ncai.errors.Unreachable, match="no answer"):
        ncai.connect(server.address.replace("tls", "tcp"), FULL)
    with ncai.connect(pinned(server), FULL) as client:
        assert client.call("session.list") == {"sessions": []}


async def test_both_clients_move_more_than_the_sockets_hold(start_server, subject):  # noqa: F811
    address, data = pinned(start_server(*LISTEN, env=TOKENS)), os.urandom(12 << 20)
    argv = [subject, "map", str(len(data))]
    with ncai.launch(argv, address=address, token=FULL) as target:
        target.break_at("mapped")
        start = target.run().thread.registers()["rdi"]
        target.memory.write(start, data)
        assert target.memory.read(start, len(data)) == data
        async with ncai.trio.attach(target.pid, address=address, token=FULL) as joined:
            await joined.memory.write(start, data[::-1])
            assert await joined.memory.read(start, len(data)) == data[::-1]


def test_replies_to_a_late_reader_arrive_whole_and_in_order(start_server):
    with Wire(unverified(start_server(*LISTEN, env=TOKENS)), "lines") as wire:
        wire.call("server.hello", token=FULL)
        wire.write(*({"jsonrpc": "2.0", "id": n, "method": "rpc.discover"} for n in range(100)))
        with wire.socket.makefile("rb") as lines:
            replies = [json.loads(lines.readline()) for _ in range(100)]
    assert [reply["id"] for reply in replies] == list(range(100))
    assert all(reply["result"] == replies[0]["result"] for reply in replies)


def test_a_given_certificate_is_checked_against_an_authority(start_server, tmp_path, monkeypatch):
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    server = start_server(
        *LISTEN,
        *("--tls-cert", saved(leaf.cert_chain_pems[0], tmp_path / "cert")),
        *("--tls-key", saved(leaf.private_key_pem, tmp_path / "key")),
        env=TOKENS,
    )
    ours = saved(authority.cert_pem, tmp_path / "our authority")
    other = saved(trustme.CA().cert_pem, tmp_path / "other")
    for believed in (f"{server.address}?ca={ours}", pinned(server), f"{pinned(server)}&ca={ours}"):
        ncai.connect(believed, FULL).close()
    misnamed = server.address.replace("127.0.0.1", "localhost")
    for doubted in (server.address, f"{pinned(server)}&ca={other}", f"{misnamed}?ca={ours}"):
        with pytest.raises(ncai.errors.Unreachable, match="not trusted"):
            ncai.connect(doubted, FULL)
    monkeypatch.setenv("SSL_CERT_FILE", ours)  # The system's trust.
    ncai.connect(server.address, FULL).close()


def test_a_client_certificate_is_needed_as_well_as_the_token(start_server, tmp_path):
    authority, audit = trustme.CA(), tmp_path / "audit"
    server = start_server(
        *LISTEN,
        *("--tls-client-ca", saved(authority.cert_pem, tmp_path / "ca")),
        *("--audit-log", str(audit)),
        env=TOKENS,
    )
    good, forged = (
        saved(issuer.issue_cert("ann@example.org").private_key_and_cert_chain_pem, tmp_path / name)
        for issuer, name in ((authority, "good"), (trustme.CA(), "forged"))
    )
    for options in ("", f"&cert={forged}"):
        with pytest.raises(ncai.errors.Unreachable, match="TLS failed"):
            ncai.connect(pinned(server) + options, FULL)
    with pytest.raises(ncai.errors.Unauthenticated):
        ncai.connect(f"{pinned(server)}&cert={good}", "a guess")
    with ncai.connect(f"{pinned(server)}&cert={good}", FULL):
        *refusals, entry = map(json.loads, audit.read_text().splitlines())
    assert [each["event"] for each in refusals] == ["refused"] * 3
    assert entry["event"] == "connected"
    assert "ann@example.org" in entry["certificate"]


def test_a_stalled_handshake_is_ended(start_server):
    server = start_server(*LISTEN, "--auth-timeout", "0.1", env=TOKENS)
    with dial(server.address.replace("tls", "tcp")) as sock:
        sock.sendall(b"\x16\x03\x01")
        assert sock.recv(1) == b""


def test_a_forged_record_ends_only_its_connection(start_server):
    server = start_server(*LISTEN, env=TOKENS)
    with Wire(unverified(server)) as wire:
        wire.call("server.hello", token=FULL)
        with socket.socket(fileno=os.dup(wire.socket.fileno())) as beneath:
            beneath.settimeout(PATIENCE)
            beneath.sendall(b"\x17\x03\x03\x00\x20" + bytes(32))
        with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
            wire.receive()
    ncai.connect(pinned(server), FULL).close()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([*LISTEN, "--tls-cert", __file__], "expected PEM"),
        ([*LISTEN, "--tls-client-ca", "/no/such/file"], "No such file"),
        (["--listen", "tcp://127.0.0.1:0", "--tls-client-ca", __file__], "need --listen tls://"),
        (["--listen", "tls://127.0.0.1:0?ca=file"], "is for clients"),
    ],
)
def test_a_server_never_starts_with_less_than_was_asked_for(arguments, words):
    ended = subprocess.run(
        [*SERVE, *arguments],
        env=environment(**TOKENS),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1)
    assert words in ended.stderr


@pytest.mark.parametrize("options", ["", "pin=1", "ca=", "ca=a&ca=b", "fingerprint=12", "key=k"])
def test_a_doubtful_option_in_an_address_is_an_error(options):
    with pytest.raises(ValueError, match="bad address"):
        parse_address(f"tls://127.0.0.1:1?{options}")


def test_a_fingerprint_may_be_written_as_openssl_prints_it():
    address = parse_address(f"tls://[::1]:1?fingerprint={':'.join(['AB'] * 32)}&cert=a%26b")
    assert (address.fingerprint, address.cert) == ("ab" * 32, "a&b")
    assert parse_address(str(address)) == address
