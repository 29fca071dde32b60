"""Finds a container by its name or id, and a process by its pid there.

The kernel says which processes are in which container; an engine is asked only for names. All of
this blocks, so the service runs it on a thread.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import cgroups, engines, procfs

Visible = Callable[[int], bool]
"""Whether the server's rules let a client know of a process. None stands for no rules."""

_SHORT_ID = 12
_MOST_NAMED = 20
_KUBERNETES_PREFIX = re.compile(r"^(?:containerd|cri-o|docker)://")


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    main: int
    """Its first process. That need not be pid 1: a pod's containers may share their pids."""
    inner_ids: dict[int, int]
    """For each of its processes, the pid that the container sees."""


@dataclass(frozen=True, slots=True)
class _Member:
    started: int
    pids: tuple[int, ...]
    """In our PID namespace, then in each one below it."""


def running() -> dict[str, Container]:
    members: dict[str, list[_Member]] = {}
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        try:
            if (identity := cgroups.container_of(pid)) is not None:
                member = _Member(procfs.start_time(pid), pids_of(pid))
                members.setdefault(identity, []).append(member)
        except (ProcessLookupError, PermissionError):
            continue
    return {identity: _assemble(identity, found) for identity, found in members.items()}


def pids_of(pid: int) -> tuple[int, ...]:
    line = re.search(rb"^NSpid:(.*)$", procfs.read(pid, "status"), re.MULTILINE)
    return tuple(map(int, line[1].split())) if line else (pid,)


def _assemble(identity: str, members: list[_Member]) -> Container:
    # An `exec` passes through the container's group before it enters its PID namespace, and a
    # sandbox has a namespace further down: the first process tells which level is the container's.
    # Within one tick the container's own numbers tell the order, since ours may have wrapped.
    main = min(members, key=lambda member: (member.started, member.pids[1:], member.pids))
    level = len(main.pids) - 1
    inner = {member.pids[0]: member.pids[level] for member in members if len(member.pids) > level}
    return Container(identity, main.pids[0], inner)


def resolve(name: str, inner_id: int | None = None, visible: Visible | None = None) -> int:
    """Our pid for a process of a container, by default its main one."""
    container = find(name, visible)
    inner_ids = container.inner_ids
    wanted = inner_ids[container.main] if inner_id is None else inner_id
    shown = {inner: pid for pid, inner in inner_ids.items() if visible is None or visible(pid)}
    if wanted in shown:
        # A frozen thread neither stops for us nor can be let go, and a new one freezes as it joins.
        if cgroups.is_frozen(shown[wanted]):
            raise RpcError(Code.NOT_AVAILABLE, f"container {name!r} is paused; unpause it first")
        return shown[wanted]
    candidates = [
        {"pid": pid, "innerId": inner, "name": _name_of(pid)}
        for inner, pid in sorted(shown.items())
    ]
    listed = _enumerate(f"{entry['innerId']} ({entry['name']})" for entry in candidates)
    if visible is not None:
        which = "the main process" if inner_id is None else f"process {inner_id}"
        raise RpcError(
            Code.ACCESS_DENIED,
            f"no --allow-attach rule of this server covers {which} of container {name!r};"
            f" the rules cover {listed}",
            candidates=candidates,
        )
    hint = ""
    if wanted in inner_ids:
        hint = f". {wanted} is the server's pid for what the container calls {inner_ids[wanted]}"
    raise RpcError(
        Code.NO_SUCH_PROCESS,
        f"there is no process {wanted} in container {name!r}; it has {listed}{hint}",
        candidates=candidates,
    )


def find(name: str, visible: Visible | None = None) -> Container:
    """A whole id goes before a name, and a name before the start of an id, as with the engines."""
    wanted = _KUBERNETES_PREFIX.sub("", name).removeprefix("/")
    if len(wanted) >= _SHORT_ID:
        # Nobody names one container after the id of another, so no engine need be waited for.
        matches = [each for each in _shown(visible).values() if each.id.startswith(wanted)]
        if len(matches) == 1:
            return matches[0]
    answers = engines.ask()
    live, listed = _shown(visible), answers.containers
    if visible is not None:
        listed = {identity: listed[identity] for identity in listed.keys() & live.keys()}
    meant = [identity for identity, entry in listed.items() if wanted in entry.names] or [
        identity
        for identity in live.keys() | listed.keys()
        if wanted and identity.startswith(wanted)
    ]
    # Kubernetes keeps a restarted container's earlier selves, under the same name.
    alive = [identity for identity in meant if identity in live]
    if len(alive) == 1:
        return live[alive[0]]

    candidates = _candidates(alive or live, listed)
    choice = _enumerate(_labels(candidates))
    others = f"these are running: {choice}" if candidates else "none is running"
    if alive:
        code, message = (
            Code.ILLEGAL_ARGUMENT,
            f"container {name!r} is ambiguous: it could be {choice}",
        )
    elif visible is not None:
        # The answer is the same whether or not there is such a container.
        code = Code.ACCESS_DENIED
        message = f"no --allow-attach rule of this server covers a container {name!r}"
        message += f"; the rules reach into {choice}" if candidates else ""
    elif meant:
        entry = max((listed[identity] for identity in meant), key=lambda entry: entry.running)
        code, message = Code.NO_SUCH_PROCESS, f"container {name!r} {_absence(entry)}; {others}"
    else:
        code = Code.NOT_FOUND
        message = f"there is no container {name!r}; {others}{_missing_names(answers)}"
    raise RpcError(code, message, candidates=candidates)


def _shown(visible: Visible | None) -> dict[str, Container]:
    return {
        identity: container
        for identity, container in running().items()
        if visible is None or any(map(visible, container.inner_ids))
    }


def _absence(entry: engines.Listed) -> str:
    if not entry.running:
        return f"is not running ({entry.engine} says: {entry.status})"
    return (
        f"is running, says {entry.engine}, but none of the processes that the server can see is in"
        " its cgroup: run the server on the engine's machine, in the host's PID namespace"
        " (--pid=host), or if the container has no cgroup, attach by the host's pid"
    )


def _missing_names(answers: engines.Answers) -> str:
    if not answers.asked:
        commands = ", ".join(engines.ENGINES)
        return f". Only ids work here: names need one of {commands} in the server's PATH"
    return f". Names may be missing: {'; '.join(answers.failures)}" if answers.failures else ""


def _candidates(ids: Iterable[str], listed: dict[str, engines.Listed]) -> list[dict[str, Any]]:
    found = []
    for identity in ids:
        names = listed[identity].names if identity in listed else ()
        found.append({"container": identity} | ({"containerName": names[0]} if names else {}))
    return sorted(found, key=lambda each: ("containerName" not in each, *reversed(each.values())))


def _labels(candidates: list[dict[str, Any]]) -> Iterator[str]:
    """Ids are shortened only as far as they still differ."""
    length = _SHORT_ID
    while len({candidate["container"][:length] for candidate in candidates}) < len(candidates):
        length += 1
    for candidate in candidates:
        short = candidate["container"][:length]
        yield f"{candidate['containerName']} ({short})" if "containerName" in candidate else short


def _enumerate(labels: Iterable[str]) -> str:
    every = list(labels)
    more = f" and {len(every) - _MOST_NAMED} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more


def _name_of(pid: int) -> str:
    try:
        return procfs.name(pid)
    except OSError:
        return "exited"
