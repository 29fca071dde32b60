"""Types from debugging information entries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from ncai_server.arch.abi import DataModel
from ncai_server.arch.machine import Cpu
from ncai_server.arch.registers import ByteOrder
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.operations import Ops
from ncai_server.target.module import Module
from ncai_server.values import types
from ncai_server.values.types import Kind, Layout, Member, Type, Variant

if TYPE_CHECKING:
    from ncai_server.values.target import Target

RECORD_TAGS = {
    dw.TAG_STRUCTURE_TYPE: "struct",
    dw.TAG_CLASS_TYPE: "class",
    dw.TAG_UNION_TYPE: "union",
}
_SIGILS = {dw.TAG_POINTER_TYPE: "*", dw.TAG_REFERENCE_TYPE: "&", dw.TAG_RVALUE_REFERENCE_TYPE: "&&"}
_QUALIFIERS = {
    dw.TAG_CONST_TYPE: "const",
    dw.TAG_VOLATILE_TYPE: "volatile",
    dw.TAG_RESTRICT_TYPE: "restrict",
    dw.TAG_ATOMIC_TYPE: "_Atomic",
}
_ENCODINGS = {
    dw.ATE_BOOLEAN: Kind.BOOL,
    dw.ATE_FLOAT: Kind.FLOAT,
    dw.ATE_COMPLEX_FLOAT: Kind.COMPLEX,
    **dict.fromkeys((dw.ATE_SIGNED, dw.ATE_UNSIGNED, dw.ATE_ADDRESS), Kind.INT),
    **dict.fromkeys((dw.ATE_SIGNED_CHAR, dw.ATE_UNSIGNED_CHAR, dw.ATE_UTF), Kind.INT),
}
_SIGNED = (dw.ATE_SIGNED, dw.ATE_SIGNED_CHAR, dw.ATE_FLOAT)
_CHARACTERS = (dw.ATE_SIGNED_CHAR, dw.ATE_UNSIGNED_CHAR, dw.ATE_UTF)
_SIGNED_FORMS = (dw.FORM_SDATA, dw.FORM_IMPLICIT_CONST)
CONSTANT_FORMS = (
    *_SIGNED_FORMS,
    *(dw.FORM_DATA1, dw.FORM_DATA2, dw.FORM_DATA4, dw.FORM_DATA8, dw.FORM_UDATA),
)
_DEEPEST = 60
_LARGEST_SCALAR = 64
_UNKNOWN = types.Basic("<unknown type>", Kind.OPAQUE, None)
_ANONYMOUS = "{...}"
_STRING = "std::__cxx11::basic_string<"

Definitions = Callable[[str, Module], Iterator["tuple[TypeReader, Die]"]]
"""Finds the types of a name, that module's first."""


def constant(die: Die, attribute: int, order: ByteOrder) -> int | None:
    """Compilers write a negative number in a signed form, and others in the shortest one."""
    form = die.form(attribute)
    if form in _SIGNED_FORMS:
        return die.signed(attribute)
    if form in CONSTANT_FORMS:
        return die.number(attribute)
    block = die.block(attribute)
    return None if block is None else int.from_bytes(block, order)


