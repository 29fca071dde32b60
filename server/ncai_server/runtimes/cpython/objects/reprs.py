"""An object as `repr` would spell it, within bounds, and without running anything."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from ncai_server.runtimes.cpython.objects import contents
from ncai_server.runtimes.cpython.objects.classes import Class, Heap
from ncai_server.runtimes.interface import UnreadableError

T = TypeVar("T")

_CUT = "..."
_DECIMALS_PER_DIGIT = 9.031
_CONSTANTS = {"NoneType": "None", "NotImplementedType": "NotImplemented", "ellipsis": "Ellipsis"}
_RECURSIVE = {"list": "[...]", "tuple": "(...)", "dict": "{...}"}
_LOADERS = {
    "<class '_frozen_importlib.BuiltinImporter'>": "built-in",
    "<class '_frozen_importlib.FrozenImporter'>": "frozen",
}


class Bounds(NamedTuple):
    room: int
    """Once the items have taken this many characters, the rest are left out."""
    string: int
    """In characters, for a string or an int that is the whole value."""
    inner_string: int
    depth: int


class Repr:
    """Writes one object. What is not Python's own spelling is between angle brackets."""

    def __init__(self, heap: Heap, bounds: Bounds) -> None:
        self._heap = heap
        self._bounds = bounds
        self._room = bounds.room
        self._open: list[int] = []
        self.truncated = False

    def text(self, address: int) -> str:
        # Strings are escaped already, but a name may hold anything.
        text = self._object(address)
        if text.isprintable():
            return text
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)

    def _object(self, address: int) -> str:
        room = self._room
        text = self._checked(address) if address else "<NULL>"
        self._room = room - len(text)
        return text

    def _checked(self, address: int) -> str:
        try:
            type = self._heap.class_of(address)
            name, kind = type.name, type.kind
            is_alive = self._heap.is_alive(address)
        except UnreadableError:
            return f"<no Python object at {address:#x}>"
        if not is_alive:
            return f"<freed {name} object at {address:#x}>"
        if address in self._open:
            is_set = kind in contents.SETS
            return f"{type.tp_name}({_CUT})" if is_set else _RECURSIVE.get(kind, _CUT)
        # Only a container looks at the room, and a slice may hold slices.
        if len(self._open) > self._bounds.depth or self._room < -self._bounds.string:
            return self._cut()
        self._open.append(address)
        try:
            return self._sound(address, type)
        except UnreadableError:
            return f"<damaged {name} object at {address:#x}>"
        finally:
            self._open.pop()

    def _sound(self, address: int, type: Class) -> str:
        kind = type.kind
        if kind == "object":
            own = contents.attributes(self._heap, address) if type.has_own_repr else {}
            inside = self._joined(own.items(), lambda each: f"{each[0]}={self._object(each[1])}")
            return f"<{type.name} {inside or f'object at {address:#x}'}>"
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if not type.has_own_repr or kind in ("type", "module"):
            return self._data(address, type) or self._machinery(address, type)
        inside = self._data(address, type.builtin) or f"object at {address:#x}"
        return f"<{type.name} {inside.removeprefix('BaseException')}>"

    def _data(self, address: int, type: Class) -> str | None:
        heap = self._heap
        match type.kind:
            case "bool":
                return repr(bool(heap.integer(address)))
            case "int":
                return self._integer(address)
            case "float":
                return repr(contents.real(heap, address))
            case "complex":
                return repr(complex(contents.real(heap, address), contents.real(heap, address, 1)))
            case "str":
                return repr(heap.text(address, self._longest)) + self._rest(address)
            case "bytes":
                return repr(contents.octets(heap, address, self._longest)) + self._rest(address)
            case "bytearray":
                spelt = repr(bytearray(contents.octets(heap, address, self._longest)))
                return f"{type.short_name}{spelt[len('bytearray') : -1]}{self._rest(address)})"
            case "list":
                return f"[{self._members(address)}]"
            case "tuple":
                return f"({self._members(address)}{',' * (heap.length(address) == 1)})"
            case "set" | "frozenset":
                inside = self._members(address)
                if inside and type is type.builtin and type.kind == "set":
                    return f"{{{inside}}}"
                return f"{type.tp_name}({inside and f'{{{inside}}}'})"
            case "dict":
                return f"{{{self._pairs(address, '{}: {}')}}}"
            case "collections.OrderedDict":
                is_new = heap.build.version >= (3, 12)
                whole, each = ("{{{}}}", "{}: {}") if is_new else ("[{}]", "({}, {})")
                inside = self._pairs(address, each)
                return f"{type.short_name}({inside and whole.format(inside)})"
            case "range" | "slice":
                parts = [self._object(heap.field(address, index)) for index in range(3)]
                is_usual = type.kind == "range" and parts[2] == "1"
                return f"{type.kind}({', '.join(parts[: 3 - is_usual])})"
            case "BaseException":
                arguments = heap.memory.word(address + heap.layout.exception_args)
                return f"{type.short_name}({self._members(arguments) if arguments else ''})"
        return None

    def _machinery(self, address: int, type: Class) -> str:
        heap, at = self._heap, self._heap.layout

        def name(offset: int, owner: int = address) -> str:
            return heap.name(heap.memory.word(owner + offset)) or "?"

        match type.kind:
            case "type":
                return f"<class '{heap.class_at(address).name}'>"
            case "module":
                return self._module(address)
            case "function":
                return f"<function {name(at.func_qualname)} at {address:#x}>"
            case "method":
                function, owner = heap.field(address, 0), heap.field(address, 1)
                is_python = heap.class_of(function).kind == "function"
                called = name(at.func_qualname, function) if is_python else "?"
                return f"<bound method {called} of {self._object(owner)}>"
            case "builtin_function_or_method":
                called = heap.memory.text(heap.memory.word(heap.field(address, 0)))
                owner = heap.field(address, 1)
                if not owner or heap.class_of(owner).kind == "module":
                    return f"<built-in function {called}>"
                return f"<built-in method {called} of {self._briefly(owner)}>"
            case "code":
                line = heap.memory.int32(address + at.co_firstlineno) or -1
                place = f'file "{name(at.co_filename)}", line {line}'
                return f"<code object {name(at.co_name)} at {address:#x}, {place}>"
            case "cell":
                held = heap.field(address, 0)
                return f"<cell at {address:#x}: {self._briefly(held) if held else 'empty'}>"
        return f"<{type.kind} object {name(at.gi_qualname)} at {address:#x}>"

    def _briefly(self, address: int) -> str:
        return f"{self._heap.class_of(address).tp_name} object at {address:#x}"

    def _module(self, address: int) -> str:
        heap = self._heap

        def text(owner: int, attribute: str) -> str | None:
            return heap.name(heap.attribute(owner, attribute))

        spec = heap.attribute(address, "__spec__")
        if not spec or heap.class_of(spec).kind == "NoneType":
            name, file = text(address, "__name__") or "?", text(address, "__file__")
            loader = heap.attribute(address, "__loader__")
            origin = self._object(loader) if loader else "None"
            if heap.build.version < (3, 12):
                origin = _LOADERS.get(origin, origin)
        else:
            name, origin = text(spec, "name") or "?", text(spec, "origin") or "None"
            file = origin if self._is_true(heap.attribute(spec, "_set_fileattr")) else None
        if file:
            return f"<module {name!r} from {file!r}>"
        return f"<module {name!r}>" if origin == "None" else f"<module {name!r} ({origin})>"

    def _is_true(self, address: int | None) -> bool:
        heap = self._heap
        return bool(address and heap.class_of(address).kind == "bool" and heap.integer(address))

    def _integer(self, address: int) -> str:
        digits = self._heap.digits(address)
        decimals = round(abs(digits) * _DECIMALS_PER_DIGIT)
        if decimals <= self._longest:
            return repr(self._heap.integer(address))
        return f"<{'negative ' * (digits < 0)}int of about {decimals} digits{self._cut()}>"

    @property
    def _longest(self) -> int:
        return self._bounds.inner_string if self._open[1:] else self._bounds.string

    def _rest(self, address: int) -> str:
        return self._cut() if self._heap.length(address) > self._longest else ""

    def _members(self, address: int) -> str:
        return self._joined(contents.members(self._heap, address), self._object)

    def _pairs(self, address: int, form: str) -> str:
        pairs = contents.pairs(self._heap, address)
        return self._joined(pairs, lambda pair: form.format(*map(self._object, pair)))

    def _joined(self, items: Iterable[T], spell: Callable[[T], str]) -> str:
        kept = []
        for item in items:
            if self._room <= 0:
                kept.append(self._cut())
                break
            room = self._room
            kept.append(spell(item))
            self._room = room - len(kept[-1]) - len(", ")
        return ", ".join(kept)

    def _cut(self) -> str:
        self.truncated = True
        return _CUT
