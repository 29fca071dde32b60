"""The file that a core goes to. It appears under its name only once it is whole."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from ncai_protocol.errors import Code, RpcError


@contextlib.contextmanager
def new_file(path: str, overwrite: bool) -> Iterator[int]:
    """Gives a descriptor. Only the server's user can read the file, which holds secrets."""
    if "\0" in path or not os.path.basename(path):
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"{path!r} cannot name a file")
    _check_vacant(path, overwrite)
    try:
        descriptor, partial = tempfile.mkstemp(prefix=".ncai-core-", dir=os.path.dirname(path))
        try:
            yield descriptor
            _check_vacant(path, overwrite)
            os.rename(partial, path)
        except BaseException:
            os.unlink(partial)
            raise
        finally:
            os.close(descriptor)
    except ProcessLookupError:
        raise
    except OSError as error:
        codes = {PermissionError: Code.ACCESS_DENIED, FileNotFoundError: Code.NOT_FOUND}
        message = f"the server cannot write {path!r}: {error.strerror}"
        raise RpcError(codes.get(type(error), Code.NOT_AVAILABLE), message) from None


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


def _check_vacant(path: str, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if os.path.islink(path) or not os.path.isfile(path):
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"{path!r} exists, and is not a regular file")
    if not overwrite:
        raise RpcError(Code.DUPLICATE, f"{path!r} exists; choose another name, or give `overwrite`")