class TypeReader:
    """The types of one module."""

    def __init__(self, module: Module, cpu: Cpu, definitions: Definitions) -> None:
        debug = module.debug
        assert debug is not None
        self._module = module
        self._name_of = debug.qualified_name
        self._word_size, self._order = cpu.arch.word_size, cpu.arch.byte_order
        self._model = model = cpu.abi.data
        if model.chosen and (own := model.chosen(module.section(b".gnu.attributes"))):
            self._model = model._replace(long_double=own)
        self._definitions = definitions
        self._known: dict[tuple[Die, str | None], Type] = {}
        self._depth = 0

    def type_of(self, die: Die, language: str | None = None) -> Type:
        """The type that a variable, a member or a function's result has."""
        inner = die.reference(dw.AT_TYPE)
        if inner is None:
            return _UNKNOWN if die.has(dw.AT_TYPE) else types.VOID
        return self.read(inner, die.language or language)

    def read(self, die: Die, language: str | None = None) -> Type:
        """`language` is that of its user, for the entries that dwz has moved out of their unit."""
        language = die.language or language
        if known := self._known.get((die, language)):
            return known
        if self._depth > _DEEPEST:
            return _UNKNOWN
        self._depth += 1
        try:
            type = self._make(die, language)
        finally:
            self._depth -= 1
        if type is not types.VOID and type is not _UNKNOWN:
            type.language = language
        self._known[die, language] = type
        return type

    def _make(self, die: Die, language: str | None) -> Type:
        tag = die.tag
        if tag == dw.TAG_BASE_TYPE:
            return _basic(die, self._model)
        if tag in RECORD_TAGS:
            name = self._tagged(die, RECORD_TAGS[tag], language)
            return types.Record(
                name, partial(self._layout, die, language), tag == dw.TAG_UNION_TYPE
            )
        if tag in _SIGILS:
            pointer = types.Pointer(self.type_of(die, language), self._word_size, _SIGILS[tag])
            pointer.language = language
            return types.Alias(die.name, pointer) if language == "rust" and die.name else pointer
        if tag in _QUALIFIERS:
            return types.Qualified(_QUALIFIERS[tag], self.type_of(die, language))
        match tag:
            case dw.TAG_TYPEDEF:
                return self._typedef(die, language)
            case dw.TAG_ENUMERATION_TYPE:
                return self._enumeration(die, language)
            case dw.TAG_ARRAY_TYPE:
                return self._array(die, language)
            case dw.TAG_SUBROUTINE_TYPE | dw.TAG_SUBPROGRAM | dw.TAG_INLINED_SUBROUTINE:
                return self._function(die, language)
            case dw.TAG_PTR_TO_MEMBER_TYPE:
                return self._member_pointer(die, language)
            case dw.TAG_UNSPECIFIED_TYPE if "nullptr" in (die.name or ""):
                return types.Alias("std::nullptr_t", types.Pointer(types.VOID, self._word_size))
        return types.Basic(die.name or _UNKNOWN.name, Kind.OPAQUE, die.number(dw.AT_BYTE_SIZE))

    def _tagged(self, die: Die, keyword: str, language: str | None) -> str:
        if not die.name:
            return f"{keyword} {_ANONYMOUS}"
        return f"{keyword} {die.name}" if language == "c" else self._name_of(die)

    def _typedef(self, die: Die, language: str | None) -> Type:
        name = (die.name or "") if language == "c" else self._name_of(die)
        return types.Alias(name, self.type_of(die, language))

    def _enumeration(self, die: Die, language: str | None) -> Type:
        beneath = self.type_of(die, language)
        size = min(die.number(dw.AT_BYTE_SIZE) or beneath.size or 4, _LARGEST_SCALAR)
        named = [
            (child.name or "", constant(child, dw.AT_CONST_VALUE, self._order) or 0)
            for child in die.children()
            if child.tag == dw.TAG_ENUMERATOR
        ]
        signed = beneath.signed or any(number < 0 for _, number in named)
        half = signed << 8 * size - 1
        enumerators = [(name, (number + half) % (1 << 8 * size) - half) for name, number in named]
        name = self._tagged(die, "enum", language)
        scoped = language == "cpp" and die.flag(dw.AT_ENUM_CLASS)
        type = types.Enumeration(name, size, signed, enumerators, f"{name}::" if scoped else "")
        type.alignment = self._model.alignments.get(size)
        return type

    def _array(self, die: Die, language: str | None) -> Type:
        type = self.type_of(die, language)
        ranges = [child for child in die.children() if child.tag == dw.TAG_SUBRANGE_TYPE]
        for subrange in reversed(ranges[:_DEEPEST]):
            attribute = dw.AT_COUNT if subrange.has(dw.AT_COUNT) else dw.AT_UPPER_BOUND
            form = subrange.form(attribute)
            if form in CONSTANT_FORMS:
                count = constant(subrange, attribute, self._order) or 0
                count -= constant(subrange, dw.AT_LOWER_BOUND, self._order) or 0
                count = (count + (attribute == dw.AT_UPPER_BOUND)) % (1 << 8 * self._word_size)
                type = types.Array(type, count, is_vector=die.flag(dw.AT_GNU_VECTOR))
            else:
                type = types.Array(type, None, bound=subrange if form else None)
            type.language = language
        return type if ranges else types.Array(type, None)

    def _function(self, die: Die, language: str | None) -> Type:
        parameters = [
            self.type_of(child, language).name if child.tag == dw.TAG_FORMAL_PARAMETER else "..."
            for child in die.children()
            if child.tag in (dw.TAG_FORMAL_PARAMETER, dw.TAG_UNSPECIFIED_PARAMETERS)
        ]
        if language == "c":
            parameters = (parameters or ["void"]) if die.flag(dw.AT_PROTOTYPED) else []
        return types.Function(self.type_of(die, language), parameters)

    def _member_pointer(self, die: Die, language: str | None) -> Type:
        member, owner = self.type_of(die, language), die.reference(dw.AT_CONTAINING_TYPE)
        sigil = f"{self._name_of(owner) if owner else ''}::*"
        is_method = member.kind is Kind.FUNCTION
        name = member.declare(f"({sigil})" if is_method else sigil)
        return types.Basic(name, Kind.OPAQUE, self._word_size * (1 + is_method))

    def _layout(self, die: Die, language: str | None) -> Layout:
        if die.flag(dw.AT_DECLARATION):
            return self._defined_elsewhere(die, language)
        members, arguments = [], []
        discriminant, variants = None, []
        for child in die.children():
            if child.tag in (dw.TAG_MEMBER, dw.TAG_INHERITANCE):
                if not child.flag(dw.AT_DECLARATION):
                    members.append(self._member(child, language))
            elif child.tag == dw.TAG_TEMPLATE_TYPE_PARAMETER:
                arguments.append(self.type_of(child, language))
            elif child.tag == dw.TAG_GNU_TEMPLATE_PARAMETER_PACK:
                arguments += [self.type_of(each, language) for each in child.children()]
            elif child.tag == dw.TAG_VARIANT_PART:
                tag = child.reference(dw.AT_DISCR)
                discriminant = self._member(tag, language) if tag else None
                variants = list(self._variants(child, discriminant, language))
        size, alignment = die.number(dw.AT_BYTE_SIZE), die.number(dw.AT_ALIGNMENT) or 1
        return Layout(size, members, arguments, discriminant, variants, die, alignment)

    def _variants(self, part: Die, tag: Member | None, language: str | None) -> Iterator[Variant]:
        modulus = 1 << 8 * min((tag.type.size or 0) if tag else 0, _LARGEST_SCALAR)
        for variant in part.children():
            if variant.tag == dw.TAG_VARIANT and (member := next(variant.children(), None)):
                number = constant(variant, dw.AT_DISCR_VALUE, self._order)
                yield Variant(number and number % modulus, self._member(member, language))

    def _member(self, die: Die, language: str | None) -> Member:
        type, is_base = self.type_of(die, language), die.tag == dw.TAG_INHERITANCE
        offset, locate = 0, None
        if die.form(dw.AT_DATA_MEMBER_LOCATION) in CONSTANT_FORMS:
            offset = 8 * (die.number(dw.AT_DATA_MEMBER_LOCATION) or 0)
        elif locations := die.locations(dw.AT_DATA_MEMBER_LOCATION):
            ops = locations[0].ops
            if len(ops) == 1 and ops[0].code == dw.OP_PLUS_UCONST:
                offset = 8 * ops[0].a
            else:
                locate = partial(_locate, ops)
        bits = die.number(dw.AT_BIT_SIZE)
        if bits is not None:
            bits = min(bits, 8 * _LARGEST_SCALAR)
            offset += die.number(dw.AT_DATA_BIT_OFFSET) or 0
            if (from_top := constant(die, dw.AT_BIT_OFFSET, self._order)) is not None:
                # DWARF 4 counts from the most significant bit of the unit that holds the field.
                from_top -= from_top >> 63 << 64 if from_top > 0 else 0
                unit = 8 * (die.number(dw.AT_BYTE_SIZE) or type.size or 0)
                offset += unit - from_top - bits if self._order == "little" else from_top
        name = type.plain.name if is_base else die.name or ""
        # The variables that a lambda captures are artificial too, but worth seeing.
        artificial = name.startswith(("_vptr.", "_vptr$"))
        return Member(name, type, offset, bits, is_base, artificial, locate)

    def _defined_elsewhere(self, die: Die, language: str | None) -> Layout:
        name = self._name_of(die) if die.name else ""
        if name.startswith(_STRING) and name.endswith(">") and ", std::allocator<" in name:
            character = name.removeprefix(_STRING).partition(",")[0]
            if layout := _string_layout(character, self._word_size, self._model):
                return layout
        for reader, other in self._definitions(name, self._module) if name else ():
            if other.tag in RECORD_TAGS and reader._name_of(other) == name:
                return reader.read(other, language).layout
        return Layout(None)


