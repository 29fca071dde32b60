"""A value as one line of text, in its own language's style."""

from collections.abc import Iterable, Iterator

from ncai_protocol.errors import RpcError
from ncai_server.values import floats, types
from ncai_server.values.containers import characters, shape_of, widened
from ncai_server.values.containers.shapes import Items, Maybe, Owner, key_and_value
from ncai_server.values.dynamic import most_derived
from ncai_server.values.storage import OPTIMISED_OUT, ImplicitPointer
from ncai_server.values.target import reason
from ncai_server.values.types import Enumeration, Kind, Member, Type
from ncai_server.values.value import Value

LONGEST_STRING = 4096
"""In characters, for a string that is the whole value."""
LONGEST_INNER_STRING = 200
LONGEST_TEXT = 400
"""Once the members or elements have taken this many characters, the rest are left out."""
DEEPEST = 6

_CUT = "..."
_LONGEST_OPAQUE = 32
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}
_SURROGATE_ESCAPES = range(0xDC80, 0xDD00)


def text_of(value: Value) -> str:
    return Writer().text(value)


def quote(text: str, mark: str = '"') -> str:
    """Takes bytes that are not UTF-8 as Python's surrogate escapes."""
    if not text.isprintable() or "\\" in text or mark in text:
        text = "".join(_escaped(character, mark) for character in text)
    return f"{mark}{text}{mark}"


def _escaped(character: str, mark: str) -> str:
    if character == mark:
        return f"\\{mark}"
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    if code < 0x80 or code in _SURROGATE_ESCAPES:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def shown_members(value: Value, depth: int = 0) -> Iterator[tuple[Member, Value]]:
    """As a programmer thinks of them: anonymous structs opened, the compiler's own left out."""
    for member in value.type.members:
        if member.name or member.type.kind is not Kind.RECORD:
            if member.name and not member.artificial and not _is_empty_base(member):
                yield member, value.field(member)
        elif depth < DEEPEST:
            yield from shown_members(value.field(member), depth + 1)


def _is_empty_base(member: Member, depth: int = 0) -> bool:
    if not member.is_base or member.type.size is None or depth > DEEPEST:
        return False
    return all(m.artificial or _is_empty_base(m, depth + 1) for m in member.type.members)


def member_label(member: Member, owner: Type) -> str:
    """rustc calls the fields of a tuple `__0`, `__1` and so on."""
    positional = owner.language == "rust" and member.name[:2] == "__" and member.name[2:].isdigit()
    return member.name[2:] if positional else member.name


def enumerator_text(type: Type, number: int) -> str:
    plain = type.plain
    scope = plain.scope if isinstance(plain, Enumeration) else ""
    for name, value in type.enumerators:
        if value == number:
            return scope + name
    flags = [(name, value) for name, value in type.enumerators if value]
    are_flags = len(flags) > 1 and all(value > 0 and not value & value - 1 for _, value in flags)
    if not are_flags or number <= 0:
        return str(number)
    names = []
    for name, value in flags:
        if number & value:
            names.append(scope + name)
            number &= ~value
    return " | ".join(names + [hex(number)] * bool(number))


