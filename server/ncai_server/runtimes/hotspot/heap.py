"""Java objects, read while the VM runs or stands still."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from ncai_server.runtimes.hotspot.collectors import collector_of
from ncai_server.runtimes.hotspot.fields import JavaField, declared_fields
from ncai_server.runtimes.hotspot.live import Live
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.methods import java_name
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import BusyError, UnreadableError

_NARROW = 4
_INTEGER_SIZES = {"Z": 1, "B": 1, "S": 2, "I": 4, "J": 8}
_ATTEMPTS = 3
_COLLECTING = "the JVM is in the middle of a garbage collection"

_T = TypeVar("_T")


class Heap:
    """Objects move, so they are to be read, and kept, only inside `steadily`."""

    def __init__(self, vm: Vm) -> None:
        self.vm = vm
        self.live = Live(vm)
        self._heap = vm.static("Universe::_collectedHeap")
        if not self._heap:
            raise UnreadableError("the JVM is still starting")
        self._collector = collector_of(vm, self._heap)
        self._in_pause = self._either("CollectedHeap::_is_", "stw_gc_active", "gc_active")
        self.reference_size = _NARROW if vm.flag("UseCompressedOops") else WORD
        self._oops = self._encoding("CompressedOops", "_narrow_oop")
        self._klasses = self._encoding("CompressedKlassPointers", "_narrow_klass")
        # Where the header holds the class: its offset, its size, and the bits below it.
        if vm.flag("UseCompactObjectHeaders"):
            self._klass_at = 0, WORD, vm.tables.constant("markWord::klass_shift")
        else:
            size = _NARROW if vm.flag("UseCompressedClassPointers") else WORD
            self._klass_at = vm.tables.offset("oopDesc::_metadata._klass"), size, 0
        self.header_size = self._klass_at[0] + self._klass_at[1]
        self._followed: list[tuple[int, int, int]] = []
        self._lineages: dict[int, dict[str, int]] = {}
        self._fields: dict[int, dict[str, JavaField]] = {}

    def steadily(self, read: Callable[[], _T]) -> _T:
        """What `read` gives at a time when no object that it reached was moved."""
        for attempt in range(1, _ATTEMPTS + 1):
            collections = self._collections()
            self._followed = []
            try:
                result = read()
            except UnreadableError:
                # A concurrent collector may free its tables under us, which leaves no sign.
                if attempt == _ATTEMPTS and self._is_unmoved(collections):
                    raise
            else:
                if self._is_unmoved(collections):
                    return result
        raise BusyError(_COLLECTING)

    def behind(self, handle: int) -> JavaObject | None:
        """`handle` is the address of an `OopHandle`."""
        slot = self.live.get(handle, "OopHandle::_obj")
        return self.referent(slot, WORD) if slot else None

    def statics(self, klass: int) -> Instance:
        mirror = self.behind(klass + self.vm.tables.offset("Klass::_java_mirror"))
        if mirror is None:
            raise torn(f"{self.name_of(klass)} has no mirror")
        return Instance(self, mirror.address, klass)

    def referent(self, slot: int, size: int) -> JavaObject | None:
        address = self._load(slot, size)
        self._followed.append((slot, size, address))
        if not address:
            return None
        offset, size, below = self._klass_at
        klass = self.live.unsigned(address + offset, size) >> below
        if size == _NARROW or below:
            klass = self._klasses[0] + (klass << self._klasses[1])
        return JavaObject(self, address, klass)

    def name_of(self, klass: int) -> str:
        return java_name(self.vm.symbol(self.vm.get(klass, "Klass::_name")))

    def lineage(self, klass: int) -> dict[str, int]:
        """It and its superclasses, by name."""
        if klass not in self._lineages:
            chain = self.vm.chain(klass, "Klass::_super")
            self._lineages[klass] = {self.name_of(each): each for each in chain}
        return self._lineages[klass]

    def fields_of(self, klass: int) -> dict[str, JavaField]:
        if klass not in self._fields:
            self._fields[klass] = declared_fields(self.vm, klass)
        return self._fields[klass]

    def _load(self, slot: int, size: int) -> int:
        pointer = self.live.unsigned(slot, size)
        if pointer and size == _NARROW:
            pointer = self._oops[0] + (pointer << self._oops[1])
        return self._collector.follow(pointer)

    def _collections(self) -> int:
        if self.live.get(self._heap, self._in_pause):
            raise BusyError(_COLLECTING)
        return self.live.get(self._heap, "CollectedHeap::_total_collections")

    def _is_unmoved(self, collections: int) -> bool:
        followed = self._followed if self._collector.is_concurrent else ()
        try:
            same = all(self._load(slot, size) == address for slot, size, address in followed)
        except UnreadableError:
            same = False
        return self._collections() == collections and same

    def _either(self, start: str, newer: str, older: str) -> str:
        return start + (newer if self.vm.tables.has(start + newer) else older)

    def _encoding(self, owner: str, member: str) -> tuple[int, int]:
        base, shift = (
            self.vm.static(self._either(f"{owner}::", part, f"{member}.{part}"))
            for part in ("_base", "_shift")
        )
        return base, shift & 63


class JavaObject:
    __slots__ = ("_heap", "address", "klass")

    def __init__(self, heap: Heap, address: int, klass: int) -> None:
        self._heap = heap
        self.address = address
        self.klass = klass

    @property
    def type(self) -> str:
        return self._heap.name_of(self.klass)

    def is_a(self, name: str) -> bool:
        return name in self._heap.lineage(self.klass)

    def as_a(self, name: str) -> Instance:
        """With the fields that this class declares, whatever a subclass calls its own."""
        klass = self._heap.lineage(self.klass).get(name)
        if klass is None:
            raise self._is_not(name)
        return Instance(self._heap, self.address, klass)

    def text(self) -> str:
        string = self.as_a("java.lang.String")
        value = string.object("value")
        if value is None or not value.is_a("[B"):
            raise self._is_not("whole string")
        data = self._heap.live.read(*value._body(1))
        return data.decode("utf-16-le", "replace") if string.number("coder") else data.decode("l1")

    def elements(self) -> Iterator[JavaObject]:
        """Of an array of objects, without the nulls."""
        if not self.type.startswith(("[L", "[[")):
            raise self._is_not("array of objects")
        step = self._heap.reference_size
        start, size = self._body(step)
        slots = range(start, start + size, step)
        return filter(None, (self._heap.referent(slot, step) for slot in slots))

    def _body(self, element_size: int) -> tuple[int, int]:
        """An array's length follows the header, and its class says where the elements start."""
        heap, constant = self._heap, self._heap.vm.tables.constant
        layout = heap.vm.get(self.klass, "Klass::_layout_helper")
        start = layout >> constant("Klass::_lh_header_size_shift")
        start &= constant("Klass::_lh_header_size_mask")
        length = heap.live.unsigned(self.address + heap.header_size, 4)
        return self.address + start, length * element_size

    def _is_not(self, what: str) -> UnreadableError:
        return torn(f"the object at {self.address:#x} is no {what}")


