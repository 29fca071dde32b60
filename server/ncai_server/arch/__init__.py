"""What differs between CPUs. This module has the register tables; `machine` has the rest."""

import platform

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.registers import Arch
from ncai_server.arch.x86_64.registers import X86_64

_KNOWN = (X86_64,)


def find(name: str) -> Arch:
    for arch in _KNOWN:
        if name.lower() in (arch.name, *arch.spellings):
            return arch
    known = ", ".join(arch.name for arch in _KNOWN)
    raise RpcError(Code.ILLEGAL_ARGUMENT, f"unknown architecture {name!r}; the known ones: {known}")


def host() -> Arch:
    return find(platform.machine())
