"""The system's libdw, loaded on first use. A module declares the functions that it calls."""

import ctypes
from ctypes import c_int, c_long, c_uint, c_uint8, c_uint64, c_void_p
from functools import cache
from typing import Any

_LIBRARY = "libdw.so.1"
_EV_CURRENT = 1

MISSING = (
    f"the server cannot load {_LIBRARY}: install libdw1 (Debian, Ubuntu), "
    "elfutils-libs (Fedora, RHEL) or libdw (Alpine)"
)


class RawDie(ctypes.Structure):
    __slots__ = ()
    _fields_ = (("addr", c_void_p), ("cu", c_void_p), ("abbrev", c_void_p), ("padding", c_long))


class RawAttribute(ctypes.Structure):
    __slots__ = ()
    _fields_ = (("code", c_uint), ("form", c_uint), ("valp", c_void_p), ("cu", c_void_p))


class RawBlock(ctypes.Structure):
    _fields_ = (("length", c_uint64), ("data", c_void_p))


class RawOp(ctypes.Structure):
    _fields_ = (
        ("atom", c_uint8),
        ("number", c_uint64),
        ("number2", c_uint64),
        ("offset", c_uint64),
    )


@cache
def _library() -> ctypes.PyDLL | None:
    # Its calls are short, so they keep the GIL: giving it up would cost more than they do.
    try:
        library = ctypes.PyDLL(_LIBRARY)
    except OSError:
        return None
    library.elf_version(_EV_CURRENT)
    return library


def available() -> bool:
    return _library() is not None


class Functions:
    """Functions of libdw and libelf, each given as its result type and then its parameters'.

    They are bound on first use, so declaring them needs no library.
    """

    def __init__(self, **signatures: tuple[Any, ...]) -> None:
        self._signatures = signatures

    def __getattr__(self, name: str) -> Any:
        if name not in self._signatures:
            raise AttributeError(name)
        library = _library()
        if library is None:
            raise OSError(MISSING)
        function = library[name]
        function.restype, *function.argtypes = self._signatures[name]
        setattr(self, name, function)
        return function


_dw = Functions(dwarf_errmsg=(ctypes.c_char_p, c_int))


def last_error() -> str:
    return str(_dw.dwarf_errmsg(-1).decode())