class Writer:
    """Writes one value. Pointers are not followed, except Rust's and Python's."""

    def __init__(self) -> None:
        self._room = LONGEST_TEXT
        self.truncated = False

    def text(self, value: Value, depth: int = 0) -> str:
        try:
            return self.strict(value, depth)
        except RpcError as error:
            return self._spent(f"<{reason(error).partition(':')[0] if depth else reason(error)}>")

    def strict(self, value: Value, depth: int = 0) -> str:
        """Raises if nothing can be said of the value."""
        kind = value.type.kind
        if kind in (Kind.RECORD, Kind.ARRAY, Kind.REFERENCE, Kind.POINTER):
            if depth > DEEPEST:
                self.truncated = True
                return self._spent(_CUT)
            if kind is Kind.REFERENCE:
                return self.strict(value.dereference(), depth + (depth > 0))
            if kind is Kind.POINTER:
                return self._pointer(value, depth)
            _require_some(value)
            return self._string(value, depth) or self._aggregate(value, depth)
        return self._spent(_simple(value))

    def _spent(self, text: str) -> str:
        self._room -= len(text)
        return text

    def _string(self, value: Value, depth: int) -> str | None:
        found = characters(value, LONGEST_INNER_STRING if depth else LONGEST_STRING)
        if found is None:
            return None
        data, width, whole = found
        self.truncated |= not whole
        text = (
            data.decode("utf-8", "surrogateescape")
            if width == 1
            else widened(data, width, value.target)
        )
        return self._spent(quote(text) + ("" if whole else _CUT))

    def _pointer(self, value: Value, depth: int) -> str:
        type = value.type
        if isinstance(value.storage, ImplicitPointer):
            return f"&{self.text(value.dereference(), depth + 1)}"
        address = value.to_int()
        if address and (python := value.target.python) and python.follows(type):
            text, is_cut = python.text(value, self._room, is_inner=depth > 0)
            self.truncated |= is_cut
            return self._spent(text)
        text = self._spent(hex(address))
        if not address:
            return text
        if type.language == "rust" and type.name.startswith(("&", "alloc::boxed::Box<")):
            return self.text(value.dereference(), depth + 1)
        if type.target.is_character:
            try:
                return f"{text} {self._string(value, depth) or ''}".rstrip()
            except RpcError as error:
                return f"{text} {self._spent(f'<{reason(error)}>')}"
        return text + self._spent(_symbol(value, address))

    def _aggregate(self, value: Value, depth: int) -> str:
        type = value.type
        rust = type.language == "rust"
        if type.kind is Kind.ARRAY:
            if not type.count and not rust and value.address is not None:
                return self._spent(hex(value.address))
            return self._items(Items(type.count or 0, value.element), rust, depth)
        match shape_of(value):
            case Items() as items:
                return self._items(items, rust, depth)
            case Owner(pointer, note, alive):
                address = pointer.to_int()
                text = self._spent(hex(address) + (f" ({note})" if note else ""))
                if address and alive and pointer.type.target.size is not None:
                    text += f" -> {self.text(most_derived(pointer.dereference()), depth + 1)}"
                return text
            case Maybe(held, empty):
                return self.text(held, depth + 1) if held else self._spent(empty)
        if type.size is None:
            return self._spent("<incomplete type>")
        if type.layout.variants:
            variant = value.variant()
            return self._rust_record(variant.name, value.field(variant), depth)
        if rust:
            name = type.plain.name
            label = "" if name.startswith("(") else name.partition("<")[0].rpartition("::")[2]
            return self._rust_record(label, value, depth)
        parts = (
            self._spent(f"<{member.name}> = " if member.is_base else f"{member.name} = ")
            + self.text(inner, depth + 1)
            for member, inner in shown_members(value)
        )
        return f"{{{self._joined(parts)}}}"

    def _rust_record(self, label: str, value: Value, depth: int) -> str:
        members = list(shown_members(value))
        self._spent(label)
        if not members:
            return label or "()"
        if members[0][0].name == "__0":
            return f"{label}({self._joined(self.text(inner, depth + 1) for _, inner in members)})"
        parts = (self._spent(f"{m.name}: ") + self.text(inner, depth + 1) for m, inner in members)
        return f"{label} {{ {self._joined(parts)} }}"

    def _items(self, items: Items, rust: bool, depth: int) -> str:
        def parts() -> Iterator[str]:
            for index in range(items.count):
                try:
                    item = items.at(index)
                    pair = key_and_value(item) if items.keyed else (item,)
                except RpcError as error:
                    yield f"<{reason(error)}>"
                    return
                texts = [self.text(part, depth + 1) for part in pair]
                yield ("{}: {}" if rust else "[{}] = {}").format(*texts) if texts[1:] else texts[0]

        inside = self._joined(parts())
        return f"[{inside}]" if rust and not items.keyed else f"{{{inside}}}"

    def _joined(self, parts: Iterable[str]) -> str:
        kept: list[str] = []
        room = self._room
        for part in parts:
            # Judged by the room before it, so that only a part that exists is called left out.
            if room <= 0:
                self.truncated = True
                kept.append(_CUT)
                break
            kept.append(part)
            self._room -= len(", ")
            room = self._room
        return ", ".join(kept)


def _require_some(value: Value) -> None:
    if value.address is not None:
        value.target.read(value.address, min(1, value.type.size or 0))
    elif value.unavailable and value.type.size != 0:
        value.part(types.CHAR, 0).to_int()


def _simple(value: Value) -> str:
    type = value.type
    match type.kind:
        case Kind.INT:
            number = value.to_int()
            return _character(type, number) if type.is_character else str(number)
        case Kind.BOOL:
            number = value.to_int()
            return ("false", "true")[number] if number in (0, 1) else str(number)
        case Kind.ENUM:
            return enumerator_text(type, value.to_int())
        case Kind.FLOAT:
            return floats.spell(floats.format_of(type), value.to_bytes(), value.target.byte_order)
        case Kind.COMPLEX:
            half = types.half_of(type)
            real, imaginary = (_simple(value.part(half, 8 * (half.size or 0) * n)) for n in (0, 1))
            return f"{real} + {imaginary}i".replace("+ -", "- ")
        case Kind.FUNCTION if value.address is not None:
            return hex(value.address) + _symbol(value, value.address)
        case Kind.VOID:
            return "void"
    if type.size is None:
        if value.address is None:
            return f"<{value.unavailable or OPTIMISED_OUT}>"
        return f"<data at {value.address:#x}>"
    data = value.part(types.array_of(types.CHAR, min(type.size, _LONGEST_OPAQUE)), 0).to_bytes()
    return f"<{data.hex(' ')}{' ...' * (type.size > _LONGEST_OPAQUE)}>"


def _character(type: Type, number: int) -> str:
    code = number % (1 << 8 * (type.size or 1))
    if type.size == 1 and code >= 0x80:
        code += _SURROGATE_ESCAPES.start - 0x80
    if code > 0x10FFFF:
        return str(number)
    quoted = quote(chr(code), "'")
    return quoted if type.language == "rust" else f"{number} {quoted}"


def _symbol(value: Value, address: int) -> str:
    module = value.target.modules.at(address)
    place = module.place(address) if module else None
    if place is None:
        return ""
    return (
        f" <{place.name}+{address - place.start}>" if address > place.start else f" <{place.name}>"
    )
