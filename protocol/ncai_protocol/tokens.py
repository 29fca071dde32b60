"""A token as both sides read it, so that one file serves the server and its clients."""

import codecs
import os

_LONGEST = 1024
"""Leaves room for the rest of `server.hello` in a message sent before authentication."""


def read_token(file: str | os.PathLike[str]) -> str:
    """Raises ValueError, with a message fit to show."""
    source = f"the token file {os.fspath(file)}"
    try:
        with open(file, "rb") as stream:
            raw = stream.read(8 * _LONGEST)
    except OSError as error:
        raise ValueError(f"cannot read {source}: {error.strerror}") from None
    return _parse(raw, source)


def token_in_environment(variable: str) -> str | None:
    """`$(cat FILE)` and a Kubernetes secret carry a file's BOM and line end along."""
    text = os.environ.get(variable)
    return _parse(os.fsencode(text), variable) if text else None


def _parse(raw: bytes, source: str) -> str:
    # Windows PowerShell's `>` writes UTF-16.
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        token = raw.decode("utf-16" if utf16 else "utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not text; a token must be one line of it") from None
    if not token:
        raise ValueError(f"{source} is empty")
    if not token.isprintable() or len(token.encode()) > _LONGEST:
        raise ValueError(f"{source} must hold one line of at most {_LONGEST} bytes")
    return token
