"""What a server is started with."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ncai_protocol.tokens import read_token, token_in_environment
from ncai_server.service.reach import Reach
from ncai_server.symbols.sources import Sources

TOKEN_VARIABLE = "NCAI_TOKEN"
READ_ONLY_VARIABLE = "NCAI_READ_ONLY_TOKEN"
FOLDERS_VARIABLE = "NCAI_DEBUG_DIRS"
SERVERS_VARIABLE = "DEBUGINFOD_URLS"

_SCHEMES = ("http://", "https://")


class StartupError(Exception):
    """The server cannot start. The message is one line, for the user."""


@dataclass(frozen=True, slots=True)
class TlsFiles:
    certificate: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None


@dataclass(frozen=True, slots=True)
class Limits:
    connections: int
    sessions: int
    requests: int
    """In flight, for each client."""
    auth_seconds: float


@dataclass(frozen=True, slots=True)
class Options:
    listen: tuple[str, ...] = ()
    stdio: bool = False
    token: bytes | None = field(default=None, repr=False)
    insecure_tcp: bool = False
    sources: Sources = field(default_factory=Sources)
    read_only_token: bytes | None = field(default=None, repr=False)
    tls: TlsFiles = TlsFiles()
    reach: Reach | None = None
    """None stands for every process that the kernel allows."""
    launch: bool = True
    probes: bool = True
    audit_log: Path | None = None
    health_socket: Path | None = None
    limits: Limits = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.token is not None and self.token == self.read_only_token:
            raise StartupError("the read-only token must differ from the full one")
        if not self.limits.auth_seconds > 0:
            raise StartupError("--auth-timeout must be more than 0")


def attach_rules(rules: list[str] | None) -> Reach | None:
    try:
        return Reach.parse(rules) if rules else None
    except ValueError as error:
        raise StartupError(f"--allow-attach: {error}") from None


def debug_sources(folders: list[Path] | None, servers: list[str] | None) -> Sources:
    """What is not given comes from the environment. An empty URL stands for no server."""
    if not folders:
        folders = [Path(each) for each in os.environ.get(FOLDERS_VARIABLE, "").split(":") if each]
    for folder in folders:
        if not folder.is_dir():
            raise StartupError(f"the debug folder {folder} is not a folder")
    for url in filter(None, servers or ()):
        if not url.startswith(_SCHEMES):
            raise StartupError(f"the debuginfod server {url} is not an http or https URL")
    # The variable belongs to elfutils, which allows other words in it too.
    urls = servers or os.environ.get(SERVERS_VARIABLE, "").split()
    return Sources(
        tuple(bytes(folder.absolute()) for folder in folders),
        tuple(url for url in urls if url.startswith(_SCHEMES)),
    )


def load_token(file: Path | None, variable: str = TOKEN_VARIABLE) -> bytes | None:
    """The token in `file` or else in the environment, without what editors put around it."""
    try:
        token = token_in_environment(variable) if file is None else read_token(file)
    except ValueError as error:
        raise StartupError(str(error)) from None
    return None if token is None else token.encode()
