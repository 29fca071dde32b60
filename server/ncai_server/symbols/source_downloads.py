"""Downloads source files from debuginfod, by build id and path, into its clients' cache."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncai_server.symbols.debuginfod import DownloadError, cached_path

_SILENCE = 90.0
_NOT_FOUND = 404


def cached(build_id: bytes, path: bytes) -> bytes | None:
    try:
        return _place(build_id, path).read_bytes()
    except OSError:
        return None


def download(servers: Iterable[str], build_id: bytes, path: bytes, largest: int) -> bytes | None:
    """None if no server has the file. It blocks, so call it on a thread."""
    # These cost memory and time that a tracer without a server should not pay.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.parse import quote
    from urllib.request import Request, urlopen

    failures = []
    for server in servers:
        url = f"{server.rstrip('/')}/buildid/{build_id.hex()}/source{quote(path)}"
        try:
            with urlopen(Request(url, headers={"User-Agent": "ncai"}), timeout=_SILENCE) as reply:
                data = _whole(reply, largest)
        except HTTPError as error:
            error.close()
            if error.code != _NOT_FOUND:
                failures.append(f"{url}: {error}")
        except (OSError, HTTPException, ValueError) as error:
            failures.append(f"{url}: {getattr(error, 'reason', error)}")
        else:
            # A sidecar's file system may be read-only.
            with suppress(OSError):
                _store(_place(build_id, path), data)
            return data
    if failures:
        raise DownloadError("; ".join(failures))
    return None


def _whole(reply: Any, largest: int) -> bytes:
    data: bytes = reply.read(largest + 1)
    if len(data) > largest:
        raise ValueError(f"it is larger than {largest >> 20} MiB")
    if reply.length:
        raise ValueError("the download was cut short")
    return data


def _place(build_id: bytes, path: bytes) -> Path:
    """elfutils' own names for these change between its versions."""
    import hashlib  # It loads OpenSSL, which would cost every tracer 3 MB.

    return cached_path(build_id).with_name(f"source-{hashlib.sha256(path).hexdigest()}")


def _store(place: Path, data: bytes) -> None:
    import tempfile

    place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=place.parent, delete=False) as partial:
        partial.write(data)
    os.replace(partial.name, place)
