"""Asking managed runtimes about threads and modules, which they cannot answer at every moment."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs
from ncai_server.runtimes import Inspection
from ncai_server.runtimes.interface import BusyError, UnreadableError
from ncai_server.tracer.request import Request

# In seconds. A list has the kernel's names to fall back on, and a question has nothing.
_PATIENCE_OF_A_LIST, _PATIENCE_OF_A_QUESTION = 0.1, 1.0
_INTERVAL = 0.001

_T = TypeVar("_T")
_Role = tuple[str, str | UnreadableError]


def notice_runtimes(request: Request) -> None:
    """The memory map is read only while none is known."""
    program = request.control.program
    if not any(program.runtimes):
        program.loader.current()


def ask(request: Request, question: Callable[[Inspection], _T | None]) -> _T | None:
    """The first answer that a runtime has. A collection in a running target is waited out."""
    notice_runtimes(request)
    if not any(request.control.program.runtimes):
        raise RpcError(
            Code.NOT_AVAILABLE, "the process has no managed runtime that the server knows"
        )
    for looks in _chances(request, _PATIENCE_OF_A_QUESTION):
        try:
            return next((found for found in map(question, looks) if found is not None), None)
        except BusyError as error:
            why = error.message
    request.session.require_live()
    raise BusyError(f"{why}; let it run, and ask again")


def identities(request: Request, threads: Iterable[Thread]) -> dict[Thread, dict[str, Any]]:
    """The `name`, `kind` and any `nameProblem` of each, by the runtimes that have been seen."""
    found: dict[Thread, dict[str, Any]] = {}
    for thread in threads:
        with suppress(ProcessLookupError):
            found[thread] = {"name": procfs.name(thread.id), "kind": "other"}
    if not found or not any(request.control.program.runtimes):
        return found
    unsettled = inner_ids(request, found)
    for looks in _chances(request, _PATIENCE_OF_A_LIST):
        names = {inner_id: found[thread]["name"] for thread, inner_id in unsettled.items()}
        roles = _roles(looks, names)
        unsettled = {
            thread: inner_id
            for thread, inner_id in unsettled.items()
            if not _settle(found[thread], roles.get(inner_id))
        }
        if not unsettled:
            break
    return found


def inner_ids(request: Request, threads: Iterable[Thread]) -> dict[Thread, int]:
    """A runtime knows threads by their ids in its own PID namespace."""
    if request.session.inner_id == request.control.process.pid:
        return {thread: thread.id for thread in threads}
    ids = {}
    for thread in threads:
        with suppress(ProcessLookupError):
            ids[thread] = procfs.status(thread.id).inner_id
    return ids


def _roles(looks: list[Inspection], names: dict[int, str]) -> dict[int, _Role]:
    roles: dict[int, _Role] = {}
    for look in looks:
        try:
            roles |= look.thread_roles(names)
        except UnreadableError as error:
            roles = dict.fromkeys(names, ("other", error)) | roles
    return roles


def _settle(fields: dict[str, Any], role: _Role | None) -> bool:
    """False if it is worth trying again."""
    fields.pop("nameProblem", None)
    fields["kind"], name = role or ("other", fields["name"])
    if isinstance(name, str):
        fields["name"] = name
    else:
        fields["nameProblem"] = name.message
    return not isinstance(name, BusyError)


def _chances(request: Request, patience: float) -> Iterator[list[Inspection]]:
    """Fresh looks, one at once and more for as long as the target may get on by itself."""
    deadline, control = time.monotonic() + patience, request.control
    while True:
        yield control.program.runtimes.inspect()
        if time.monotonic() > deadline or all(each.stopped for each in control.threads.live):
            return
        time.sleep(_INTERVAL)
        request.host.attend()
        if request.session.ending:
            return
