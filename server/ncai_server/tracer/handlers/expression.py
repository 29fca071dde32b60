from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import operations
from ncai_server.control.thread import Thread
from ncai_server.tracer import references
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, Request, handles, reads
from ncai_server.values.expressions import BadExpression, assignment, completion, parse
from ncai_server.values.storage import InMemory, InRegister, Pieces, Storage
from ncai_server.values.value import Value


@reads("expression.evaluate")
def evaluate(request: Query) -> Result:
    expression, thread = parse(request.params["expression"]), _thread(request)
    scope = request.scope(thread, request.params.get("frame", 0))
    value = expression.evaluate(scope)
    return references.describe(request.session, thread, value, expression.text, expression.text)


@reads("expression.complete")
def complete(request: Query) -> Result:
    params = request.params
    scope = request.scope(_thread(request), params.get("frame", 0))
    start, found, truncated = completion.complete(
        params["text"], scope, params.get("only") == "functions", params.get("limit", 200)
    )
    completions = [
        {"name": name, "kind": kind} | ({"type": type} if type else {})
        for name, kind, type in found
    ]
    return {"start": start, "completions": completions, "truncated": truncated}


@handles("variable.set")
def assign(request: Request) -> Result:
    params, thread = request.params, _thread(request)
    scope = request.scope(thread, params.get("frame", 0))
    with _blaming("expression"):
        name = params["expression"]
        place = assignment.destination_of(parse(name), scope)
    with _blaming("value"):
        data = assignment.bytes_for(place, parse(params["value"]), scope)
    if thread and place.address is None:
        operations.stop_for(request.control, thread)
    place.write(data)
    request.control.threads.forget_stacks()
    for change in _changes(place, thread):
        request.session.events.tell_others(request.member.id, "write", **change)
    return references.describe(request.session, thread, place, name, name)


def _thread(request: Query) -> Any:
    if "thread" in request.params:
        return request.suspended_thread()
    if request.params.get("frame"):
        raise RpcError(Code.INVALID_PARAMS, "`frame` needs a `thread`", path=["frame"])
    request.require_current()
    return None


@contextmanager
def _blaming(parameter: str) -> Iterator[None]:
    try:
        yield
    except BadExpression as error:
        error.data["parameter"] = parameter
        raise


def _changes(place: Value, thread: Thread | None) -> Iterator[dict[str, Any]]:
    """What was written, as memory.write and register.write would tell it."""

    def within(storage: Storage, offset: int, bits: int) -> Iterator[dict[str, Any]]:
        match storage:
            case InMemory(_, address):
                yield {"dataAddress": address + offset // 8, "size": (offset % 8 + bits + 7) // 8}
            case InRegister(_, number) if thread:
                name = place.target.machine.arch.by_dwarf[number].name
                yield {"thread": thread.id, "names": [name]}
            case Pieces(parts):
                for part in parts:
                    yield from within(part.storage, part.offset, part.size)

    if place.storage is None:
        yield {"dataAddress": place.address, "size": place.type.size}
    else:
        yield from within(place.storage, place.offset, place.bit_size or 8 * (place.type.size or 0))
