import errno
import os
from functools import partial

from ncai_server.linux import permissions
from ncai_server.target import source_files
from ncai_server.text import decode
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles


@handles("source.read")
def read(request: Request) -> Result:
    params, modules = request.params, request.control.program.loader.current()
    only = modules.find(params["module"]) if "module" in params else None
    named = source_files.find(modules, params["file"], params.get("paths", ()), only)
    text = source_files.read(named, partial(_open, request))
    result = {
        "file": decode(named.file.path),
        "module": named.module.id,
        "origin": text.origin,
        "data": text.data,
    }
    return result if text.matches is None else result | {"matches": text.matches}


def _open(request: Request, path: bytes) -> int:
    """A program's author chooses what it names, and must not borrow the server's rights by that."""
    descriptor = request.control.program.view.open_file(path)
    try:
        tid = request.control.process.live_tid
        if not request.member.control and not permissions.could_read(tid, descriptor):
            raise OSError(errno.EACCES, "an observer gets only what the target's user may read")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
