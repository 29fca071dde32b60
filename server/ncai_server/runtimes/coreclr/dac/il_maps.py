"""The map from one compilation's addresses to IL offsets.

The library gives a whole map only for a method's first version, and for a generic method it
starts with whichever instantiation it comes to first. But all that it takes from the method is
the address of that version, so it is shown memory in which that address is the one wanted.
"""

import struct

from ncai_server.runtimes.coreclr.dac.answers import EPILOGUE, Code, IlRange
from ncai_server.runtimes.coreclr.dac.asking import Asking, damaged
from ncai_server.runtimes.coreclr.dac.connection import Interface, failed, number
from ncai_server.runtimes.coreclr.dac.methods import code_at, method_at

_INSTANCES_AT = 27  # IXCLRDataProcess
_ADDRESS_MAP, _ENTRY_ADDRESS = 14, 19  # IXCLRDataMethodInstance
_ENTRY = struct.Struct("<i4xQ16x")
_E_FAIL = 0x80004005


def entry_of(asking: Asking, instance: int) -> int:
    """The address of its first version, or 0."""
    out = bytearray(8)
    return 0 if failed(asking.call(instance, _ENTRY_ADDRESS, out)) else number(out)


def of(asking: Asking, code: Code) -> list[IlRange]:
    entry, found = _of_first_instance(asking, code)
    if found is None:
        stand_in = code_at(asking, entry) or code
        if slot := method_at(asking, stand_in.method).code_slot:
            with asking.pretending(slot, code.start):
                _, found = _of_first_instance(asking, code)
    if found is None:
        raise damaged(f"the IL map of the code at {code.start:#x} cannot be found")
    return found


def _of_first_instance(asking: Asking, code: Code) -> tuple[int, list[IlRange] | None]:
    with asking.objects(Interface.PROCESS, _INSTANCES_AT, code.start, 0) as instances:
        instance = next(instances, 0)
        entry = instance and entry_of(asking, instance)
        if entry != code.start:
            return entry, None
        if asking.call(instance, _ADDRESS_MAP, 0, bytearray(4), 0) == _E_FAIL:
            return entry, []
        return entry, _ranges(code, asking.rows("an IL map", _ENTRY, instance, _ADDRESS_MAP))


def _ranges(code: Code, rows: list[tuple[int, ...]]) -> list[IlRange]:
    end = code.start + code.size
    if any(il < EPILOGUE or not code.start <= at <= end + code.cold_size for il, at in rows):
        raise damaged(f"the IL map of the code at {code.start:#x} is not of that code")
    rows = sorted((row for row in rows if row[1] <= end), key=lambda row: row[1])
    ends = [*(at for _, at in rows[1:]), end]
    return [IlRange(at, until, il) for (il, at), until in zip(rows, ends, strict=False)]
