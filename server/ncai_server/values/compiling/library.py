"""The C++ library's strings, vectors and smart pointers, where no loop is needed to read them.

Each check that `containers.libstdcxx` makes of such an object is a doubt here.
"""

from collections.abc import Callable
from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.values import containers, types
from ncai_server.values.compiling import nodes, places
from ncai_server.values.compiling.nodes import binary
from ncai_server.values.compiling.places import contents
from ncai_server.values.containers import libstdcxx
from ncai_server.values.containers.shapes import ABSURD_COUNT, Unfamiliar, reach, size_of
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value


class Run(NamedTuple):
    """Elements side by side in memory."""

    type: Type
    first: ir.Node
    length: ir.Node
    sound: ir.Node = ir.TRUE
    """Zero, or a doubt, if the object is corrupt."""
    is_text: bool = False


class Handle(NamedTuple):
    """A smart pointer, or an optional."""

    pointer: Value | None
    pointee: Value


def run_in(value: Value) -> Run | None:
    """None for any other type. Raises UnfitError for a container that is not one run."""
    shape = _shape(value)
    return shape if isinstance(shape, Run) else None


def handle_in(value: Value) -> Handle | None:
    shape = _shape(value) if _family(value.type) in _HANDLES else None
    return shape if isinstance(shape, Handle) else None


def _family(type: Type) -> str | None:
    return type.plain.name.partition("<")[0] if containers.reader_for(type) else None


def _shape(value: Value) -> Run | Handle | None:
    if (family := _family(value.type)) is None:
        return None
    try:
        if reader := _RUNS.get(family) or _HANDLES.get(family):
            return reader(value)
    except Unfamiliar:
        pass
    raise ir.UnfitError(f"a probe cannot look into {family}")


def _run(pointer: Value, count: ir.Node, sound: ir.Node = ir.TRUE, is_text: bool = False) -> Run:
    type, first = pointer.type.target, contents(pointer)
    last = nodes.add(nodes.add(first, binary("mul", count, size_of(type))), -1)
    mapped = nodes.after(ir.Load(first, 1), nodes.after(ir.Load(last, 1), ir.TRUE))
    plausible = nodes.choice(count, nodes.both(binary("ult", count, ABSURD_COUNT), mapped), ir.TRUE)
    return Run(type, first, count, nodes.both(sound, plausible), is_text)


def _string(value: Value) -> Run:
    length = contents(reach(value, "_M_string_length"))
    return _run(libstdcxx.characters(value), length, is_text=True)


def _string_view(value: Value) -> Run:
    return _run(reach(value, "_M_str"), contents(reach(value, "_M_len")), is_text=True)


def _vector(value: Value) -> Run:
    names = ("_M_start", "_M_finish", "_M_end_of_storage")
    start, finish, limit = (reach(value, "_M_impl", name) for name in names)
    if start.type.kind is not Kind.POINTER:
        raise Unfamiliar
    each, span = size_of(start.type.target) or 1, binary("sub", contents(finish), contents(start))
    sound = binary("ule", contents(finish), contents(limit))
    if each > 1:
        sound = nodes.both(sound, binary("eq", binary("urem", span, each), 0))
    return _run(start, binary("udiv", span, each), sound)


def _array(value: Value) -> Run:
    elements = reach(value, "_M_elems")
    memory = places.memory_of(elements)
    if memory is None or elements.type.kind is not Kind.ARRAY:
        raise Unfamiliar
    count = ir.Const(elements.type.count or 0)
    return Run(elements.type.target, memory.address, count, nodes.after(memory.address, ir.TRUE))


def _unique_pointer(value: Value) -> Handle:
    pointer = libstdcxx.unique_pointer(value).pointer
    return Handle(pointer, places.pointee(pointer))


def _shared_pointer(value: Value) -> Handle:
    pointer, counts = libstdcxx.shared(value), contents(reach(value, "_M_refcount", "_M_pi"))
    # Both counts, behind the vtable pointer. That of the owners is first.
    pair = ir.Load(nodes.add(counts, 8), 8)
    alive = nodes.choice(counts, binary("slt", 0, nodes.extend(pair, 32, signed=True)), ir.TRUE)
    address = contents(pointer)
    return Handle(
        Value(value.target, pointer.type, None, places.Held(nodes.after(alive, address))),
        places.at(value.target, pointer.type.target, nodes.provided(alive, address)),
    )


def _optional(value: Value) -> Handle:
    payload = reach(value, "_M_payload")
    held, engaged = reach(payload, "_M_payload", "_M_value"), reach(payload, "_M_engaged")
    if memory := places.memory_of(held):
        address = nodes.provided(contents(engaged), memory.address)
        return Handle(None, places.at(value.target, held.type, address, memory.checked))
    if held.type.kind not in types.SCALAR:
        raise Unfamiliar
    word = nodes.provided(contents(engaged), contents(held))
    return Handle(None, Value(value.target, held.type, None, places.Held(word)))


_RUNS: dict[str, Callable[[Value], Run]] = {
    "std::__cxx11::basic_string": _string,
    "std::basic_string_view": _string_view,
    "std::vector": _vector,
    "std::array": _array,
}
_HANDLES: dict[str, Callable[[Value], Handle]] = {
    "std::unique_ptr": _unique_pointer,
    "std::shared_ptr": _shared_pointer,
    "std::weak_ptr": _shared_pointer,
    "std::optional": _optional,
}
