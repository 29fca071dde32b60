"""From an address to its code, from there to its method, and on to its module."""

import struct

from ncai_server.runtimes.coreclr.dac.answers import Code, ManagedModule, Method
from ncai_server.runtimes.coreclr.dac.asking import Asking, check, damaged, wide
from ncai_server.runtimes.coreclr.dac.connection import Interface, failed

# ISOSDacInterface
GET_MODULE, _MODULE_DATA, METHOD_DATA, _FROM_TOKEN, _CODE_HEADER, _FILE_NAME = (
    12,
    13,
    20,
    24,
    26,
    45,
)
_REQUEST, _FOR_IMAGE = 36, 0xF0000001  # IXCLRDataModule
_RUNTIME_NAME = 15  # IXCLRDataProcess
_WORD = struct.Struct("<Q")
_MODULE = struct.Struct("<8xQ8xQQ120x")
_IMAGE = struct.Struct("<I4xI12xQQQQ")
_HEADER = struct.Struct("<QI4xQQI4xQII")
_METHOD = struct.Struct("<II8xQQQQQI36xQ16xQ16xI4x")
_JIT, _PRECOMPILED = 1, 2
_METHOD_DEF = 0x06
_LONGEST_STUB_NAME = 1024
_LARGEST_CODE, _LARGEST_IMAGE = 1 << 28, 1 << 32


def code_at(asking: Asking, address: int) -> Code | None:
    gc_info, kind, method, start, size, cold, cold_size, hot_size = _header(asking, address)
    if not start:
        return None
    size = hot_size if cold_size else size
    if kind not in (_JIT, _PRECOMPILED) or not method or max(size, cold_size) > _LARGEST_CODE:
        raise damaged(f"the code at {address:#x} has no proper header")
    # It gives the nearest method before, even for padding, and for precompiled code not yet called.
    if not (0 <= address - start < size or 0 <= address - cold < cold_size):
        return None
    return Code(start, size, method, kind == _PRECOMPILED, gc_info, cold, cold_size)


def method_at(asking: Asking, method: int, code: int = 0) -> Method:
    """With `code`, the answer's `code` and `rejit` are those of that version."""
    key, what = (METHOD_DATA, method, code), f"the method at {method:#x}"
    if (answer := asking.answers.get(key)) is None:
        out = bytearray(_METHOD.size)
        check(asking.call(Interface.SOS, *key, out, 0, 0, 0), what)
        answer = asking.answers[key] = _METHOD.unpack(out)
    has_code, dynamic, entry, slot, echo, owner, module, token, active, asked, count = answer
    if echo != method or token >> 24 != _METHOD_DEF or not owner or not module:
        raise damaged(f"{what} is not one")
    rejit = asked if code else active
    return Method(
        method, token, module, owner, bool(dynamic), entry if has_code else None, slot, rejit, count
    )


def stub_target(asking: Asking, address: int) -> int | None:
    _, _, method, start, *_ = _header(asking, address)
    return None if start else method or None


def stub_name(asking: Asking, address: int) -> str | None:
    _, _, _, start, *_ = _header(asking, address)
    if start and not code_at(asking, address):
        return None
    out, displacement = bytearray(2 * _LONGEST_STUB_NAME), bytearray(8)
    buffer = (_LONGEST_STUB_NAME, bytearray(4), out)
    if failed(
        asking.about_code(Interface.PROCESS, _RUNTIME_NAME, address, 0, *buffer, displacement)
    ):
        return None
    return wide(out) or None


def from_token(asking: Asking, module: int, token: int) -> int | None:
    """The runtime's record of a method, a type or a field, if it has been loaded."""
    what = f"token {token:#010x} of the module at {module:#x}"
    return asking.record(what, _WORD, Interface.SOS, _FROM_TOKEN, module, token)[0] or None


def module_at(asking: Asking, module: int) -> ManagedModule:
    what = f"the module at {module:#x}"
    file, *metadata = asking.record(what, _MODULE, Interface.SOS, _MODULE_DATA, module)
    with asking.object(Interface.SOS, GET_MODULE, module) as owner:
        if not owner:
            raise damaged(f"{what} cannot be read")
        dynamic, flat, base, size, *pdb = asking.record(
            what, _IMAGE, owner, _REQUEST, _FOR_IMAGE, 0, 0, _IMAGE.size
        )
    if max(size, metadata[1], pdb[1]) >= _LARGEST_IMAGE or max(base, metadata[0], pdb[0]) >> 62:
        raise damaged(f"{what} is not one")
    path = "" if dynamic else asking.text(_FILE_NAME, file) or ""
    return ManagedModule(module, path, base, size, bool(flat), bool(dynamic), *metadata, *pdb)


def _header(asking: Asking, address: int) -> tuple[int, ...]:
    """All zeros if there is none."""
    key = _CODE_HEADER, address
    if (answer := asking.answers.get(key)) is None:
        out = bytearray(_HEADER.size)
        result = asking.about_code(Interface.SOS, *key, out)
        answer = asking.answers[key] = _HEADER.unpack(bytes(len(out)) if failed(result) else out)
        if start := answer[3]:
            asking.answers[_CODE_HEADER, start] = answer
    return answer
