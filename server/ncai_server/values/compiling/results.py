"""What a function has just returned, as IR."""

from ncai_server.arch import ir
from ncai_server.symbols.dwarf.die import Die
from ncai_server.target.module import Module
from ncai_server.values import returns
from ncai_server.values.compiling import Compiled, Locus, nodes
from ncai_server.values.target import NoValue
from ncai_server.values.value import Value


def result(locus: Locus, module: Module, function: Die) -> Compiled | None:
    """At a place that the module's function returns to. None if it returns nothing."""
    target, abi = locus.target, locus.target.machine.abi
    declared = returns.declared_result(target, module, function)
    if declared is None:
        return None
    if isinstance(declared, Value):
        return Compiled(declared.type, fixed=declared)
    type, is_rust = declared
    try:
        places = returns.places_of(abi, type, is_rust)
    except NoValue as error:
        return Compiled(type, fixed=Value.missing(target, type, error.why))
    if places is None:
        if abi.returned_address is None:
            return Compiled(type, fixed=Value.missing(target, type, returns.ADDRESS_IS_LOST))
        return Compiled(type, locus.register(abi.returned_address), checked=True)
    words: list[ir.Node] = [ir.FALSE] * -(-(type.size or 0) // 8)
    for offset, register, size in places:
        if register is None:
            continue
        index, start = divmod(offset, 8)
        if start + size > 8:
            raise ir.UnfitError(f"{type.name} is returned in a register that is wider than a word")
        part = nodes.extend(locus.register(register), 8 * size, signed=False)
        if start:
            part = ir.Binary("or", words[index], ir.Binary("shl", part, ir.Const(8 * start)))
        words[index] = part
    return Compiled(type, words=tuple(words))