class Instance:
    """The fields that one class declares, in one object."""

    __slots__ = ("_fields", "_heap", "_klass", "address")

    def __init__(self, heap: Heap, address: int, klass: int) -> None:
        self._heap = heap
        self._klass = klass
        self._fields = heap.fields_of(klass)
        self.address = address

    def has(self, name: str) -> bool:
        return name in self._fields

    def number(self, name: str) -> int:
        offset, signature = self._field(name, "".join(_INTEGER_SIZES))
        data = self._heap.live.read(self.address + offset, _INTEGER_SIZES[signature[0]])
        return int.from_bytes(data, "little", signed=True)

    def object(self, name: str) -> JavaObject | None:
        slot = self.address + self._field(name, "L[").offset
        return self._heap.referent(slot, self._heap.reference_size)

    def instance(self, name: str, type: str) -> Instance | None:
        found = self.object(name)
        return found.as_a(type) if found else None

    def text(self, name: str) -> str | None:
        found = self.object(name)
        return found.text() if found else None

    def _field(self, name: str, kinds: str) -> JavaField:
        field = self._fields.get(name)
        if field is None or not field.signature.startswith(tuple(kinds)):
            owner = self._heap.name_of(self._klass)
            raise UnreadableError(f"this version of Java is not supported: {owner} has no {name}")
        return field
