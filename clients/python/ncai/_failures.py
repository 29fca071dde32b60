"""The roots of the client's exceptions; `ncai.errors` adds the rows of the error table."""

from typing import Any, ClassVar


class Error(Exception):
    """Any failure of a call or a connection."""


class Unreachable(Error, ConnectionError):
    """No connection could be made to the server."""


class ConnectionLost(Error, ConnectionError):
    """The connection has ended. Every later call fails, unless `Client.reconnect` succeeds."""


class ServerError(Error):
    """A call was refused. An error that is newer than this client has this class itself."""

    code: int
    name: str

    _by_code: ClassVar[dict[int, type["ServerError"]]] = {}

    def __init__(self, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.data = data or {}

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls):
            cls._by_code.setdefault(cls.code, cls)


def from_wire(wire: dict[str, Any]) -> ServerError:
    error = ServerError._by_code.get(wire["code"], ServerError)(wire["message"], wire.get("data"))
    error.code, error.name = wire["code"], error.data.get("name", "")
    return error
