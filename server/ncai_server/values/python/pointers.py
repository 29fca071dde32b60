"""Which C types are those of Python objects, and pointers to objects that no C variable holds."""

from functools import cache
from typing import NamedTuple

from ncai_server.runtimes.cpython.objects import Build
from ncai_server.runtimes.cpython.objects.classes import Class, Heap
from ncai_server.runtimes.cpython.objects.layout import layout_of
from ncai_server.values import types
from ncai_server.values.storage import Managed
from ncai_server.values.target import Target
from ncai_server.values.types import Kind, Member, Type
from ncai_server.values.value import Value

_DEEPEST_BASE = 16
_OPAQUE = frozenset({"_object", "_typeobject", "_longobject", "_frame", "PyCodeObject"})
"""The tags of those that an extension's headers may only declare."""
_HEADER_SIZES = (16, 32)
_STORAGE = frozenset({"ob_item", "ma_keys", "smalltable", "md_dict"})
"""A member of each of the interpreter's own containers."""


class Object(NamedTuple):
    """One that is alive."""

    target: Target
    heap: Heap
    address: int
    type: Class

    def to(self, address: int) -> Value:
        return reference(self.target, self.heap.build, address)


def is_object(type: Type) -> bool:
    for _ in range(_DEEPEST_BASE):
        if type.kind is not Kind.RECORD or type.is_union:
            break
        members = type.members
        if not members:
            return type.plain.name.removeprefix("struct ") in _OPAQUE
        if members[-1].name == "ob_type" and type.size in _HEADER_SIZES:
            return True
        if members[0].bit_offset or members[0].locate:
            break
        type = members[0].type
    return False


def has_own_members(type: Type) -> bool:
    """Whether the struct says more than the object's items would, as an extension's own does."""
    names = {member.name for member in type.members}
    return not ("ob_type" in names or names <= {"ob_base", "ob_size"} or names & _STORAGE)


@cache
def object_type(build: Build) -> Type:
    def members() -> types.Layout:
        if build.free_threaded:
            counts = [Member("ob_ref_local", types.UNSIGNED_INT, 8 * 12)]
            counts.append(Member("ob_ref_shared", types.LONG, 8 * 16))
        else:
            count = types.UNSIGNED_INT if build.version >= (3, 14) else types.LONG
            counts = [Member("ob_refcnt", count, 0)]
        at = layout_of(build)
        return types.Layout(at.head, [*counts, Member("ob_type", _pointer(build), 8 * at.ob_type)])

    return types.Alias("PyObject", types.Record("struct _object", members))


@cache
def _pointer(build: Build) -> Type:
    return types.pointer_to(object_type(build))


def reference(target: Target, build: Build, address: int) -> Value:
    return Value(target, _pointer(build), None, Managed(address.to_bytes(8, "little")))
