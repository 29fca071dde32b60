"""Which modules are JNI libraries, and whose. Only the class loaders, in the Java heap, know."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Literal

from ncai_server.runtimes.hotspot.heap import Heap, Instance, JavaObject
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import Loader, UnreadableError
from ncai_server.target.module import Module

_LIBRARIES = "jdk.internal.loader.NativeLibraries"
_MAP = "java.util.concurrent.ConcurrentHashMap"
_BOOT_LOADER = b"jdk/internal/loader/BootLoader"
_L_LD = 2 * WORD
"""In the `link_map` that `dlopen` returns, the address of the library's dynamic section."""
_MOST_NODES = 1 << 16

# These export native methods too, but the VM opens them for itself.
_BUILT_IN = ("libjava.so", "libjimage.so")


class Libraries:
    def __init__(self, jvm: Module, vm: Callable[[], Vm]) -> None:
        self._jvm = jvm
        self._vm = vm

    def kind(self, module: Module) -> Literal["jniLibrary", "vmInternal"] | None:
        is_the_jdks = self._is_the_jdks(module)
        if module is self._jvm:
            return "vmInternal"
        # Its exports answer for a library that is still being loaded, and in mid-collection.
        is_built_in = is_the_jdks and module.name in _BUILT_IN
        if not is_built_in and module.symbols.exports_any(b"Java_", b"JNI_OnLoad"):
            return "jniLibrary"
        with suppress(UnreadableError):
            if self.loader_of(module):
                return "jniLibrary"
        return "vmInternal" if is_the_jdks else None

    def loader_of(self, module: Module) -> Loader | None:
        if isinstance(self._owners, UnreadableError):
            raise self._owners
        return next((loader for address, loader in self._owners if address in module), None)

    def _is_the_jdks(self, module: Module) -> bool:
        """The VM is `lib/server/libjvm.so`, or the like, in the JDK's home."""
        lib = os.path.dirname(os.path.dirname(self._jvm.path))
        home, name = os.path.split(lib)
        # A JDK that is not laid out so, or is not alone in its home, cannot be told from the rest.
        if name != "lib" or home in ("/", "/usr", "/usr/local"):
            return False
        return os.path.dirname(module.path) in (lib, f"{home}/bin", os.path.dirname(self._jvm.path))

    @cached_property
    def _owners(self) -> list[tuple[int, Loader]] | UnreadableError:
        """An address in each library that has one."""
        try:
            vm = self._vm()
            heap = Heap(vm)
            graph = vm.chain(vm.static("ClassLoaderDataGraph::_head"), "ClassLoaderData::_next")
            return [
                owner
                for data in graph
                # Each hidden class has a record of its own, which repeats its loader.
                if not vm.get(data, "ClassLoaderData::_has_class_mirror_holder")
                for owner in heap.steadily(partial(_owned_by, heap, data))
            ]
        except UnreadableError as error:
            return error


def _owned_by(heap: Heap, data: int) -> list[tuple[int, Loader]]:
    """`data` is a `ClassLoaderData`."""
    handle = data + heap.vm.tables.offset("ClassLoaderData::_class_loader")
    if found := heap.behind(handle):
        fields = found.as_a("java.lang.ClassLoader")
        loader = Loader(found.address, found.type, fields.text("name"))
        libraries = fields.instance("libraries", _LIBRARIES)
    else:
        loader, libraries = Loader(), _of_boot_loader(heap, data)
    table = libraries.instance("libraries", _MAP) if libraries else None
    values = _values(table) if table else ()
    links = [each.as_a(f"{_LIBRARIES}$NativeLibraryImpl").number("handle") for each in values]
    return [(heap.live.unsigned(link + _L_LD), loader) for link in links if link]


def _of_boot_loader(heap: Heap, data: int) -> Instance | None:
    vm = heap.vm
    for klass in vm.chain(vm.get(data, "ClassLoaderData::_klasses"), "Klass::_next_link"):
        name = vm.get(klass, "Klass::_name")
        if name and vm.symbol_bytes(name) == _BOOT_LOADER:
            return heap.statics(klass).instance("NATIVE_LIBS", _LIBRARIES)
    return None


def _values(table: Instance) -> Iterator[JavaObject]:
    """While a map grows, some of its entries are in the next table and some in both."""
    bins = [table.object(name) for name in ("table", "nextTable")]
    nodes = [node for array in bins if array for node in array.elements()]
    for _ in range(_MOST_NODES):
        if not nodes:
            return
        node = nodes.pop()
        if node.is_a(f"{_MAP}$TreeBin"):
            following = node.as_a(f"{_MAP}$TreeBin").object("first")
        else:
            fields = node.as_a(f"{_MAP}$Node")
            following = fields.object("next")
            if value := fields.object("val"):
                yield value
        nodes += [following] if following else []
    raise torn("a class loader's map of libraries has no end")
