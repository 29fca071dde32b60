"""The user's config file, which names servers.

It is never looked for in the working directory: an `exec:` address runs a command.
"""

import difflib
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ncai_protocol.address import Address, TcpAddress, UnixAddress, parse_address

VARIABLE = "NCAI_CONFIG"
VERSION = 1

_NAME = re.compile(r"\w[\w.-]*")
_TOP_KEYS = ("version", "servers")
_SERVER_KEYS = ("address", "token-file", "path-mappings")
_KINDS: dict[type, str] = {str: "a string in quotes", dict: "a table"}


@dataclass(frozen=True, slots=True)
class NamedServer:
    address: Address
    token_file: str | None
    path_mappings: Mapping[str, str]
    folder: str
    """The config file's, which relative folders in `path_mappings` start from."""


def named_server(name: str) -> NamedServer:
    """Raises ValueError, with a message fit to show."""
    file = _location()
    servers = _load(file)
    if servers is not None and name in servers:
        return servers[name]
    if servers is None:
        known = "which does not exist"
    else:
        known = f"which names {', '.join(sorted(servers)) or 'none'}"
    raise ValueError(
        f"bad address {name!r}: expected unix:PATH, tcp://HOST:PORT, tls://HOST:PORT,"
        f" exec:COMMAND, or the name of a server in {file}, {known}"
    )


def named_servers() -> dict[str, NamedServer]:
    return _load(_location()) or {}


def _location() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).absolute()
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(folder) and sys.platform == "win32":
        folder = os.environ.get("APPDATA", "")
    if not os.path.isabs(folder):
        folder = os.path.expanduser("~/.config")
    return Path(folder, "ncai", "config.toml")


def _load(file: Path) -> dict[str, NamedServer] | None:
    try:
        return _servers(tomllib.loads(file.read_bytes().decode("utf-8-sig")), file.parent)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{file}: TOML must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        escapes = any(word in str(error) for word in ("'\\'", "hex value", "Escaped"))
        hint = "; put a Windows path in single quotes" if escapes else ""
        raise ValueError(f"{file}: {error}{hint}") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _servers(document: dict[str, Any], folder: Path) -> dict[str, NamedServer]:
    # First, since a later version may have keys that this one would refuse.
    version = document.get("version", VERSION)
    if type(version) is not int or version < 1:
        raise ValueError(f"expected version = {VERSION}")
    if version > VERSION:
        raise ValueError(f"version {version} needs a newer ncai; this one reads version {VERSION}")
    _check_keys(document, _TOP_KEYS, "at the top")
    tables = document.get("servers", {})
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise ValueError("each server must be a table of its own, [servers.NAME]")
    return {name: _server(name, table, folder) for name, table in tables.items()}


def _server(name: str, table: dict[str, Any], folder: Path) -> NamedServer:
    where = f"servers.{name}"
    if not _NAME.fullmatch(name):
        raise ValueError(f"the name {name!r} may hold only letters, digits, '_', '.' and '-'")
    for key, value in table.items():
        if isinstance(value, dict) and "address" in value and "address" not in table:
            raise ValueError(f'a name with a dot needs quotes: [servers."{name}.{key}"]')
    _check_keys(table, _SERVER_KEYS, f"in [{where}]")
    if "address" not in table:
        raise ValueError(f"[{where}] has no address")
    _expect(str, table["address"], f"{where}.address")
    try:
        address = _anchored(parse_address(table["address"]), folder)
    except ValueError as error:
        raise ValueError(f"[{where}]: {error}") from None
    token_file = table.get("token-file")
    if token_file is not None:
        _expect(str, token_file, f"{where}.token-file")
    mappings = table.get("path-mappings", {})
    _expect(dict, mappings, f"{where}.path-mappings")
    for build, client in mappings.items():
        if not (build and client and isinstance(client, str)):
            raise ValueError(
                f'each line of [{where}.path-mappings] must be "BUILD FOLDER" = "YOUR FOLDER",'
                f" both in quotes; {build!r} is not"
            )
        _check_escapes(client)
    return NamedServer(address, token_file and _path(token_file, folder), mappings, str(folder))


def _check_keys(table: dict[str, Any], allowed: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in allowed:
            near = difflib.get_close_matches(key.lower(), allowed, 1)
            hint = f"did you mean {near[0]}?" if near else f"expected {', '.join(allowed)}"
            raise ValueError(f"unknown key {key!r} {where}; {hint}")


def _expect(kind: type, value: object, where: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{where} must be {_KINDS[kind]}")
    if value == "":
        raise ValueError(f"{where} is empty")


def _anchored(address: Address, folder: Path) -> Address:
    """A name means the same server in every working directory."""
    if isinstance(address, UnixAddress):
        return UnixAddress(_path(address.path, folder))
    if isinstance(address, TcpAddress):
        ca, cert, key = (
            file and _path(file, folder) for file in (address.ca, address.cert, address.key)
        )
        return replace(address, ca=ca, cert=cert, key=key)
    return address


def _path(text: str, folder: Path) -> str:
    _check_escapes(text)
    return os.path.join(folder, os.path.expanduser(text))


def _check_escapes(path: str) -> None:
    """In double quotes, `C:\\temp` has a tab."""
    if any(character < " " for character in path):
        raise ValueError(f"{path!r} has a control character; put a Windows path in single quotes")
