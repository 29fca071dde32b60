"""Compares a string in the target with a literal."""

from ncai_server.arch import ir
from ncai_server.values.compiling import nodes, operands, places
from ncai_server.values.expressions.arithmetic import COMPARISONS
from ncai_server.values.types import Kind
from ncai_server.values.value import Value

_LONGEST = 256


def compared(name: str, value: Value, literal: bytes) -> ir.Node:
    """`value` is on the left. A null pointer is less than any string."""
    value = operands.referent(value)
    type = value.type
    is_text = type.kind in (Kind.POINTER, Kind.ARRAY) and type.target.is_character
    if not is_text or type.target.size != 1 or type.language == "rust":
        raise ir.UnfitError(f"a probe cannot compare {type.name} with a string")
    if len(literal) > _LONGEST:
        raise ir.UnfitError("its string is too long")
    is_array = type.kind is Kind.ARRAY
    text = value if is_array else operands.pointee(value)
    memory = places.memory_of(text)
    if memory is None:
        raise ir.UnfitError("its string is not in memory")
    # A string that fills its array has no NUL.
    count = min(len(literal) + 1, (type.count if is_array else None) or _LONGEST + 1)
    outcome = _outcome(name, places.at(value.target, type, memory.address, False), count, literal)
    if memory.checked:
        # These span two pages at most, so all between them can be read too.
        for offset in {0, count - 1}:
            outcome = nodes.after(ir.Load(nodes.add(memory.address, offset), 1), outcome)
    else:
        outcome = nodes.after(memory.address, outcome)
    if is_array:
        return outcome
    return nodes.choice(memory.address, outcome, nodes.const(COMPARISONS[name](0, 1)))


def _outcome(name: str, text: Value, count: int, literal: bytes) -> ir.Node:
    """From the first `count` bytes."""
    prefix = literal[:count].partition(b"\0")[0]
    wanted = (prefix + b"\0")[:count]
    outcome: ir.Node = nodes.const(COMPARISONS[name](prefix, literal))
    width = 8 if name in ("==", "!=") else 1
    for start in reversed(range(0, len(wanted), width)):
        chunk = wanted[start : start + width]
        actual = places.read(text, 8 * start, 8 * len(chunk))
        expected = ir.Const(int.from_bytes(chunk, "little"))
        differing: ir.Node = nodes.const(name == "!=")
        if width == 1:
            differing = nodes.comparison(name, actual, expected, signed=False)
        outcome = nodes.choice(nodes.binary("eq", actual, expected), outcome, differing)
    return outcome
