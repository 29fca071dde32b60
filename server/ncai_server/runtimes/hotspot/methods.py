"""Java methods: their names and lines, and the ids by which clients know them."""

from collections.abc import Iterator
from functools import cached_property

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import MethodName, UnreadableError
from ncai_server.unwind.generated import Call

_NATIVE = 0x100
_LONG_DELTAS = 0xFF

_Identity = tuple[int, str, str]


class Method:
    """Making one checks that the address really holds a method."""

    def __init__(self, vm: Vm, address: int, ids: "MethodIds") -> None:
        self._vm = vm
        self._ids = ids
        self.address = address
        self._const = const = vm.get(address, "Method::_constMethod")
        self._pool = vm.get(const, "ConstMethod::_constants")
        self.holder = vm.get(self._pool, "ConstantPool::_pool_holder")
        self.signature = self._constant(self._pool, vm.get(const, "ConstMethod::_signature_index"))
        name = self._constant(self._pool, vm.get(const, "ConstMethod::_name_index"))
        self._class = vm.symbol(vm.get(self.holder, "Klass::_name"))
        if not (self.signature.startswith("(") and name and self._class):
            raise torn(f"there is no method at {address:#x}")
        self.function = f"{java_name(self._class)}.{name}"
        start = const + vm.tables.size("ConstMethod")
        self.bytecode = range(start, start + vm.get(const, "ConstMethod::_code_size"))
        self.is_native = bool(vm.get(address, "Method::_access_flags") & _NATIVE)

    @cached_property
    def id(self) -> int:
        return self._ids.of(self)

    @cached_property
    def file(self) -> str | None:
        """From the root of its package, which is all that a class file says."""
        # The methods that link method handles have tiny pools of their own, with a stale index.
        pool = self._vm.get(self.holder, "InstanceKlass::_constants")
        index = self._vm.get(pool, "ConstantPool::_source_file_name_index")
        package, slash, _ = self._class.rpartition("/")
        return package + slash + self._constant(pool, index) if index else None

    @property
    def name(self) -> MethodName:
        return MethodName(self.id, self.function, self.signature, self.file)

    @cached_property
    def lines(self) -> list[tuple[int, int]]:
        """The offset at which each line starts, in the class file's order."""
        vm, tables = self._vm, self._vm.tables
        flags = next(filter(tables.has, ("ConstMethod::_flags._flags", "ConstMethod::_flags")), "")
        bit = tables.constant(
            "ConstMethodFlags::_misc_has_linenumber_table", "ConstMethod::_has_linenumber_table"
        )
        if not vm.get(self._const, flags or "ConstMethod::_flags") & bit:
            return []
        end = self._const + WORD * vm.get(self._const, "ConstMethod::_constMethod_size")
        stream = vm.numbers(vm.read(self.bytecode.stop, end - self.bytecode.stop))
        lines, offset, line = [], 0, 0
        while byte := stream.byte():
            long = byte == _LONG_DELTAS
            offset += stream.signed() if long else byte >> 3
            line += stream.signed() if long else byte & 7
            lines.append((offset, line))
        return lines

    def line_at(self, offset: int) -> int | None:
        """As the VM chooses: the first that starts there, else the last of the nearest before."""
        nearest, found = -1, None
        for start, line in self.lines:
            if start == offset:
                return line
            if nearest <= start < offset:
                nearest, found = start, line
        return found

    def call(self, offset: int | None, exact: bool = True, reexecute: bool = False) -> Call:
        line = None if offset is None else self.line_at(max(offset, 0))
        return Call(self.id, self.function, "java", offset, self.file, line, exact, reexecute)

    def _constant(self, pool: int, index: int) -> str:
        vm = self._vm
        if not 0 < index < vm.get(pool, "ConstantPool::_length"):
            raise torn(f"there is no method at {self.address:#x}")
        return vm.symbol(vm.word(pool + vm.tables.size("ConstantPool") + WORD * index))


class MethodIds:
    """An unloaded method's address is used again, so an id stands for its name too."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._ids: dict[_Identity, int] = {}
        self.identities: dict[int, _Identity] = {}

    def of(self, method: Method) -> int:
        identity = method.address, method.function, method.signature
        if identity not in self._ids:
            self._ids[identity] = number = next(self._numbers)
            self.identities[number] = identity
        return self._ids[identity]


class Methods:
    def __init__(self, vm: Vm, ids: MethodIds) -> None:
        self._vm = vm
        self._ids = ids
        self._by_address: dict[int, Method] = {}

    def at(self, address: int) -> Method:
        if address not in self._by_address:
            self._by_address[address] = Method(self._vm, address, self._ids)
        return self._by_address[address]

    def by_id(self, number: int) -> Method:
        address, function, _ = self._ids.identities[number]
        try:
            method = self.at(address)
            # The memory of an unloaded class may keep its contents for long.
            if method.id == number and self._is_loaded(method.holder):
                return method
        except UnreadableError:
            pass
        raise RpcError(Code.INVALID_METHOD, f"{function}, method {number}, has been unloaded")

    def named(self, name: str) -> list[Method]:
        """By `package.Class.method`, or by its last parts. `*` is every method of the class."""
        owner, _, wanted = name.rpartition(".")
        found = []
        for klass in self.classes:
            class_name = java_name(self._vm.symbol(self._vm.get(klass, "Klass::_name")))
            if class_name == owner or class_name.endswith(f".{owner}"):
                methods = self.of_class(klass)
                found += [m for m in methods if wanted == "*" or m.function.endswith(f".{wanted}")]
        return found

    def of_class(self, klass: int) -> list[Method]:
        vm = self._vm
        array = vm.get(klass, "InstanceKlass::_methods")
        if not array:
            return []
        start = array + vm.tables.offset("Array<Method*>::_data")
        addresses = vm.words(start, vm.get(array, "Array<int>::_length"))
        return [self.at(address) for address in addresses if address]

    def _is_loaded(self, klass: int) -> bool:
        vm = self._vm
        loader = vm.get(klass, "Klass::_class_loader_data")
        loaders = vm.chain(vm.static("ClassLoaderDataGraph::_head"), "ClassLoaderData::_next")
        return loader in loaders and klass in vm.chain(
            vm.get(loader, "ClassLoaderData::_klasses"), "Klass::_next_link"
        )

    @cached_property
    def classes(self) -> dict[int, None]:
        """Those that are loaded, without arrays."""
        vm = self._vm
        return {
            klass: None
            for loader in vm.chain(
                vm.static("ClassLoaderDataGraph::_head"), "ClassLoaderData::_next"
            )
            for klass in vm.chain(vm.get(loader, "ClassLoaderData::_klasses"), "Klass::_next_link")
            if vm.get(klass, "Klass::_layout_helper") > 0 and vm.get(klass, "Klass::_name")
        }


def java_name(internal: str) -> str:
    """The VM keeps a hidden class's suffix after `+`, and Java shows it after `/`."""
    return internal.replace("/", ".").replace("+0x", "/0x")
