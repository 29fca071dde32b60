"""Where a Java class keeps its fields."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm

_MOST_FIELDS = 1 << 17


class JavaField(NamedTuple):
    offset: int
    """In an instance; of a static one, in the class's mirror."""
    signature: str


def declared_fields(vm: Vm, klass: int) -> dict[str, JavaField]:
    """Those of the class itself, and from JDK 21 the ones that the VM has added to it."""
    pool = vm.get(klass, "InstanceKlass::_constants") + vm.tables.size("ConstantPool")
    rows = _streamed if vm.tables.has("InstanceKlass::_fieldinfo_stream") else _tabled
    fields = {}
    for name, signature, offset, injected in rows(vm, klass):
        symbols = vm.tables.offset("Symbol::_vm_symbols[0]") if injected else pool
        spelt = [vm.symbol(vm.word(symbols + WORD * index)) for index in (name, signature)]
        fields[spelt[0]] = JavaField(offset, spelt[1])
    return fields


def _streamed(vm: Vm, klass: int) -> Iterator[tuple[int, int, int, bool]]:
    def bit(name: str) -> int:
        return 1 << vm.tables.constant(f"FieldInfo::FieldFlags::_ff_{name}")

    array = vm.get(klass, "InstanceKlass::_fieldinfo_stream")
    start = array + vm.tables.offset("Array<u1>::_data")
    stream = vm.numbers(vm.read(start, vm.get(array, "Array<int>::_length")))
    count = stream.unsigned() + stream.unsigned()
    if count > _MOST_FIELDS:
        raise torn(f"a class has {count} fields")
    injected, with_a_number = (
        bit("injected"),
        bit("initialized") | bit("generic") | bit("contended"),
    )
    for _ in range(count):
        name, signature, offset, _, flags = (stream.unsigned() for _ in range(5))
        for _ in range((flags & with_a_number).bit_count()):
            stream.unsigned()
        yield name, signature, offset, bool(flags & injected)


def _tabled(vm: Vm, klass: int) -> Iterator[tuple[int, int, int, bool]]:
    constant = vm.tables.constant
    layout = struct.Struct(f"{constant('FieldInfo::field_slots')}H")
    columns = ("name_index", "signature_index", "low_packed", "high_packed")
    name, signature, low, high = (constant(f"FieldInfo::{each}_offset") for each in columns)
    start = vm.get(klass, "InstanceKlass::_fields") + vm.tables.offset("Array<u2>::_data")
    count = vm.get(klass, "InstanceKlass::_java_fields_count")
    for row in layout.iter_unpack(vm.read(start, count * layout.size)):
        offset = (row[high] << 16 | row[low]) >> constant("FIELDINFO_TAG_SIZE")
        yield row[name], row[signature], offset, False
