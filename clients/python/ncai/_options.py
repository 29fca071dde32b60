"""The keywords that the several forms of `launch` and `attach` share."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

StrPath = str | os.PathLike[str]
Argv = Sequence[StrPath]
Suspend = Literal["all", "thread", "none"]
Place = int | str | tuple[StrPath, int]
"""An address, a function's name, `"file.c:12"`, or a file and a line."""
PathMappings = Mapping[str, StrPath]
"""For each folder of the build, the same folder on this machine."""
Assignable = int | float | bytes | str


class ConnectOptions(TypedDict, total=False):
    """The parameters of `server.hello`."""

    heartbeat: float
    grace: float
    resume: str
    overflow: Literal["slow", "drop"]


class LaunchOptions(TypedDict, total=False):
    """The parameters of `session.launch`."""

    container: str | None
    env: Mapping[str, str | None] | None
    inherit_env: bool
    cwd: StrPath | None
    tty: bool
    aslr: bool
    stop_at: Literal["entry", "exec"]
    keep_alive: bool
    follow_forks: bool


class AttachOptions(TypedDict, total=False):
    """The parameters of `session.attach`."""

    container: str | None
    session: int
    suspend: bool
    after: int
    max_pause: float
    follow_forks: bool
    probes: bool
