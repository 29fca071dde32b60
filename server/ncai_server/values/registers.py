"""Registers as values, for `$rax` in an expression."""

from dataclasses import replace
from functools import cache

from ncai_protocol.errors import RpcError
from ncai_server.arch.abi import Slice
from ncai_server.arch.registers import GENERAL, Register
from ncai_server.stacks import Frame
from ncai_server.values import types
from ncai_server.values.locations import FrameRegisters
from ncai_server.values.storage import InRegister
from ncai_server.values.target import Target
from ncai_server.values.types import Type
from ncai_server.values.value import Value

_LANES = {
    "f32": types.FLOAT,
    "f64": types.DOUBLE,
    **{f"u{bits}": types.BUILTINS[f"uint{bits}_t"] for bits in (8, 16, 32, 64)},
}
_X87_SIZE = 10


def register_value(target: Target, frame: Frame | None, name: str) -> Value | None:
    part = target.machine.abi.slices.get(name)
    try:
        register = target.machine.arch.register(part.register if part else name)
    except RpcError:
        return None
    if register.scalable and frame and (data := frame.register(register.dwarf or 0)):
        register = replace(register, size=len(data))
    type = _of_slice(part) if part else _type_of(register, target.word_size)
    if frame is None:
        return Value.missing(target, type, "a register needs a thread")
    if register.role == "pc" and frame.native.callee:
        return Value.of_int(target, type, frame.pc)
    if register.dwarf is None:
        return Value.missing(target, type, f"{name} can only be read with register.read")
    storage = InRegister(FrameRegisters(frame), register.dwarf)
    return Value(target, type, None, storage, 8 * part.offset if part else 0)


def _of_slice(part: Slice) -> Type:
    if part.is_float:
        return types.BUILTINS["float" if part.size == 4 else "double"]
    return types.BUILTINS["__int128" if part.size == 16 else f"int{8 * part.size}_t"]


@cache
def _type_of(register: Register, word_size: int) -> Type:
    size = register.size
    if register.role:
        return types.pointer_to(types.VOID, word_size)
    if size <= word_size:
        return types.integer(size, signed=register.group == GENERAL and size == word_size)
    if size == _X87_SIZE:
        return types.LONG_DOUBLE
    members = [
        types.Member(name, types.array_of(lane, size // (lane.size or 1)), 0)
        for name, lane in _LANES.items()
    ]
    return types.Record(f"vector{8 * size}", lambda: types.Layout(size, members), is_union=True)
