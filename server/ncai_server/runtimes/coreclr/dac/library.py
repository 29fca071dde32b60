"""Finds the data-access library that belongs to a runtime. Nothing here runs it."""

import os
import posixpath
import re
from typing import BinaryIO, NamedTuple

from ncai_server.runtimes.interface import UnreadableError
from ncai_server.symbols import elf, files
from ncai_server.symbols.elf import BadElfError, Elf, Reader
from ncai_server.target.module import Module
from ncai_server.target.view import View
from ncai_server.text import decode

NAME = "libmscordaccore.so"

_SYSTEM_LIBRARIES = (
    b"libstdc++.so.6",
    b"libgcc_s.so.1",
    b"libm.so.6",
    b"libpthread.so.0",
    b"librt.so.1",
    b"libdl.so.2",
)
"""All that a library can make the sandbox load before it is confined."""
_STAMP = re.compile(rb"@\(#\)Version ([ -~]{1,120})")
_MOST_DATA = 4 << 20


class RefusedError(UnreadableError):
    """Trying again would not help."""


class Library(NamedTuple):
    file: BinaryIO
    needs: list[str]


def find(view: View, runtime: Module) -> Library:
    """The caller closes the file."""
    if view.machine.arch.name != "x86_64" or os.uname().machine != "x86_64":
        raise RefusedError(".NET can be read only on x86-64, by a server on x86-64")
    home = view.home(runtime.region)
    if home is None:
        raise UnreadableError(f"the folder of {runtime.path} is out of the server's reach")
    path = posixpath.join(posixpath.dirname(home.path), NAME.encode())
    try:
        file = os.fdopen(home.files.open(path), "rb", buffering=0)
    except OSError as error:
        remedy = "put the one of the same build there"
        if runtime.region.deleted:
            remedy = f"the runtime was removed after the program started: restart it, or {remedy}"
        raise UnreadableError(
            f".NET's data-access library {decode(path)} cannot be opened ({error.strerror});"
            f" {remedy}"
        ) from None
    try:
        return Library(file, _examine(file, view, runtime))
    except BadElfError as error:
        file.close()
        raise RefusedError(
            f".NET's data-access library {decode(path)} is not used: {error}"
        ) from None


def _examine(file: BinaryIO, view: View, runtime: Module) -> list[str]:
    image = Elf(files.reader(file))
    needed = image.needed()
    if any(name.startswith((b"libc.musl", b"ld-musl")) or name == b"libc.so" for name in needed):
        raise BadElfError(
            "it is built for musl, and only glibc's can be loaded;"
            " run the program on a .NET built for glibc"
        )
    # It has the runtime's layouts compiled in, and would misread another build's without noticing.
    its = _stamp(image.segments, image.at_address)
    wanted = _stamp(runtime.segments, lambda at, size: view.read(runtime.bias + at, size))
    if its != wanted or (not wanted and runtime.region.deleted):
        raise BadElfError(
            f"it is of {_build(its)}, but the runtime is of {_build(wanted)};"
            " restart the program, or put the runtime's own there and attach again"
        )
    return [name.decode() for name in _SYSTEM_LIBRARIES if name in needed]


def _stamp(segments: list[elf.Segment], read: Reader) -> str | None:
    writable = [each for each in segments if each.type == elf.PT_LOAD and each.flags & elf.PF_W]
    # It is in `.data`, which comes last.
    for segment in writable[:-3:-1]:
        if found := _STAMP.search(read(segment.address, min(segment.file_size, _MOST_DATA))):
            return found[1].decode()
    return None


def _build(stamp: str | None) -> str:
    return f"build {stamp.replace('@Commit:', 'at')}" if stamp else "an unnamed build"
