"""Tells whose code the runtime has just prepared, mostly without the data-access library.

A large program prepares tens of thousands of methods as it starts, each with a stop of ours.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ncai_server.runtimes.coreclr.methods import Loaded

if TYPE_CHECKING:
    from ncai_server.runtimes.coreclr.runtime import CoreClr

# A MethodDesc: the end of its token, its distance from its chunk in words, and its kind.
_METHOD = struct.Struct("<HB3xH")
# The chunk: its MethodTable, and the start of its methods' tokens.
_CHUNK = struct.Struct("<Q10xH4x")
# A MethodTable: its flags and its Module. In .NET 8, a generic type may have another's there.
_TYPE = struct.Struct("<I20xQ16x")
_KIND, _DYNAMIC = 7, 7
_GENERIC = 0x30
_METHOD_DEF, _TOKEN_BITS, _TOKEN_MASK = 0x06000000, 12, 0xFFF
_MODULE_PREFIX = 256
_MOST_KEPT = 1 << 14


class Owners:
    def __init__(self, runtime: CoreClr) -> None:
        self._runtime = runtime
        self._modules: dict[tuple[int, bytes], Loaded] = {}
        """By a Module or a generic type, and its bytes: after an unload another may be there."""

    def of(self, desc: int) -> tuple[Loaded, int] | None:
        """The module and token of a MethodDesc, unless it is that of a dynamic method or stub."""
        read = self._read
        low, words, flags = _METHOD.unpack(read(desc, _METHOD.size))
        if flags & _KIND == _DYNAMIC:
            return None
        owner, high = _CHUNK.unpack(read(desc - 8 * words - _CHUNK.size, _CHUNK.size))
        token = _METHOD_DEF | (high & _TOKEN_MASK) << _TOKEN_BITS | low & _TOKEN_MASK
        traits, home = _TYPE.unpack(table := read(owner, _TYPE.size))
        is_adopted = traits & _GENERIC and str(self._runtime.release).startswith("8.")
        key = (owner, table) if is_adopted else self._key(home)
        if module := self._modules.get(key):
            return module, token
        look = self._runtime.inspect()
        facts = look.dac.method(desc)
        module = self._modules.get(self._key(facts.module)) or look.methods.module(facts.module)
        # The short way is taken only where the library has borne it out.
        if facts.token == token and (is_adopted or facts.module == home):
            if len(self._modules) >= _MOST_KEPT:
                self._modules.clear()
            self._modules[key] = module
        return module, facts.token

    def _key(self, module: int) -> tuple[int, bytes]:
        return module, self._read(module, _MODULE_PREFIX)

    def _read(self, address: int, size: int) -> bytes:
        data = self._runtime.view.read(address, size) if 0 < address < 1 << 63 else b""
        return data.ljust(size, b"\0")
