import struct
import time
from typing import Any

from ncai_protocol import limits
from ncai_protocol.errors import Code, RpcError
from ncai_server.linux.procfs import Region
from ncai_server.target.modules import Modules
from ncai_server.target.search import search_chunks
from ncai_server.text import decode
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, Request, handles, reads

# msgpack for {"data": bin32}, so that the bytes can be read straight into the reply.
_DATA_HEADER = struct.Struct(">7sI")
_DATA_PREFIX = b"\x81\xa4data\xc6"

_LONGEST_PATTERN = 64 << 10
_LONGEST_SEARCH = 10.0


@reads("memory.read")
def read(request: Query) -> Result:
    address, size = request.params["address"], request.params["size"]
    address = request.subject.program.view.machine.bare(address)
    _check_size(size)
    reply = bytearray(_DATA_HEADER.size + size)
    _DATA_HEADER.pack_into(reply, 0, _DATA_PREFIX, size)
    count = request.subject.read_into(address, memoryview(reply)[_DATA_HEADER.size :])
    if count < size:
        raise request.subject.unreadable(address + count, readable=count)
    return reply


@handles("memory.write")
def write(request: Request) -> Result:
    address, data = request.params["address"], request.params["data"]
    _check_size(len(data))
    request.require_current()
    request.control.program.sites.write(request.control.process.machine.bare(address), data)
    request.control.program.watchpoints.reread()
    request.control.threads.forget_stacks()
    request.session.events.tell_others(
        request.member.id, "write", dataAddress=address, size=len(data)
    )
    return {}


@reads("memory.map")
def map_memory(request: Query) -> Result:
    program = request.subject.program
    modules = program.loader.current()
    return {"regions": [_describe(region, modules) for region in program.view.regions()]}


@reads("memory.search")
def search(request: Query) -> Result:
    params, view = request.params, request.subject.program.view
    pattern, start = params["pattern"], params.get("address", 0)
    if not 0 < len(pattern) <= _LONGEST_PATTERN:
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"a pattern has from 1 to {_LONGEST_PATTERN} bytes")
    end, limit = start + params.get("size", 1 << 64), params.get("limit", 1000)
    deadline = time.monotonic() + _LONGEST_SEARCH
    found: list[int] = []
    for matches, reached in search_chunks(view, pattern, start, end, params.get("align", 1)):
        for address in matches:
            if len(found) == limit:
                return {"addresses": found, "truncated": True, "next": address}
            found.append(address)
        if time.monotonic() > deadline:
            return {"addresses": found, "truncated": True, "next": reached}
        request.subject.attend()
    return {"addresses": found, "truncated": False}


def _check_size(size: int) -> None:
    if size > limits.MEMORY_BYTES:
        raise RpcError(
            Code.LIMIT_EXCEEDED,
            f"{size} bytes are over the limit of {limits.MEMORY_BYTES} for one call; split it",
        )


def _describe(region: Region, modules: Modules) -> dict[str, Any]:
    description: dict[str, Any] = {
        "address": region.start,
        "size": region.end - region.start,
        "permissions": region.permissions,
        "offset": region.offset,
    }
    if region.path:
        description["path"] = decode(region.path)
    if module := modules.at(region.start):
        description["module"] = module.id
    return description
