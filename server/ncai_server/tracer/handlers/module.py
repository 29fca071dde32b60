from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes import Inspection
from ncai_server.symbols import elf
from ncai_server.target.module import Module
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads


@reads("module.list")
def list_modules(request: Query) -> Result:
    program = request.subject.program
    modules, looks = program.loader.complete(), program.runtimes.inspect()
    return {"modules": [_describe(module, looks) for module in modules.everything()]}


@reads("module.info")
def info(request: Query) -> Result:
    program = request.subject.program
    module = program.loader.complete().find(request.params["module"])
    return _describe(module, program.runtimes.inspect())


@reads("module.loadDebugInfo")
def load_debug_info(request: Query) -> Result:
    module = request.subject.program.loader.complete().find(request.params["module"])
    if again := module.debug_files.gave_up:
        module.look_for_debug_files_again()
    if debug := module.debug:
        if again:
            request.subject.reconsider()
        return {"loaded": True, "path": debug.path}
    if module.debug_files.downloading:
        raise RpcError(Code.TIMEOUT, f"the download for {module.name} has not finished; it goes on")
    return {"loaded": False, "debugProblem": module.debug_problem}


def _describe(module: Module, looks: list[Inspection]) -> dict[str, Any]:
    looks = [] if module.generated else looks
    description = {
        "module": module.id,
        "name": module.name,
        "path": module.path,
        "kind": next(filter(None, (look.module_kind(module) for look in looks)), "other"),
        "segments": [
            {"kind": _kind(segment), "address": module.bias + segment.address, "size": segment.size}
            for segment in module.segments
        ],
    }
    return description | ({"buildId": module.build_id.hex()} if module.build_id else {})


def _kind(segment: elf.Segment) -> str:
    if segment.flags & elf.PF_X:
        return "code"
    return "data" if segment.flags & (elf.PF_R | elf.PF_W) else "unknown"
