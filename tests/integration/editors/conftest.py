"""Two machines with a cable between them: the user's, and one that runs a server."""

import re
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.debuggee import until
from support.hosts import two_hosts
from support.machine import NCAI, Machine

PAGE = Path(__file__).parents[3] / "docs/editors.md"


@dataclass
class Remote:
    address: str
    token_file: Path
    pid: int


@pytest.fixture(scope="session")
def documented():
    """Gives the page's one block in a language."""

    def block(language):
        [text] = re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.M | re.S)
        return text

    return block


@pytest.fixture(scope="module")
def hosts():
    with two_hosts() as both:
        yield both


@pytest.fixture(scope="module")
def desk(hosts):
    with Machine(hosts[0]) as machine:
        yield machine


@pytest.fixture
def far(hosts):
    with Machine(hosts[1]) as machine:
        yield machine


@pytest.fixture
def remote(far, tmp_path):
    """A server on `far`, over TLS."""
    token, log = tmp_path / "token", tmp_path / "server.log"
    token.write_text(secrets.token_hex(32))
    token.chmod(0o600)
    listen = ("--listen", f"tls://{far.host.ip}:0", "--token-file", token)
    with log.open("w") as output:
        far.start(NCAI, "serve", *listen, stdout=output, stderr=subprocess.STDOUT)
    until(lambda: "listening on" in log.read_text(), "the server")
    [address] = re.findall(r"tls://\S+fingerprint=\w+", log.read_text())
    yield Remote(address, token, min(far.named("ncai")))
    assert "Traceback" not in log.read_text()
