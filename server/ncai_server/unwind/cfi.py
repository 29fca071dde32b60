"""Call frame information: libdw runs its programs, and each resulting row becomes a `Rule`.

libdwfl's own unwinder is not used. It loses rbx, and needs a target of its own kind.
"""

import ctypes
from ctypes import POINTER, c_bool, c_int, c_size_t, c_uint64, c_void_p

from ncai_server.arch.frames import FrameAbi
from ncai_server.linux.libc import libc
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.call_frames import CallFrames
from ncai_server.symbols.dwarf.libdw import RawOp
from ncai_server.symbols.dwarf.operations import Op, Ops, operations
from ncai_server.target.module import Module
from ncai_server.unwind.rules import Rule

_OPS = (POINTER(POINTER(RawOp)), POINTER(c_size_t))
_dw = libdw.Functions(
    dwarf_cfi_addrframe=(c_int, c_void_p, c_uint64, POINTER(c_void_p)),
    dwarf_frame_info=(c_int, c_void_p, c_void_p, c_void_p, POINTER(c_bool)),
    dwarf_frame_cfa=(c_int, c_void_p, *_OPS),
    dwarf_frame_register=(c_int, c_void_p, c_int, POINTER(RawOp), *_OPS),
)
_Scratch = RawOp * 3


def rule_at(module: Module, address: int, abi: FrameAbi) -> Rule | None:
    address -= module.bias
    # .debug_frame may be in a separate file, which is slow to find.
    return _look_up(module.eh_frame, address, abi) or _look_up(module.debug_frame, address, abi)


def _look_up(table: CallFrames | None, address: int, abi: FrameAbi) -> Rule | None:
    row = c_void_p()
    if table is None or _dw.dwarf_cfi_addrframe(table.handle, address, row):
        return None
    try:
        return _decode(row, abi)
    finally:
        libc.free(row)


def _decode(row: c_void_p, abi: FrameAbi) -> Rule | None:
    signal, raw, count = c_bool(), POINTER(RawOp)(), c_size_t()
    return_column = _dw.dwarf_frame_info(row, None, None, signal)
    if return_column < 0 or _dw.dwarf_frame_cfa(row, raw, count) or not count.value:
        return None
    cfa = operations(raw, count.value)
    saved: dict[int, int] = {}
    computed: dict[int, Ops] = {}
    scratch = _Scratch()
    for dwarf in abi.general:
        column = return_column if dwarf == abi.pc else dwarf
        if _dw.dwarf_frame_register(row, column, scratch, raw, count):
            return None
        # Which registers keep their values is left to the ABI, as libdw's list of them is wrong.
        match operations(raw, count.value):
            case () if dwarf == abi.pc and not raw and column != abi.pc:
                computed[dwarf] = (Op(dw.OP_REGX, column),)
            case ():
                pass
            case (Op(dw.OP_CALL_FRAME_CFA), Op(dw.OP_STACK_VALUE)) if dwarf == abi.sp:
                pass
            case (Op(dw.OP_CALL_FRAME_CFA),):
                saved[dwarf] = 0
            case (Op(dw.OP_CALL_FRAME_CFA), Op(dw.OP_PLUS_UCONST, offset)):
                saved[dwarf] = ctypes.c_int64(offset).value
            case ops:
                computed[dwarf] = ops
    simple = len(cfa) == 1 and cfa[0].code == dw.OP_BREGX
    return Rule(
        base=cfa[0].a if simple else abi.sp,
        offset=cfa[0].b if simple else 0,
        saved=saved,
        computed=computed,
        expression=() if simple else cfa,
        signal=signal.value,
        outermost=abi.pc not in saved and abi.pc not in computed,
    )
