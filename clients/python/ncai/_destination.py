"""From what the user said, an address or a name, to all that connecting needs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from ncai._options import StrPath
from ncai_protocol.address import Address, TcpAddress, default_address, parse_address
from ncai_protocol.tokens import read_token, token_in_environment

SERVER_VARIABLE = "NCAI_SERVER"


@dataclass(frozen=True, slots=True)
class Destination:
    address: Address | None
    """None stands for a private server."""
    token: str | None = field(default=None, repr=False)
    path_mappings: Mapping[str, StrPath] = field(default_factory=dict)


def destination(server: str | None, token: str | None = None) -> Destination:
    """Raises ValueError, with a message fit to show."""
    if server is None:
        return Destination(None, token)
    mappings: Mapping[str, str] = {}
    if ":" in server:
        address = parse_address(server)
    else:
        from ncai._config import named_server  # Importing tomllib would slow every other start.

        named = named_server(server)
        address, mappings = named.address, named.path_mappings
        if token is None and named.token_file is not None:
            token = read_token(named.token_file)
    # The variable goes only where a token is needed.
    if token is None and isinstance(address, TcpAddress):
        token = token_in_environment("NCAI_TOKEN")
    return Destination(address, token, mappings)


def usual_server() -> str:
    return os.environ.get(SERVER_VARIABLE) or str(default_address())
