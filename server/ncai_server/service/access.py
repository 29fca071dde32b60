"""Who is let in, and with what. Access to the server is code execution as its user."""

import hashlib
import hmac
import os
import socket
import struct
from dataclasses import dataclass

from ncai_protocol.errors import Code, RpcError

Capabilities = frozenset[str]

EVERYTHING: Capabilities = frozenset(("inspect", "control", "write"))
READ_ONLY: Capabilities = frozenset(("inspect",))

_CREDENTIALS = struct.Struct("iII")


class Tokens:
    """What each token grants."""

    def __init__(self, token: bytes | None, read_only: bytes | None) -> None:
        grants = ((token, EVERYTHING), (read_only, READ_ONLY))
        self._grants = [(_digest(each), granted) for each, granted in grants if each is not None]

    def grant(self, token: str | None) -> Capabilities:
        if token is None:
            raise RpcError(Code.UNAUTHENTICATED, "this server needs a token in server.hello")
        offered = _digest(token.encode())
        for digest, capabilities in self._grants:
            if hmac.compare_digest(digest, offered):
                return capabilities
        raise RpcError(Code.UNAUTHENTICATED, "the token is wrong")


def _digest(token: bytes) -> bytes:
    """Digests are what is compared, so that timing does not even tell the token's length."""
    return hashlib.sha256(token).digest()


@dataclass(eq=False, slots=True)
class Peer:
    """The other end of a connection."""

    connection: int
    origin: str
    trusted: bool = False
    """It needs no token."""
    certificate: str | None = None
    granted: Capabilities | None = None
    """Once it is let in."""
    refusals: int = 0

    def describe(self) -> dict[str, object]:
        fields: dict[str, object] = {"connection": self.connection, "peer": self.origin}
        if self.certificate is not None:
            fields["certificate"] = self.certificate
        if self.granted is not None:
            fields["access"] = "full" if self.granted == EVERYTHING else "readOnly"
        return fields


def local_peer(connection: int, sock: socket.socket) -> Peer:
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    # Root could become the server's user anyway.
    return Peer(connection, f"uid {uid}, pid {pid}", trusted=uid in (os.geteuid(), 0))


def require(capability: str, held: Capabilities, what: str) -> None:
    if capability not in held:
        raise RpcError(
            Code.MUST_POSSESS_CAPABILITY,
            f"{what} needs the {capability} capability; see capability.add",
            capability=capability,
        )


def require_reading(capability: str, what: str) -> None:
    """In a session on a core file."""
    if capability not in READ_ONLY:
        raise RpcError(
            Code.MUST_POSSESS_CAPABILITY,
            f"{what} needs a live process; this session is a core file, which can only be read",
            capability=capability,
        )
