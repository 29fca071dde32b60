from typing import Any

from ncai_protocol.errors import RpcError
from ncai_server.tracer import references
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads
from ncai_server.tracer.subject import Standstill
from ncai_server.values.children import children_of, identifier
from ncai_server.values.target import reason

_USUAL_PAGE = 1000
_LARGEST_PAGE = 10_000
_MOST_TEXT = 4 << 20


@reads("stack.variables")
def variables(request: Query) -> Result:
    thread, index = request.suspended_thread(), request.params.get("frame", 0)
    result: dict[str, Any] = {"variables": variables_of(request, thread, index)}
    if problem := request.scope(thread, index).problem:
        result["message"] = problem
    return result


def variables_of(request: Query, thread: Standstill, frame: int) -> list[dict[str, Any]]:
    described, scope = [], request.scope(thread, frame)
    with scope.target.one_look():
        for local in scope.variables():
            expression = None if local.shadowed else identifier(local.name)
            variable = references.describe(
                request.session, thread, local.value, local.name, expression, local.scope
            )
            described.append(variable | {"shadowed": True} if local.shadowed else variable)
    return described


@reads("variable.children")
def children(request: Query) -> Result:
    with request.subject.program.target.one_look():
        return _page(request)


def _page(request: Query) -> Result:
    params, session = request.params, request.session
    reference = session.references.find(params["reference"], request.subject.program)
    start, raw = params.get("start", 0), params.get("raw", False)
    found = reference.children if start and not raw else None
    found = found or children_of(reference.node, raw)
    if not raw:
        reference.children = found
    end = min(found.total, start + params.get("count", _USUAL_PAGE))
    page: list[dict[str, Any]] = []
    result: dict[str, Any] = {"variables": page, "childCount": min(found.total, 1 << 53)}
    text = 0
    for index in range(start, min(end, start + _LARGEST_PAGE)):
        try:
            node = found.at(index)
        except RpcError as error:
            return result | {"message": reason(error)}
        page.append(references.describe_node(session, reference.thread, node))
        text += len(page[-1]["text"]) + len(page[-1]["type"])
        if text > _MOST_TEXT:
            break
    return result | {"next": start + len(page)} if start + len(page) < found.total else result
