"""What may come next on a command line. Nothing here connects to a server or runs a command."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncai._destination import SERVER_VARIABLE

Found = dict[str, str]
"""Each word, and what it means."""

_PATHS = {"FILE": "files", "PATH": "files", "PROGRAM": "files", "ARGUMENT": "files"}
_PATHS |= {"FOLDER": "folders"}
_SCHEMES = {"unix:": "a Unix socket", "tcp:": "a port", "tls:": "a port, encrypted"}
_SCHEMES |= {"exec:": "a command that runs ncai serve --stdio"}
_END = "\0"


def split(line: str) -> list[str]:
    """The last word is the one being typed, which may be empty or inside quotes."""
    for quote in ("", "'", '"'):
        with suppress(ValueError):
            *words, last = shlex.split(line + _END + quote)
            return [*words, last.removesuffix(_END)]
    return [""]


def complete(root: Any, before: list[str], typed: str) -> tuple[str, Found]:
    kind, found = _candidates(root, before, typed)
    return kind, {word: meaning for word, meaning in found.items() if word.startswith(typed)}


def _candidates(root: Any, before: list[str], typed: str) -> tuple[str, Found]:
    commands = root.command.commands
    if not before:
        if typed.startswith("-"):
            return "words", _options(root.command, root)
        return "words", {
            name: _gist(each.short_help) for name, each in commands.items() if not each.hidden
        }
    if (command := commands.get(before[0])) is None:
        return "words", {}
    options = {name: p for p in command.params if p.param_type_name == "option" for name in p.opts}
    positional: list[str] = []
    given: set[str] = set()
    awaited, literal = None, False
    for word in before[1:]:
        if awaited:
            awaited = None
        elif literal or not word.startswith("-"):
            positional.append(word)
            # What follows a program's name is the program's.
            literal |= not command.context_settings.get("allow_interspersed_args", True)
        else:
            given.add(word.partition("=")[0])
            literal = word == "--"
            awaited = options[word] if word in options and not options[word].is_flag else None
    here = not (given & {"--server", "--connect", "--container"} or os.getenv(SERVER_VARIABLE))
    if awaited:
        return _values(awaited.metavar or "", typed, here)
    if typed.startswith("-") and not literal:
        name, equals, rest = typed.partition("=")
        if not equals:
            return "words", _options(command, root)
        kind, found = _values(getattr(options.get(name), "metavar", None) or "", rest, here)
        return kind, {f"{name}={word}": meaning for word, meaning in found.items()}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    places = re.findall(r"[A-Z][A-Z=|]*", " ".join(p.metavar or "" for p in arguments))
    if not places or (len(positional) >= len(places) and arguments[-1].nargs != -1):
        return "words", _options(command, root)
    place = places[min(len(positional), len(places) - 1)]
    if place == "KEY=VALUE":
        return "words", _keys(positional[0], typed)
    return _values(place, typed, here)


def _options(command: Any, root: Any) -> Found:
    shown = (p for p in command.get_params(root) if p.param_type_name == "option" and not p.hidden)
    return {name: _gist(p.help) for p in shown for name in p.opts if name.startswith("--")}


def _values(metavar: str, typed: str, here: bool) -> tuple[str, Found]:
    match metavar:
        case "PID":
            return "words", _processes() if here else {}
        case "ADDRESS|NAME":
            return "words", _servers() | _SCHEMES
        case "SHELL":
            return "words", dict.fromkeys(("bash", "fish", "zsh"), "")
        case "METHOD":
            from ncai_protocol.schema import contract

            methods = contract().methods.items()
            return "words", {name: _gist(m.description) for name, m in methods if "$" not in name}
    return _PATHS.get(metavar, "words"), {}


def _keys(name: str, typed: str) -> Found:
    from ncai.cli.keys import choices
    from ncai_protocol.schema import contract

    method = contract().methods.get(name)
    known = method.params["properties"] if method else {}
    key, equals, _ = typed.partition("=")
    if not equals:
        return {f"{key}=": _gist(schema.get("description")) for key, schema in known.items()}
    return {f"{key}={choice}": "" for choice in choices(known.get(key, {}))}


def _servers() -> Found:
    from ncai._config import named_servers

    try:
        return {name: str(server.address) for name, server in named_servers().items()}
    except ValueError:
        return {}


def _processes() -> Found:
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            # A kernel thread has no arguments.
            if (argv := file.read_bytes()[:200]) and file.parent.name != str(os.getpid()):
                found[file.parent.name] = argv.replace(b"\0", b" ").decode(errors="replace").strip()
    return found


def _gist(text: str | None) -> str:
    return re.split(r"\.(?:\s|$)", " ".join((text or "").split()), maxsplit=1)[0]
