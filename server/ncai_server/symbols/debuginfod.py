"""Downloads debug files by build id, into the cache that gdb and elfutils use too."""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from ncai_server.symbols import files
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.finding import check_build_id

_CHUNK = 1 << 18
_LARGEST = 16 << 30
_SILENCE = 90.0
_NOT_FOUND = 404
_at_once = threading.Semaphore(4)


class DownloadError(Exception):
    pass


def cached_path(build_id: bytes) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.environ.get("DEBUGINFOD_CACHE_PATH") or Path(home, "debuginfod_client")
    return Path(cache, build_id.hex(), "debuginfo")


def is_cached(build_id: bytes) -> bool:
    """elfutils leaves an empty file to remember that a server had nothing."""
    try:
        return cached_path(build_id).stat().st_size > 0
    except OSError:
        return False


def download(servers: Iterable[str], build_id: bytes, progress: Callable[[str], None]) -> bool:
    """False if no server has the file. It blocks, so call it on a thread."""
    # These cost memory and time that a tracer without a server should not pay.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    failures = []
    for server in servers:
        url = f"{server.rstrip('/')}/buildid/{build_id.hex()}/debuginfo"
        try:
            request = Request(url, headers={"User-Agent": "ncai"})
            with _at_once, urlopen(request, timeout=_SILENCE) as response:
                _store(response, build_id, progress)
            return True
        except HTTPError as error:
            error.close()
            if error.code != _NOT_FOUND:
                failures.append(f"{url}: {error}")
        except (OSError, HTTPException, BadElfError, ValueError) as error:
            failures.append(f"{url}: {getattr(error, 'reason', error)}")
    if failures:
        raise DownloadError("; ".join(failures))
    return False


def _store(response: Any, build_id: bytes, progress: Callable[[str], None]) -> None:
    """Only a whole file with the right build id enters the cache."""
    import shutil
    import tempfile

    path = cached_path(build_id)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The tracer may exit at any time, so the file has no name until it is whole.
    with tempfile.TemporaryFile(dir=path.parent) as partial:
        _copy(response, partial, progress)
        check_build_id(Elf(files.reader(cast(BinaryIO, partial))), build_id)
        partial.seek(0)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as whole:
            shutil.copyfileobj(partial, whole)
        os.replace(whole.name, path)


def _copy(response: Any, into: IO[bytes], progress: Callable[[str], None]) -> None:
    expected = response.length
    total = f" of {expected / 1e6:.1f}" if expected else ""
    while chunk := response.read1(_CHUNK):
        into.write(chunk)
        if into.tell() > _LARGEST:
            raise BadElfError(f"it is larger than {_LARGEST >> 30} GiB")
        progress(f"{into.tell() / 1e6:.1f}{total} MB")
    if expected and into.tell() != expected:
        raise BadElfError("the download was cut short")
    into.flush()