def _locate(ops: Ops, target: Target, address: int) -> int:
    return target.member_address(ops, address)


def _basic(die: Die, model: DataModel) -> Type:
    encoding, name = die.number(dw.AT_ENCODING), die.name or _UNKNOWN.name
    size = die.number(dw.AT_BYTE_SIZE) or 0
    if size == 0:
        return types.Record(name, lambda: Layout(0))
    kind = _ENCODINGS.get(encoding or 0, Kind.OPAQUE) if size <= _LARGEST_SCALAR else Kind.OPAQUE
    is_character = (encoding in _CHARACTERS or name == "wchar_t") and size in (1, 2, 4)
    type = types.Basic(_SPELLINGS.get(name, name), kind, size, encoding in _SIGNED, is_character)
    type.long_double = model.long_double
    type.alignment = model.alignments.get(size // 2 if kind is Kind.COMPLEX else size)
    return type


_SPELLINGS = {
    "short int": "short",
    "short unsigned int": "unsigned short",
    "long int": "long",
    "long unsigned int": "unsigned long",
    "long long int": "long long",
    "long long unsigned int": "unsigned long long",
    "__int128 unsigned": "unsigned __int128",
}
"""GCC's names for C's types, as people write them."""


def _string_layout(character: str, word: int, model: DataModel) -> Layout | None:
    """clang only declares std::string, since libstdc++ instantiates it. The ABI fixes the rest."""
    size = {"char": 1, "char8_t": 1, "char16_t": 2, "char32_t": 4, "wchar_t": 4}.get(character)
    if size is None:
        return None
    signed = model.char_is_signed if character == "char" else character == "wchar_t"
    element = types.Basic(character, Kind.INT, size, signed, True)
    members = [
        Member("_M_dataplus", types.Pointer(element, word), 0),
        Member("_M_string_length", types.integer(word, False), 8 * word),
        Member("_M_local_buf", types.Array(element, 16 // size), 16 * word),
    ]
    return Layout(2 * word + 16, members, [element])
