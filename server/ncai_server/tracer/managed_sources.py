"""The source files that a managed runtime names, which no module's debug information does."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ncai_protocol.errors import RpcError
from ncai_server.runtimes import Inspection
from ncai_server.symbols.dwarf.lines import SourceFile
from ncai_server.target.module import Module
from ncai_server.target.source_files import Named
from ncai_server.text import encode
from ncai_server.tracer.request import Query

_DEEPEST = 4096


def find(request: Query, file: str, paths: Sequence[str], only: Module | None) -> dict[str, Named]:
    """By whole path. A file whose whole path was given hides those that only end so."""
    looks = request.subject.program.runtimes.inspect()
    looks = [look for look in looks if only in (None, look.runtime.module)]
    found: dict[str, Named] = {}
    for path, module in _named(request, looks) if looks else ():
        if path in (paths or [file]):
            return {path: Named(module, SourceFile(encode(path), None), is_managed=True)}
        if not paths and path.endswith(f"/{file}"):
            found[path] = Named(module, SourceFile(encode(path), None), is_managed=True)
    return found


def _named(request: Query, looks: list[Inspection]) -> Iterator[tuple[str, Module]]:
    """Stacks come first, as a client nearly always wants the file of a frame."""
    seen = set()
    for thread in [each for each in request.subject.threads if each.suspended]:
        with suppress(ProcessLookupError, RpcError):
            for frame in request.subject.stack_of(thread).frames(0, _DEEPEST):
                call = frame.position.call
                # Java's paths start at a package, so only the client can find them.
                if call and call.file and call.language != "java" and call.file not in seen:
                    seen.add(call.file)
                    owners = (look for look in looks if look.method_name(call.method))
                    yield from ((call.file, look.runtime.module) for look in owners)
    for look in looks:
        with suppress(RpcError):
            yield from ((path, look.runtime.module) for path in look.source_files())
