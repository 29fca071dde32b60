"""Asking managed runtimes about threads and modules, which they cannot answer at every moment."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes import Inspection
from ncai_server.runtimes.interface import BusyError, UnreadableError
from ncai_server.tracer.request import Query
from ncai_server.tracer.subject import Standstill

# In seconds. A list has the kernel's names to fall back on, and a question has nothing.
_PATIENCE_OF_A_LIST, _PATIENCE_OF_A_QUESTION = 0.1, 1.0
_INTERVAL = 0.001

_T = TypeVar("_T")
_Thread = TypeVar("_Thread", bound=Standstill)
_Role = tuple[str, str | UnreadableError]


def notice_runtimes(request: Query) -> None:
    """One runtime may load another at any time."""
    request.subject.program.loader.current()


def answers(looks: Iterable[Inspection], question: Callable[[Inspection], _T | None]) -> list[_T]:
    """Those that say something. One runtime's error counts only if no other has an answer."""
    found, errors, was_understood = [], [], False
    for look in looks:
        try:
            if answer := question(look):
                found.append(answer)
            was_understood = True
        except RpcError as error:
            errors.append(error)
    # What is no name in one language may be one in another.
    errors = [
        each for each in errors if not (was_understood and each.code == Code.ILLEGAL_ARGUMENT)
    ]
    if errors and not found:
        raise min(errors, key=lambda error: not isinstance(error, BusyError))
    return found


def ask(request: Query, question: Callable[[Inspection], _T | None]) -> list[_T]:
    """The answers of the request's `runtime`, or of all.

    A collection in a running target is waited out.
    """
    notice_runtimes(request)
    names = [runtime.name for runtime in request.subject.program.runtimes]
    if not names:
        raise RpcError(
            Code.NOT_AVAILABLE, "the process has no managed runtime that the server knows"
        )
    if (wanted := request.params.get("runtime")) not in (None, *names):
        raise RpcError(
            Code.NOT_AVAILABLE, f"the process has no runtime {wanted!r}, only {', '.join(names)}"
        )
    for looks in _chances(request, _PATIENCE_OF_A_QUESTION):
        try:
            return answers(
                (each for each in looks if wanted in (None, each.runtime.name)), question
            )
        except BusyError as error:
            why = error.message
    request.subject.attend()
    raise BusyError(f"{why}; let it run, and ask again")


def identities(request: Query, threads: Iterable[_Thread]) -> dict[_Thread, dict[str, Any]]:
    """The `name`, `kind` and any `nameProblem` of each, by the runtimes that have been seen."""
    found: dict[_Thread, dict[str, Any]] = {}
    for thread in threads:
        with suppress(ProcessLookupError):
            found[thread] = {"name": request.subject.name_of(thread), "kind": "other"}
    if not found or not any(request.subject.program.runtimes):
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


def with_gil(
    request: Query, threads: dict[_Thread, dict[str, Any]]
) -> dict[_Thread, dict[str, Any]]:
    """Adds `holdsGil` to the fields of those that do so now, and them to the others' `waitsFor`."""
    holders: dict[int, range] = {}
    for look in request.subject.program.runtimes.inspect():
        # The stacks say why.
        with suppress(UnreadableError):
            holders |= look.gil_holders()
    if not holders:
        return threads
    by_id = {thread.id: fields for thread, fields in threads.items()}
    for holder in request.subject.threads:
        with suppress(ProcessLookupError):
            if (wait := holders.pop(request.subject.inner_id(holder), None)) is not None:
                by_id.get(holder.id, {})["holdsGil"] = True
                for fields in by_id.values():
                    if (lock := fields.get("waitsFor")) and lock["address"] in wait:
                        lock |= {"kind": "mutex", "name": "GIL", "owner": holder.id}
        if not holders:
            break
    return threads


def inner_ids(request: Query, threads: Iterable[_Thread]) -> dict[_Thread, int]:
    """A runtime knows threads by their ids in its own PID namespace."""
    ids = {}
    for thread in threads:
        with suppress(ProcessLookupError):
            ids[thread] = request.subject.inner_id(thread)
    return ids


def _roles(looks: list[Inspection], names: dict[int, str]) -> dict[int, _Role]:
    """A thread may belong to several runtimes. Among equal claims, the host's stands."""
    roles: dict[int, _Role] = {}
    for look in looks:
        claims: Mapping[int, _Role]
        try:
            claims = look.thread_roles(names)
        except UnreadableError as error:
            claims = dict.fromkeys(names, ("other", error))
        for id, claim in claims.items():
            if id not in roles or _weight(claim, names[id]) > _weight(roles[id], names[id]):
                roles[id] = claim
    return roles


def _weight(role: _Role, kernel_name: str) -> tuple[bool, ...]:
    kind, name = role
    has_own_name = isinstance(name, str) and name != kernel_name
    may_have_one = isinstance(name, BusyError)
    return kind == "managed", kind != "other", has_own_name, may_have_one, name == kernel_name


def _settle(fields: dict[str, Any], role: _Role | None) -> bool:
    """False if it is worth trying again."""
    fields.pop("nameProblem", None)
    fields["kind"], name = role or ("other", fields["name"])
    if isinstance(name, str):
        fields["name"] = name
    else:
        fields["nameProblem"] = name.message
    return not isinstance(name, BusyError)


def _chances(request: Query, patience: float) -> Iterator[list[Inspection]]:
    """Fresh looks, one at once and more for as long as the target may get on by itself."""
    deadline, subject = time.monotonic() + patience, request.subject
    while True:
        yield subject.program.runtimes.inspect()
        if time.monotonic() > deadline or subject.stands_still:
            return
        time.sleep(_INTERVAL)
        try:
            subject.attend()
        except RpcError:
            return
