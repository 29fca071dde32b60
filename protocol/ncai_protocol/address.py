"""Where a server is: `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT` or `exec:COMMAND`."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from urllib.parse import quote, unquote

_HOST_AND_PORT = re.compile(r"//(?:\[([^\[\]/\s]+)\]|([^:\[\]/\s]+)):([0-9]{1,5})/?")
_TLS_OPTIONS = ("fingerprint", "ca", "cert", "key")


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
    fingerprint: str | None = None
    """The SHA-256 that the server's certificate must have, in hex."""
    ca: str | None = None
    """The file of authorities to trust. With neither, a client trusts the system's."""
    cert: str | None = None
    key: str | None = None
    """The files of the client's own certificate."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        given = ((name, getattr(self, name)) for name in _TLS_OPTIONS)
        options = "&".join(f"{name}={quote(value)}" for name, value in given if value is not None)
        place = f"{'tls' if self.tls else 'tcp'}://{host}:{self.port}"
        return f"{place}?{options}" if options else place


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
        rest, asks, query = rest.partition("?") if scheme == "tls" else (rest, "", "")
        match = _HOST_AND_PORT.fullmatch(rest)
        if match is None or int(match[3]) > 65535:
            raise ValueError(
                f"bad address {text!r}: expected {scheme}://HOST:PORT, with a port from 0 to 65535"
            )
        options = _tls_options(text, query) if asks else {}
        return TcpAddress(match[1] or match[2], int(match[3]), scheme == "tls", **options)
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


def _tls_options(text: str, query: str) -> dict[str, str]:
    """A misspelt option must never fall back on another kind of trust."""
    options: dict[str, str] = {}
    for name, _, value in (pair.partition("=") for pair in query.split("&")):
        if name not in _TLS_OPTIONS or name in options or not value:
            raise ValueError(
                f"bad address {text!r}: after ? expected fingerprint=HEX, ca=FILE, cert=FILE or"
                " key=FILE, each at most once and joined by &"
            )
        options[name] = unquote(value)
    if "fingerprint" in options:
        options["fingerprint"] = options["fingerprint"].replace(":", "").lower()
        if not re.fullmatch("[0-9a-f]{64}", options["fingerprint"]):
            raise ValueError(f"bad address {text!r}: a fingerprint is 64 hex digits of SHA-256")
    if "key" in options and "cert" not in options:
        raise ValueError(f"bad address {text!r}: key= needs cert=")
    return options


def default_address() -> UnixAddress:
    """The socket that `ncai serve` listens on when given none, in the user's runtime directory."""
    if sys.platform == "win32":
        raise ValueError("there is no default address on Windows; name the server")
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = runtime if runtime and os.path.isabs(runtime) else f"/tmp/ncai-{os.geteuid()}"
    return UnixAddress(os.path.join(directory, "ncai.sock"))
