"""From what the user said, an address or a name, to all that connecting needs."""

import os
import re
from dataclasses import dataclass, field

from ncai._options import PathMappings
from ncai_protocol.address import Address, TcpAddress, default_address, parse_address
from ncai_protocol.tokens import read_token, token_in_environment

SERVER_VARIABLE = "NCAI_SERVER"

_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


@dataclass(frozen=True, slots=True)
class Destination:
    address: Address | None
    """None stands for a private server."""
    token: str | None = field(repr=False)
    mappings: list[dict[str, str]]
    """As `source.setMappings` takes them."""


def destination(
    server: str | None, token: str | None = None, mappings: PathMappings | None = None
) -> Destination:
    """What is given overrides a named server's own. Raises ValueError, fit to show."""
    address, folder = None, ""
    if server is not None and ":" in server:
        address = parse_address(server)
    elif server is not None:
        from ncai._config import named_server  # Importing tomllib would slow every other start.

        named = named_server(server)
        address = named.address
        if token is None and named.token_file is not None:
            token = read_token(named.token_file)
        if mappings is None:
            mappings, folder = named.path_mappings, named.folder
    # The variable goes only where a token is needed.
    if token is None and isinstance(address, TcpAddress):
        token = token_in_environment("NCAI_TOKEN")
    pairs = [
        {"build": os.fspath(build), "client": _absolute(os.fspath(client), folder)}
        for build, client in (mappings or {}).items()
    ]
    return Destination(address, token, pairs)


def usual_server() -> str:
    return os.environ.get(SERVER_VARIABLE) or str(default_address())


def _absolute(path: str, folder: str) -> str:
    # Under WSL, the editor that is given the paths may be on the Windows side.
    if _WINDOWS_PATH.match(path):
        return path
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
