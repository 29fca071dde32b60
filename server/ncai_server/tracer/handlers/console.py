from ncai_protocol.errors import Code, RpcError
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles
from ncai_server.tracer.streams import Streams


@handles("console.write")
def write(request: Request) -> Result:
    data = request.params.get("data", b"")
    _streams(request).write(data, request.params.get("close", False))
    if data:
        request.session.events.emit("consoleInput", data=data, by=request.member.id)
    return {}


@handles("console.resize")
def resize(request: Request) -> Result:
    console = _streams(request).console
    if not console.terminal:
        raise RpcError(Code.NOT_AVAILABLE, "the program has pipes; launch it with `tty` instead")
    console.resize(request.params["rows"], request.params["columns"])
    return {}


def _streams(request: Request) -> Streams:
    if request.session.streams is None:
        raise RpcError(
            Code.NOT_AVAILABLE, "only the session that launched a program has its console"
        )
    return request.session.streams
