from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.interface import ThreadObject
from ncai_server.tracer import managed
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads


@reads("runtime.threadObject")
def thread_object(request: Query) -> Result:
    thread = request.thread()
    inner_id = managed.inner_ids(request, [thread]).get(thread, 0)
    found = next(iter(managed.ask(request, lambda look: look.thread_object(inner_id))), None)
    if found is None:
        request.thread()  # It may have ended meanwhile, which has an error of its own.
        raise RpcError(
            Code.UNATTACHED_THREAD,
            f"thread {thread.id} has no object in a managed runtime; see `kind` in thread.list",
        )
    return _describe(found) | ({"mounted": _describe(found.mounted)} if found.mounted else {})


@reads("runtime.threadHandle")
def thread_handle(request: Query) -> Result:
    id = request.params["id"]
    wanted = set(managed.ask(request, lambda look: look.thread_running(id)))
    if len(wanted) > 1:
        raise RpcError(
            Code.ILLEGAL_ARGUMENT,
            f"several runtimes have a thread {id}; give `runtime`, as runtime.list names it",
        )
    if not wanted:
        raise RpcError(
            Code.INVALID_THREAD,
            f"no running thread has the runtime's id {id}; a virtual one has to be mounted",
        )
    for thread, inner_id in managed.inner_ids(request, request.subject.threads).items():
        if inner_id in wanted:
            return {"thread": thread.id}
    raise RpcError(Code.THREAD_NOT_ALIVE, f"the runtime's thread {id} is starting or has ended")


@reads("module.classLoader")
def class_loader(request: Query) -> Result:
    module = request.subject.program.loader.current().find(request.params["module"])
    loader = next(iter(managed.ask(request, lambda look: look.loader_of(module))), None)
    if loader is None:
        raise RpcError(
            Code.NOT_FOUND,
            f"no class loader holds {module.name}: one does so once System.load or"
            " System.loadLibrary has returned",
        )
    fields = {name: value for name, value in loader._asdict().items() if value is not None}
    return {"loader": {"bootstrap": loader.object is None} | fields}


def _describe(thread: ThreadObject) -> dict[str, Any]:
    return {"object": thread.object, "id": thread.id, "name": thread.name}
