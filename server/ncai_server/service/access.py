"""Who is let in, and with what. Access to the server is code execution as its user."""

import hashlib
import hmac
import os
import socket
import struct

from ncai_protocol.errors import Code, RpcError

Capabilities = frozenset[str]

EVERYTHING: Capabilities = frozenset(("inspect", "control", "write"))

_CREDENTIALS = struct.Struct("iII")


class Tokens:
    """What each token grants."""

    def __init__(self, token: bytes | None) -> None:
        self._grants = [] if token is None else [(_digest(token), EVERYTHING)]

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


def peer_uid(sock: socket.socket) -> int:
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    uid: int = _CREDENTIALS.unpack(credentials)[1]
    return uid


def trusts(uid: int) -> bool:
    """Root could become the server's user anyway."""
    return uid in (os.geteuid(), 0)


def require(capability: str, held: Capabilities, what: str) -> None:
    if capability not in held:
        raise RpcError(
            Code.MUST_POSSESS_CAPABILITY,
            f"{what} needs the {capability} capability; see capability.add",
            capability=capability,
        )
