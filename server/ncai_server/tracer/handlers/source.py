from functools import partial

from ncai_protocol.errors import Code, RpcError
from ncai_server.target import source_files
from ncai_server.target.modules import Modules
from ncai_server.target.source_files import Named
from ncai_server.text import decode
from ncai_server.tracer import managed_sources
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads

_MANAGED = (".py", ".cs", ".fs", ".vb", ">")


@reads("source.read")
def read(request: Query) -> Result:
    named = _find(request, request.subject.program.loader.complete())
    text = source_files.read(named, partial(request.subject.open_source, client=request.member.id))
    result = {
        "file": decode(named.file.path),
        "module": named.module.id,
        "origin": text.origin,
        "data": text.data,
    }
    return result if text.matches is None else result | {"matches": text.matches}


def _find(request: Query, modules: Modules) -> Named:
    """Either search may be slow, so the name chooses which comes first."""
    params = request.params
    only = modules.find(params["module"]) if "module" in params else None
    file = params["file"]
    wanted = file, params.get("paths", ()), only
    is_likely_managed = file.endswith(_MANAGED)
    if is_likely_managed and (found := managed_sources.find(request, *wanted)):
        return source_files.only_one(found, file)
    try:
        return source_files.find(modules, *wanted)
    except RpcError as error:
        # A script's name need have no suffix.
        is_open = error.code != Code.ILLEGAL_ARGUMENT and not is_likely_managed
        if is_open and (found := managed_sources.find(request, *wanted)):
            return source_files.only_one(found, file)
        raise
