"""The settings of `launch` and `attach`. Where lldb-dap has one, it has lldb-dap's name."""

import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from ncai._destination import SERVER_VARIABLE, Destination, destination
from ncai._source_roots import Roots
from ncai.dap.editor import Json
from ncai.dap.request import Arguments, Refusal
from ncai_protocol.tokens import read_token

_SHARED = (
    *("stopOnEntry", "sourceMap", "sourceRoots", "server", "tokenFile", "container"),
    "followForks",
)
NAMES = {
    "launch": ("program", "args", "cwd", "env", "tty", *_SHARED),
    "attach": ("pid", "session", "maxPause", "probes", "coreFile", "program", "sysroot", *_SHARED),
}
LIFELINE = "__ncaiLifeline"
"""What an adapter tells those of its child sessions; see `shared_server`."""


@dataclass(frozen=True, slots=True)
class Defaults:
    """From the command line."""

    server: str | None = None
    token_file: str | None = None


@dataclass(frozen=True, slots=True)
class Settings:
    request: str
    params: Json
    """Those of its `method`, but for `followForks`."""
    server: str | None
    token_file: str | None
    source_map: dict[str, str] | None
    source_roots: Roots
    stop_on_entry: bool
    follow_forks: bool
    no_debug: bool
    raw: Json

    @property
    def method(self) -> str:
        return "session.openCore" if "path" in self.params else f"session.{self.request}"

    @property
    def is_local(self) -> bool:
        """The target is known to see the editor's files."""
        return self.server is None and self.params.get("container") is None

    def destination(self) -> Destination:
        try:
            token = read_token(os.path.expanduser(self.token_file)) if self.token_file else None
            return destination(self.server, token, self.source_map)
        except ValueError as error:
            raise Refusal(str(error)) from None

    def misspellings(self) -> Iterator[str]:
        """Editors add keys of their own, so one that is unknown cannot be refused."""
        known = NAMES[self.request]
        for name in self.raw.keys() - known:
            near = difflib.get_close_matches(name, known, 1, 0.75)
            if near and not name.startswith("_"):
                yield f"The setting `{name}` is ignored; did you mean `{near[0]}`?"


def parse(request: str, given: Arguments, defaults: Defaults) -> Settings:
    # An editor's template leaves an empty string where the user gave nothing.
    server, token_file = given.get("server", str) or None, given.get("tokenFile", str) or None
    if server is None:
        server = defaults.server or os.environ.get(SERVER_VARIABLE) or None
    if server == defaults.server or defaults.server is None:
        token_file = token_file or defaults.token_file
    container = given.get("container", str) or None
    if request == "launch":
        params = _launch(given, is_local=server is None and container is None)
    elif given.get("coreFile", str):
        params = _core(given, container)
    else:
        params = _attach(given, container, server)
    no_debug = request == "launch" and given.flag("noDebug")
    return Settings(
        request,
        params | {"container": container},
        server,
        token_file,
        _source_map(given.raw.get("sourceMap")),
        _source_roots(given),
        stop_on_entry=given.flag("stopOnEntry") and not no_debug,
        follow_forks=given.flag("followForks") and not no_debug,
        no_debug=no_debug,
        raw=given.raw,
    )


def _launch(given: Arguments, is_local: bool) -> Json:
    program, cwd = given.get("program", str), given.get("cwd", str) or None
    if not program:
        raise Refusal("`program` is missing: give the path of the program to launch")
    if is_local and "/" not in program and os.path.isfile(os.path.join(cwd or "", program)):
        program = f"./{program}"
    args = given.raw.get("args") or []
    if not isinstance(args, list) or not all(isinstance(each, str) for each in args):
        raise Refusal('`args` must be a list of strings, such as ["-n", "3"]')
    env = _environment(given.raw.get("env"))
    return {"argv": [program, *args], "cwd": cwd, "env": env, "tty": given.flag("tty")}


def _attach(given: Arguments, container: str | None, server: str | None) -> Json:
    pid, session = _number(given, "pid"), _number(given, "session")
    if session is None and pid is None and container is None:
        raise Refusal("give `pid`, `container` or both, or else `session`; `ncai ps` lists them")
    if session is not None and (pid is not None or container is not None):
        raise Refusal("`session` goes without `pid` and `container`")
    if session is not None and server is None:
        raise Refusal("`session` needs `server`: a private server has no session to join")
    # False would take probes from the other clients of a session, and an older server refuses it.
    probes = given.flag("probes") or None
    return {"pid": pid, "session": session, "maxPause": given.raw.get("maxPause"), "probes": probes}


def _core(given: Arguments, container: str | None) -> Json:
    if container or _number(given, "pid") or _number(given, "session"):
        raise Refusal("`coreFile` goes without `pid`, `container` and `session`")
    names = {"path": "coreFile", "executable": "program", "sysroot": "sysroot"}
    return {name: given.get(setting, str) or None for name, setting in names.items()}


def _number(given: Arguments, name: str) -> int | None:
    """A process picker gives a string."""
    value = given.raw.get(name)
    if value is None or value == "":
        return None
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if type(value) is not int or not 0 < value < 1 << 31:
        raise Refusal(f"`{name}` must be a positive number, not {value!r}")
    return value


def _environment(env: object) -> Json | None:
    if env is None:
        return None
    if isinstance(env, list) and all(isinstance(each, str) for each in env):
        return {name: value for name, _, value in (each.partition("=") for each in env)}
    if isinstance(env, dict) and all(isinstance(each, str | None) for each in env.values()):
        return env
    raise Refusal('`env` must hold strings: {"NAME": "value"}, or ["NAME=value"]')


def _source_map(given: object) -> dict[str, str] | None:
    if not given:
        return None
    pairs = [list(pair) for pair in given.items()] if isinstance(given, dict) else given
    if not isinstance(pairs, list) or not all(map(_is_pair, pairs)):
        raise Refusal('`sourceMap` must be {"/build": "/yours"}, or [["/build", "/yours"]]')
    return dict(pairs)


def _source_roots(given: Arguments) -> Roots:
    listed = given.raw.get("sourceRoots") or []
    if not isinstance(listed, list) or not all(isinstance(each, str) and each for each in listed):
        raise Refusal('`sourceRoots` must be a list of paths, such as ["/app/src/main/java"]')
    # Editors start an adapter in the workspace's folder.
    roots = Roots(project=os.path.abspath(os.curdir))
    try:
        for each in listed:
            roots.add(each)
    except ValueError as error:
        raise Refusal(f"`sourceRoots`: {error}") from None
    return roots


def _is_pair(pair: object) -> bool:
    return (
        isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(each, str) and each for each in pair)
    )
