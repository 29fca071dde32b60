"""C's own types, as one CPU has them."""

from collections.abc import Mapping
from functools import cache

from ncai_server.arch.machine import Cpu
from ncai_server.values import types
from ncai_server.values.types import Alias, Basic, Kind, Type

_WIDE_FLOAT = 16


@cache
def builtins_of(cpu: Cpu) -> Mapping[str, Type]:
    """By the names in `types.BUILTINS`."""
    word, model = cpu.arch.word_size, cpu.abi.data
    # x87's ten bytes are padded to whole words.
    sizes = {"double": 8, "x87": 10 + -10 % word}
    own: list[Type] = [
        Basic("char", Kind.INT, 1, signed=model.char_is_signed, character=True),
        Basic("long double", Kind.FLOAT, sizes.get(model.long_double, _WIDE_FLOAT), signed=True),
    ]
    own[-1].long_double = model.long_double
    if word == types.INT.size:
        own += [Basic("long", Kind.INT, word, signed=True), Basic("unsigned long", Kind.INT, word)]
        own += [Alias(name, types.UNSIGNED_INT) for name in ("size_t", "uintptr_t")]
        own += [Alias(name, types.INT) for name in ("ssize_t", "intptr_t", "ptrdiff_t")]
        own += [Alias("int64_t", types.LONG_LONG), Alias("uint64_t", types.UNSIGNED_LONG_LONG)]
    return types.BUILTINS | {type.name: type for type in own}
