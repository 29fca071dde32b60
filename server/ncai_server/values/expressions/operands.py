"""What operators work on, and C's conversions between such things."""

from ncai_server.values import containers, types
from ncai_server.values.expressions.arithmetic import INT, Domain, Number, Undefined
from ncai_server.values.storage import ImplicitPointer
from ncai_server.values.target import NoValue, Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Mismatch, Value

# Looking up a member of an enum takes as long as the comparison that it is for.
_FLOAT, _INTEGER = Kind.FLOAT, Kind.INT


class Scalar:
    """A number that has been read or computed. It stays a Python number between operators."""

    __slots__ = ("number", "type", "why")

    def __init__(self, type: Type, number: Number | None, why: str = "") -> None:
        self.type = type
        self.number = number
        """None if it is not available; `why` then says why."""
        self.why = why


Operand = Scalar | Value


def as_value(operand: Operand, target: Target) -> Value:
    if isinstance(operand, Value):
        return operand
    if operand.number is None:
        return Value.missing(target, operand.type, operand.why)
    if isinstance(operand.number, float):
        return Value.of_float(target, operand.type, operand.number)
    return Value.of_int(target, operand.type, operand.number)


def as_scalar(operand: Operand) -> Scalar:
    """Reads it, as C does an operand: an array or a function stands for its address."""
    if isinstance(operand, Scalar):
        return operand
    if operand.type.kind is not _INTEGER or operand.bit_size:
        operand = scalar_form(operand)
    type = operand.type
    try:
        number = operand.to_float() if type.kind is _FLOAT else operand.to_int()
    except NoValue as error:
        return Scalar(type, None, error.why)
    return Scalar(type, number)


def operand_type(operand: Operand) -> Type:
    """A reference counts as what it refers to, and a bit field as an `int` if one can hold it."""
    type = operand.type
    bits = operand.bit_size if isinstance(operand, Value) else None
    if bits and type.kind is Kind.INT and bits < INT.bits + type.signed:
        return types.INT
    return type.target if type.kind is Kind.REFERENCE else type


def scalar_form(value: Value) -> Value:
    """The same as a value of a scalar type, without reading it where that can be helped."""
    value = value.referent()
    type, target = value.type, value.target
    if value.bit_size and type is not operand_type(value):
        try:
            return Value.of_int(target, types.INT, value.to_int())
        except NoValue as error:
            return Value.missing(target, types.INT, error.why)
    if type.kind in types.SCALAR:
        return value
    if type.kind in (Kind.ARRAY, Kind.FUNCTION):
        first = value.part(type.target, 0) if type.kind is Kind.ARRAY else value
        return address_of(first)
    if pointer := containers.pointer_in(value):
        return pointer
    if type.kind is Kind.OPAQUE:
        raise Mismatch(f"{type.name} is not a number; a cast says what to read it as")
    if why := value.unavailable:
        raise NoValue(why)
    raise Mismatch(f"{type.name} is not a number or a pointer")


def address_of(value: Value) -> Value:
    value = value.referent()
    try:
        return value.address_of()
    except NoValue as error:
        pointer = types.pointer_to(value.type, value.target.word_size)
        return Value.missing(value.target, pointer, error.why)


def domain_of(type: Type) -> Domain:
    bits = 8 * (type.size or 0)
    if not bits:
        raise Mismatch(f"the size of {type.name} is not known")
    # GCC stores an enum without negative members as unsigned, but those members are `int`s.
    is_word_enum = type.kind is Kind.ENUM and bits == INT.bits
    if is_word_enum and all(INT.includes(number) for _, number in type.enumerators):
        return INT
    return Domain(type.kind is Kind.FLOAT, bits, type.signed or type.kind is Kind.FLOAT)


def type_for(domain: Domain, *operands: Type) -> Type:
    """The type of a result: an operand's own if one will do, so that Rust's keep their names."""
    fitting = [
        type.plain
        for type in operands
        if type.kind in (Kind.INT, Kind.FLOAT) and not type.is_character
        if domain_of(type) == domain
    ]
    if fitting:
        return max(fitting, key=lambda type: type.name.count("long"))
    return types.integer(domain.bits // 8, domain.signed)


def converted(operand: Operand, type: Type, target: Target) -> Operand:
    """What a cast gives."""
    if isinstance(operand, Value):
        operand = operand.referent()
        # A symbol without debug information has an address and nothing else.
        if operand.type.kind is Kind.OPAQUE:
            return operand.part(type, 0)
        if operand.type.kind is Kind.RECORD and type.kind is Kind.RECORD:
            same = operand.type.plain.name == type.plain.name
            if part := operand.part(type, 0) if same else operand.base(type):
                return part
        if isinstance(operand.storage, ImplicitPointer) and type.kind is Kind.POINTER:
            return operand.part(type, 0)
    if type.kind not in types.SCALAR:
        raise Mismatch(f"{operand.type.name} cannot be converted to {type.name}")
    scalar = as_scalar(operand)
    if {scalar.type.kind, type.kind} == {Kind.FLOAT, Kind.POINTER}:
        raise Mismatch(f"{scalar.type.name} cannot be converted to {type.name}")
    number = scalar.number
    if number is None:
        return Scalar(type, None, scalar.why)
    if type.kind is Kind.BOOL:
        return Scalar(type, int(number != 0))
    if number and scalar.type.kind is type.kind is Kind.POINTER:
        number = _adjusted(Value.at(target, scalar.type.target, int(number)), type.target)
    return Scalar(type, domain_of(type).convert(number))


def _adjusted(pointee: Value, wanted: Type) -> int:
    """A base class need not be at the start of its object."""
    assert pointee.address is not None
    if pointee.type.kind is Kind.RECORD and wanted.kind is Kind.RECORD:
        if base := pointee.base(wanted):
            if base.address is None:
                raise Undefined(f"the base class cannot be found: {base.unavailable}")
            return base.address
        if path := types.path_to_base(wanted, pointee.type):
            if any(member.locate for member in path):
                raise Mismatch(f"{pointee.type.name} is a virtual base of {wanted.name}")
            return pointee.address - sum(member.bit_offset for member in path) // 8
    return pointee.address
