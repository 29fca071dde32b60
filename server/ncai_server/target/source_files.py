"""The text of the source files that debug information names."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.symbols import source_downloads
from ncai_server.symbols.debuginfod import DownloadError
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.lines import SourceFile
from ncai_server.target import naming
from ncai_server.target.background import Job, patron
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.text import decode

LARGEST = 16 << 20
_MOST_LISTED = 10

_downloads: dict[tuple[bytes, bytes], Job[bytes | None]] = {}
"""By build id and path, those whose outcome no request has taken yet."""


class Named(NamedTuple):
    module: Module
    file: SourceFile
    is_managed: bool = False
    """Then the module is only the runtime that runs it."""


class Text(NamedTuple):
    data: bytes
    origin: str
    matches: bool | None


def find(modules: Modules, file: str, paths: Sequence[str], only: Module | None) -> Named:
    """By the end of its path or, given `paths`, by the first of those that is named."""
    if not libdw.available():
        raise RpcError(Code.NOT_AVAILABLE, f"cannot find source files: {libdw.MISSING}")

    def search() -> dict[str, Named]:
        near, far = ([only], []) if only else modules.by_nearness()
        near = [module for module in near if any(map(module.may_have_source, paths or [file]))]
        return _named(near, file, paths) or _named(far, file, paths)

    found = naming.settled(modules, search)
    if not found:
        home = only or modules.at(modules.entry_point)
        why = f"; {home.debug_problem}" if home and home.debug_problem else ""
        whose = f"{only.name} does not name" if only else "no loaded module names"
        raise RpcError(Code.NOT_FOUND, f"{whose} a source file {file!r}{why}")
    return only_one(found, file)


def only_one(found: dict[str, Named], file: str) -> Named:
    if len(found) > 1:
        shown = ", ".join(sorted(found)[:_MOST_LISTED])
        more = f" and {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
        raise RpcError(
            Code.ILLEGAL_ARGUMENT, f"{file!r} could be {shown}{more}; give more of its path"
        )
    return next(iter(found.values()))


def read(named: Named, open_in_target: Callable[[bytes], int]) -> Text:
    """A copy in the target that has been edited since is the last resort."""
    path = named.file.path
    if path.startswith(b"<") and path.endswith(b">"):
        raise RpcError(Code.NOT_AVAILABLE, f"the code of {decode(path)} did not come from a file")
    if not path.startswith(b"/"):
        raise RpcError(
            Code.NOT_AVAILABLE,
            f"the debug information has only a relative path for {decode(path)}, which leads"
            " nowhere in the target or debuginfod; map the build folder `.` to your own copy",
        )
    local, problem = None, ""
    try:
        local = _checked(_read_whole(open_in_target(path), path), "target", named.file)
    except ProcessLookupError:
        raise
    except OSError as error:
        problem = error.strerror or str(error)
    if local and local.matches is not False:
        return local
    try:
        return _checked(_download(named), "debuginfod", named.file)
    except DownloadError as error:
        if local:
            return local
        raise RpcError(
            Code.NOT_AVAILABLE,
            f"cannot read {decode(path)} in the target ({problem}), and {error};"
            " map its folder to your own copy",
        ) from None


def _named(modules: Iterable[Module], file: str, paths: Sequence[str]) -> dict[str, Named]:
    """A file whose whole path was given hides those that only end so."""
    wholes = [posixpath.normpath(each) for each in paths or [file]]
    found: dict[str, Named] = {}
    for module in modules:
        if (debug := module.debug) is None:
            continue
        for whole in wholes:
            for each in debug.positions.files_ending(naming.ending_of(whole)):
                found.setdefault(decode(each.path), Named(module, each))
            if whole in found:
                return {whole: found[whole]}
    return {} if paths else found


def _read_whole(descriptor: int, path: bytes) -> bytes:
    with os.fdopen(descriptor, "rb") as stream:
        data = stream.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise RpcError(
            Code.LIMIT_EXCEEDED, f"{decode(path)} is larger than {LARGEST >> 20} MiB", limit=LARGEST
        )
    return data


def _checked(data: bytes, origin: str, file: SourceFile) -> Text:
    if file.md5 is None:
        return Text(data, origin, None)
    import hashlib  # It loads OpenSSL, which would cost every tracer 3 MB.

    return Text(data, origin, hashlib.md5(data, usedforsecurity=False).digest() == file.md5)


def _download(named: Named) -> bytes:
    module, path, servers = named.module, named.file.path, patron().sources.servers
    if named.is_managed:
        raise DownloadError("debuginfod has only the sources of native code")
    if not servers:
        raise DownloadError("the server was started without --debuginfod")
    if (build_id := module.build_id) is None:
        raise DownloadError(f"{module.name} has no build id to ask debuginfod by")
    if (key := (build_id, path)) not in _downloads:
        if (data := source_downloads.cached(build_id, path)) is not None:
            return data
        _downloads[key] = Job(
            module.debug_files,
            f"Downloading {decode(posixpath.basename(path))}",
            lambda job: source_downloads.download(servers, build_id, path, LARGEST),
            is_download=True,
        )
    patron().wait(_downloads[key])
    if not _downloads[key].done.is_set():
        raise RpcError(
            Code.TIMEOUT, f"the download of {decode(path)} has not finished; it goes on: ask again"
        )
    try:
        data = _downloads.pop(key).result()
    except DownloadError as error:
        raise DownloadError(f"its download failed ({error})") from None
    if data is None:
        raise DownloadError("no debuginfod server has it")
    return data
