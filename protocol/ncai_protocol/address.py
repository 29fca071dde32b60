"""Where a server is: `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT` or `exec:COMMAND`."""

import os
import re
import shlex
import sys
from dataclasses import dataclass

_HOST_AND_PORT = re.compile(r"//(?:\[([^\[\]/\s]+)\]|([^:\[\]/\s]+)):([0-9]{1,5})/?")


@dataclass(frozen=True, slots=True)
class UnixAddress:
    path: str

    def __str__(self) -> str:
        return f"unix:{self.path}"


@dataclass(frozen=True, slots=True)
class TcpAddress:
    host: str
    port: int
    tls: bool = False

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'tls' if self.tls else 'tcp'}://{host}:{self.port}"


@dataclass(frozen=True, slots=True)
class ExecAddress:
    """A command that serves on its standard input and output. No shell runs it."""

    argv: tuple[str, ...]

    def __str__(self) -> str:
        return f"exec:{shlex.join(self.argv)}"


Address = UnixAddress | TcpAddress | ExecAddress


def parse_address(text: str) -> Address:
    """Raises ValueError, with a message fit to show."""
    scheme, _, rest = text.partition(":")
    if scheme == "unix":
        if not rest or "\0" in rest:
            raise ValueError(f"bad address {text!r}: expected unix:PATH")
        return UnixAddress(rest.removeprefix("//") if rest.startswith("///") else rest)
    if scheme in ("tcp", "tls"):
        match = _HOST_AND_PORT.fullmatch(rest)
        if match is None or int(match[3]) > 65535:
            raise ValueError(
                f"bad address {text!r}: expected {scheme}://HOST:PORT, with a port from 0 to 65535"
            )
        return TcpAddress(match[1] or match[2], int(match[3]), tls=scheme == "tls")
    if scheme == "exec":
        try:
            argv = shlex.split(rest)
        except ValueError as error:
            raise ValueError(f"bad address {text!r}: {str(error).lower()}") from None
        if not argv:
            raise ValueError(f"bad address {text!r}: expected exec:COMMAND")
        return ExecAddress(tuple(argv))
    raise ValueError(
        f"bad address {text!r}: expected unix:PATH, tcp://HOST:PORT, tls://HOST:PORT"
        " or exec:COMMAND"
    )


def default_address() -> UnixAddress:
    """The socket that `ncai serve` listens on when given none, in the user's runtime directory."""
    if sys.platform == "win32":
        raise ValueError("there is no default address on Windows; name the server")
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = runtime if runtime and os.path.isabs(runtime) else f"/tmp/ncai-{os.geteuid()}"
    return UnixAddress(os.path.join(directory, "ncai.sock"))
