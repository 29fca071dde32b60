from functools import partial

from ncai_server.target import source_files
from ncai_server.text import decode
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads


@reads("source.read")
def read(request: Query) -> Result:
    params, modules = request.params, request.subject.program.loader.complete()
    only = modules.find(params["module"]) if "module" in params else None
    named = source_files.find(modules, params["file"], params.get("paths", ()), only)
    text = source_files.read(named, partial(request.subject.open_source, client=request.member.id))
    result = {
        "file": decode(named.file.path),
        "module": named.module.id,
        "origin": text.origin,
        "data": text.data,
    }
    return result if text.matches is None else result | {"matches": text.matches}
