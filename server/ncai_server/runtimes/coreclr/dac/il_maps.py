"""The map from one compilation's addresses to IL offsets.

The library gives a whole map only for a method's first version, and for a generic method it
starts with whichever instantiation it comes to first. But all that it takes from the method is
the address of that version, so it is shown memory in which that address is the one wanted.
"""

import struct
from typing import NamedTuple

from ncai_server.runtimes.coreclr.dac.answers import EPILOGUE, Code, IlRange, Method
from ncai_server.runtimes.coreclr.dac.asking import Asking, damaged
from ncai_server.runtimes.coreclr.dac.connection import Interface, failed, number
from ncai_server.runtimes.coreclr.dac.methods import code_at, from_token, method_at

_INSTANCES_AT = 27  # IXCLRDataProcess
_ADDRESS_MAP, _ENTRY_ADDRESS = 14, 19  # IXCLRDataMethodInstance
_ENTRY = struct.Struct("<i4xQ16x")
_ROW = 0xFFFFFF


class _StandIn(NamedTuple):
    """Any method will do, to be asked about."""

    code: int
    slot: int


def entry_of(asking: Asking, instance: int) -> int:
    """The address of its first version, or 0."""
    out = bytearray(8)
    return 0 if failed(asking.call(instance, _ENTRY_ADDRESS, out)) else number(out)


class IlMaps:
    def __init__(self, asking: Asking) -> None:
        self._asking = asking
        self._stand_in: _StandIn | None = None

    def of(self, code: Code) -> list[IlRange]:
        asking = self._asking
        method = method_at(asking, code.method)
        # The stub of a P/Invoke is precompiled under that method's name, but not from its IL.
        if code.precompiled and method.code is None and not method.code_slot:
            return []
        # To find a generic method's instances the library goes through every type that is loaded.
        generic = not method.dynamic and not _is_definition(asking, method)
        if generic and self._stand_in and (found := self._through(self._stand_in, code)):
            return found
        entry, found = self._of_first_instance(code.start, code)
        if not generic and not method.dynamic and method.code_slot:
            self._stand_in = _StandIn(code.start, method.code_slot)
        if found is None:
            first = code_at(asking, entry) or code
            if slot := method_at(asking, first.method).code_slot:
                found = self._through(_StandIn(code.start, slot), code)
        if found is None:
            raise damaged(f"the IL map of the code at {code.start:#x} cannot be found")
        return found

    def _through(self, stand_in: _StandIn, code: Code) -> list[IlRange] | None:
        """None if the stand-in is no more, which shows in the address that the library finds."""
        with self._asking.pretending(stand_in.slot, code.start):
            return self._of_first_instance(stand_in.code, code)[1]

    def _of_first_instance(self, address: int, code: Code) -> tuple[int, list[IlRange] | None]:
        asking = self._asking
        with asking.objects(Interface.PROCESS, _INSTANCES_AT, address, 0) as instances:
            instance = next(instances, 0)
            entry = instance and entry_of(asking, instance)
            if entry != code.start:
                return entry, None
            return entry, _ranges(code, asking.rows("an IL map", _ENTRY, instance, _ADDRESS_MAP))


def _is_definition(asking: Asking, method: Method) -> bool:
    """Or it has none, as an IL stub has not."""
    return (
        not method.token & _ROW or from_token(asking, method.module, method.token) == method.address
    )


def _ranges(code: Code, rows: list[tuple[int, ...]]) -> list[IlRange]:
    end = code.start + code.size
    if any(il < EPILOGUE or not code.start <= at <= end + code.cold_size for il, at in rows):
        raise damaged(f"the IL map of the code at {code.start:#x} is not of that code")
    rows = sorted((row for row in rows if row[1] <= end), key=lambda row: row[1])
    ends = [*(at for _, at in rows[1:]), end]
    return [IlRange(at, until, il) for (il, at), until in zip(rows, ends, strict=False)]
