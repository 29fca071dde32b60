"""From an address to its code, and from there to its method."""

import struct

from ncai_server.runtimes.coreclr.dac.answers import Code, Method
from ncai_server.runtimes.coreclr.dac.asking import Asking, check, damaged
from ncai_server.runtimes.coreclr.dac.connection import Interface, failed

_METHOD_DATA, _CODE_HEADER = 20, 26  # ISOSDacInterface
_HEADER = struct.Struct("<QI4xQQI4xQII")
_METHOD = struct.Struct("<II8xQQQQQI36xQ16xQ16xI4x")
_JIT, _PRECOMPILED = 1, 2
_METHOD_DEF = 0x06
_LARGEST_CODE = 1 << 28


def code_at(asking: Asking, address: int) -> Code | None:
    out = bytearray(_HEADER.size)
    if failed(asking.call(Interface.SOS, _CODE_HEADER, address, out)):
        return None
    gc_info, kind, method, start, size, cold, cold_size, hot_size = _HEADER.unpack(out)
    if not start:
        return None
    size = hot_size if cold_size else size
    if kind not in (_JIT, _PRECOMPILED) or not method or max(size, cold_size) > _LARGEST_CODE:
        raise damaged(f"the code at {address:#x} has no proper header")
    # The runtime gives the nearest method before, even for the padding and the headers after it.
    if not (0 <= address - start < size or 0 <= address - cold < cold_size):
        return None
    return Code(start, size, method, kind == _PRECOMPILED, gc_info, cold, cold_size)


def method_at(asking: Asking, method: int, code: int = 0) -> Method:
    """With `code`, the answer's `code` and `rejit` are those of that version."""
    out, what = bytearray(_METHOD.size), f"the method at {method:#x}"
    check(asking.call(Interface.SOS, _METHOD_DATA, method, code, out, 0, 0, 0), what)
    has_code, dynamic, entry, slot, echo, owner, module, token, active, asked, count = (
        _METHOD.unpack(out)
    )
    if echo != method or token >> 24 != _METHOD_DEF or not owner or not module:
        raise damaged(f"{what} is not one")
    rejit = asked if code else active
    return Method(
        method, token, module, owner, bool(dynamic), entry if has_code else None, slot, rejit, count
    )
