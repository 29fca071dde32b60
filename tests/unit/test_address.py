import os

import pytest

from ncai_protocol.address import (
    ExecAddress,
    TcpAddress,
    UnixAddress,
    default_address,
    parse_address,
)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("unix:/run/a b:c", UnixAddress("/run/a b:c")),
        ("unix:relative", UnixAddress("relative")),
        ("tcp://localhost:0", TcpAddress("localhost", 0)),
        ("tls://[::1]:65535", TcpAddress("::1", 65535, tls=True)),
        ("exec:ssh box 'ncai serve --stdio'", ExecAddress(("ssh", "box", "ncai serve --stdio"))),
    ],
)
def test_an_address_is_parsed_and_printed_alike(text, address):
    assert parse_address(text) == address
    assert str(address) == text


@pytest.mark.parametrize(
    "text",
    ["", "host:1", "unix:", "tcp://host", "tcp://:1", "tcp://h:65536", "exec: ", "exec:'a"],
)
def test_a_bad_address_says_what_was_expected(text):
    with pytest.raises(ValueError, match=r"bad address .*(expected|quotation)"):
        parse_address(text)


def test_the_default_is_in_the_runtime_directory(monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/run/user/7")
    assert default_address() == UnixAddress("/run/user/7/ncai.sock")
    monkeypatch.delenv("XDG_RUNTIME_DIR")
    assert default_address() == UnixAddress(f"/tmp/ncai-{os.geteuid()}/ncai.sock")
