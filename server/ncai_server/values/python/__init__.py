"""Pointers to Python objects, read as those objects. Imported only where there is a CPython."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ncai_server.runtimes.cpython.objects import Build, contents
from ncai_server.runtimes.cpython.objects.classes import Heap
from ncai_server.runtimes.cpython.objects.reprs import Bounds, Repr
from ncai_server.runtimes.cpython.objects.variables import MOST_LISTED, Record
from ncai_server.runtimes.cpython.runtime import CPython
from ncai_server.runtimes.interface import Runtime, UnreadableError
from ncai_server.runtimes.memory import Memory
from ncai_server.unwind.generated import Call
from ncai_server.values.children import Children, Node
from ncai_server.values.expressions.operands import Operand, Scalar
from ncai_server.values.python import parts
from ncai_server.values.python.pointers import Object, is_object, object_type, reference
from ncai_server.values.scope import Local
from ncai_server.values.target import NoValue, Target
from ncai_server.values.text import DEEPEST, LONGEST_INNER_STRING, LONGEST_STRING
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value


class Python:
    """A method that takes a value gives None if that does not point to a Python object."""

    def __init__(self, target: Target, runtimes: Sequence[Runtime]) -> None:
        self._target = target
        self._runtimes = [each for each in runtimes if isinstance(each, CPython)]
        self._shared: list[Heap] = []

    @property
    def _builds(self) -> dict[Build, CPython]:
        """Of those whose version is known. One that is starting may be asked again."""
        builds: dict[Build, CPython] = {}
        for runtime in self._runtimes:
            with suppress(UnreadableError):
                builds.setdefault(runtime.build, runtime)
        return builds

    @contextmanager
    def one_look(self) -> Iterator[None]:
        self._shared = heaps = self._heaps()
        try:
            yield
        finally:
            self._shared = []
            # A reference that is being paged through keeps its heap, but must not keep the pages.
            for heap in heaps:
                heap.memory = self._memory()

    def follows(self, type: Type) -> bool:
        """Whether it is a pointer to a struct that begins as a `PyObject` does."""
        return type.kind is Kind.POINTER and is_object(type.target) and bool(self._builds)

    def type_named(self, name: str) -> Type | None:
        """For an interpreter that has no debug information."""
        build = next(iter(self._builds), None)
        return object_type(build) if build and name == "PyObject" else None

    def text(self, value: Value, room: int, is_inner: bool) -> tuple[str, bool]:
        """For a pointer that it follows, and that is not null. Also whether the text is cut."""
        address = value.to_int()
        string = LONGEST_INNER_STRING if is_inner else LONGEST_STRING
        writer = Repr(self._heap(address), Bounds(room, string, LONGEST_INNER_STRING, DEEPEST))
        return writer.text(address), writer.truncated

    def class_name(self, value: Value) -> str | None:
        with suppress(NoValue), self._reading(value) as found:
            return found and parts.printable(found.type.name)
        return None

    def children(self, node: Node) -> Children | None:
        """None also if its C members say more."""
        with suppress(NoValue), self._reading(node.value) as found:
            return found and parts.children(node, found)
        return None

    def member(self, value: Value, name: str) -> Value | None:
        with self._reading(value) as found:
            return found and parts.member(found, name)

    def attribute_names(self, value: Value) -> list[str]:
        with self._reading(value) as found:
            names = contents.attributes(found.heap, found.address) if found else ()
            return [name for name in names if name.isidentifier()]

    def element(self, value: Value, index: Operand) -> Value | None:
        with self._reading(value) as found:
            return found and parts.element(found, index)

    def length(self, value: Value) -> int | None:
        with self._reading(value) as found:
            return found and parts.length(found)

    def string(self, value: Value, enough: int | None) -> bytes | None:
        """None also if it is no str, bytes or bytearray."""
        with self._reading(value) as found:
            return found and parts.string(found, enough)

    def is_string(self, value: Value) -> bool:
        with suppress(NoValue):
            return self.string(value, 1) is not None
        return False

    def number(self, value: Value) -> Scalar | None:
        try:
            with self._reading(value) as found:
                return found and parts.number(found)
        except NoValue as error:
            return Scalar(self._target.builtins["long"], None, error.why)

    def problem(self, call: Call) -> str | None:
        """Why its variables are not all listed."""
        try:
            _, record = self._record(call)
            record.variables()
            is_cut = record.has_unlisted
        except UnreadableError as error:
            return error.message
        return f"only the first {MOST_LISTED} variables are listed" if is_cut else None

    def variables(self, call: Call) -> list[Local]:
        """Raises UnreadableError, as `lookup` does."""
        heap, record = self._record(call)
        return [
            Local(
                parts.printable(name),
                "argument" if is_argument else "local",
                reference(self._target, heap.build, address),
                shadowed=False,
            )
            for name, address, is_argument in record.variables()
        ]

    def lookup(self, call: Call, name: str) -> Value | None:
        heap, record = self._record(call)
        if (address := record.lookup(name)) is None:
            return None
        value = reference(self._target, heap.build, address)
        return value if address else Value.missing(self._target, value.type, "it is not bound")

    def _record(self, call: Call) -> tuple[Heap, Record]:
        assert call.record is not None
        failures = [UnreadableError("the interpreter has gone")]
        for heap in self._heaps():
            try:
                return heap, Record(heap, call.record)
            except UnreadableError as error:
                failures.append(error)
        raise failures[-1]

    def _heaps(self) -> list[Heap]:
        if self._shared:
            return self._shared
        return [Heap(self._memory(), build) for build in self._builds]

    def _memory(self) -> Memory:
        return Memory(self._target.modules.view, "CPython")

    def _heap(self, address: int) -> Heap:
        """A process may hold two versions. Each has its own `object`, in its own module."""
        heaps = self._heaps()
        for heap in heaps[1:]:
            with suppress(UnreadableError):
                if heap.class_of(address).lineage[-1].address in self._builds[heap.build].module:
                    return heap
        return heaps[0]

    @contextmanager
    def _reading(self, value: Value) -> Iterator[Object | None]:
        """Raises NoValue if the pointer is of the right type and yet leads to no sound object."""
        address = self.follows(value.type) and value.to_int()
        if not address:
            yield None
            return
        heap = self._heap(address)
        try:
            type = heap.class_of(address)
        except UnreadableError:
            raise NoValue(f"there is no Python object at {address:#x}") from None
        try:
            if not heap.is_alive(address):
                raise NoValue(f"the object at {address:#x} has been freed")
            yield Object(self._target, heap, address, type)
        except UnreadableError as error:
            raise NoValue(error.message) from None
