"""Compares a string in the target with a literal."""

from ncai_server.arch import ir
from ncai_server.values.compiling import library, nodes, places
from ncai_server.values.expressions.arithmetic import COMPARISONS
from ncai_server.values.target import Target
from ncai_server.values.types import Kind
from ncai_server.values.value import Value

_LONGEST = 256
_AHEAD = 2
"""How far the interpreter may read beyond a literal's length, and so fail."""
_SMALLEST_PAGE = 4096


def compared(name: str, value: Value, literal: bytes) -> ir.Node:
    """`value` is on the left. A null pointer is less than any string."""
    value = places.referent(value)
    type = value.type
    if len(literal) > _LONGEST:
        raise ir.UnfitError("its string is too long")
    if (run := library.run_in(value)) and run.is_text and run.type.size == 1:
        return _counted(name, run, literal, value.target)
    is_text = type.kind in (Kind.POINTER, Kind.ARRAY) and type.target.is_character
    if not is_text or type.target.size != 1 or type.language == "rust":
        raise ir.UnfitError(f"a probe cannot compare {type.name} with a string")
    is_array = type.kind is Kind.ARRAY
    text = value if is_array else places.pointee(value)
    memory = places.memory_of(text)
    if memory is None:
        raise ir.UnfitError("its string is not in memory")
    # A string that fills its array has no NUL.
    count = min(len(literal) + _AHEAD, (type.count if is_array else None) or _LONGEST + _AHEAD)
    prefix = literal[:count].partition(b"\0")[0]
    text = places.at(value.target, type, memory.address, checked=False)
    outcome = _matched(name, text, (prefix + b"\0")[:count], _answer(name, prefix, literal))
    if memory.checked:
        outcome = _if_readable(memory.address, count, outcome)
    else:
        outcome = nodes.after(memory.address, outcome)
    if is_array:
        return outcome
    return nodes.choice(memory.address, outcome, _answer(name, 0, 1))


def _counted(name: str, run: library.Run, literal: bytes, target: Target) -> ir.Node:
    if name not in ("==", "!="):
        raise ir.UnfitError("a probe can only tell whether a string object equals a literal")
    # A sound one's ends can be read, and so can all between them unless a whole page is there.
    text = places.at(target, run.type, run.first, checked=False)
    unequal = nodes.const(name == "!=")
    is_short = nodes.binary("ule", run.length, _SMALLEST_PAGE)
    far = nodes.after(ir.Load(nodes.add(run.first, len(literal)), 1), unequal)
    outcome = nodes.choice(
        nodes.binary("eq", run.length, len(literal)),
        _matched(name, text, literal, nodes.const(name == "==")),
        nodes.choice(is_short, unequal, far),
    )
    return nodes.provided(run.sound, outcome)


def _if_readable(address: ir.Node, count: int, outcome: ir.Node) -> ir.Node:
    """They span two pages at most, so the ends answer for all. Each check costs a search."""
    if count <= 8:
        return nodes.after(ir.Load(address, 1 << (count - 1).bit_length()), outcome)
    last = ir.Load(nodes.add(address, count - 1), 1)
    return nodes.after(ir.Load(address, 1), nodes.after(last, outcome))


def _matched(name: str, text: Value, wanted: bytes, outcome: ir.Node) -> ir.Node:
    """`outcome` if the text starts with those bytes. Otherwise the first difference decides."""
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


def _answer(name: str, left: object, right: object) -> ir.Node:
    return ir.TRUE if COMPARISONS[name](left, right) else ir.FALSE
