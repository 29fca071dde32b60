"""Which CPython a module holds, and where its state is."""

import re
import struct
from typing import NamedTuple

from ncai_server.runtimes.cpython.layout import (
    NEWEST,
    OLDEST,
    PUBLISHED_SIZE,
    Layout,
    UnsupportedError,
)
from ncai_server.runtimes.cpython.objects import Build
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.symbols import elf
from ncai_server.target.module import Module
from ncai_server.target.view import View, read_word

_CPUS = ("x86_64", "aarch64")
_COOKIE = b"xdebugpy"
_LEVELS = {0xA: "a", 0xB: "b", 0xC: "rc"}
# What `Py_GetVersion` writes into a buffer of its own: "3.10.4 (main, Apr  2 2022) [GCC 11.2.0]".
_BANNER = rb"3\.(\d{1,2})\.\d{1,3}(?:(?:a|b|rc)\d{1,2})?(?=\+? [(|][^\0]{1,200}\) \s?\[)"
_MOST_SEARCHED = 64 << 20


class Release(NamedTuple):
    name: str
    """As in `3.13.1`, with a `t` after it if it is free-threaded."""
    build: Build
    layout: Layout


def read_release(view: View, module: Module, runtime: int) -> Release:
    """`runtime` is the address of `_PyRuntime`."""
    arch = view.machine.arch
    if arch.name not in _CPUS:
        raise UnsupportedError(
            f"CPython can be read only on {' and '.join(_CPUS)}, and this one is for {arch.name}"
        )
    published, free = view.read(runtime, PUBLISHED_SIZE), False
    if is_published := published.startswith(_COOKIE) and len(published) == PUBLISHED_SIZE:
        number, free = struct.unpack_from("<Q?", published, len(_COOKIE))
        version, name = _decoded(number)
    elif symbol := module.symbols.exported(b"Py_Version"):
        version, name = _decoded(read_word(view, module.bias + symbol.address))
    else:
        version, name = _from_banner(view, module)
    name += "t" if free else ""
    if not OLDEST <= version <= NEWEST:
        known = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        raise UnsupportedError(f"this is CPython {name}, and only {known} can be read")
    if "a" in name or "b" in name:
        raise UnsupportedError(f"this is CPython {name}, and a pre-release cannot be read")
    if is_published != (version >= (3, 13)):
        raise UnreadableError(f"the state of CPython {name} does not begin as that version's does")
    build = Build(version, free)
    layout = Layout(build)
    return Release(name, build, layout.checked(published) if is_published else layout)


def _decoded(number: int) -> tuple[tuple[int, int], str]:
    """A `PY_VERSION_HEX`."""
    major, minor, micro, last = (number & 0xFFFF_FFFF).to_bytes(4, "big")
    level = _LEVELS.get(last >> 4)
    return (major, minor), f"{major}.{minor}.{micro}" + (f"{level}{last & 15}" if level else "")


def _from_banner(view: View, module: Module) -> tuple[tuple[int, int], str]:
    """For 3.10, and for a program that has CPython linked in and exports none of it."""
    found = {}
    for segment in module.segments:
        if segment.flags & elf.PF_W and (size := segment.size - segment.file_size) > 0:
            start = module.bias + segment.address + segment.file_size
            for banner in re.finditer(_BANNER, view.read(start, min(size, _MOST_SEARCHED))):
                found[banner[0].decode()] = 3, int(banner[1])
    if len(found) > 1:
        raise UnreadableError(f"this CPython could be any of {', '.join(sorted(found))}")
    if not found:
        raise UnreadableError("CPython has not started yet, so its version is unknown")
    [(name, version)] = found.items()
    return version, name
