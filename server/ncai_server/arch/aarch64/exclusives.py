"""Finds the `ldxr` to `stxr` sequence that an instruction is part of."""

import re
from collections.abc import Sequence

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import SIZE
from ncai_server.arch.aarch64.instructions import disassemble
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow
from ncai_server.arch.quirks import Exclusive

_LONGEST = 16
_REGISTER = re.compile(r"\b[wx](\d+)\b")
_ONLY_READ = ("cmp", "cmn", "ccmp", "tst", "b.", "cb", "tb", "nop", "stx", "stlx")
_WRITE_THEIR_FIRST = ("mov", "add", "sub", "and", "orr", "eor", "bic", "orn", "mvn", "uxt", "sxt")


def exclusive_at(read: Read, pc: int) -> Exclusive | None:
    if pc % SIZE:
        return None
    before = encoding.words_before(read, pc + SIZE, _LONGEST + 2)
    back = next((n for n, w in enumerate(reversed(before)) if encoding.loads_exclusively(w)), None)
    if back is None:
        return None
    load = pc - back * SIZE
    words = encoding.unpack(read(load, (_LONGEST + 2) * SIZE))
    count = next((n for n, w in enumerate(words[:-1], 1) if encoding.stores_exclusively(w)), 0)
    if not count or not all(map(_goes_somewhere_known, words[:count])):
        return None
    start, store, status = load, load + (count - 1) * SIZE, words[count - 1] >> 16 & 31
    retry = encoding.target_of(words[count], store + SIZE)
    again = None
    if retry is not None and encoding.is_conditional(words[count]) and _leads(read, retry, load):
        start, count = retry, count + 1
    elif _can_repeat(words[:count], load):
        again = load
    span = range(start, load + count * SIZE)
    targets = {encoding.target_of(word, load + n * SIZE) for n, word in enumerate(words[:count])}
    exits = frozenset(at for at in (*targets, span.stop) if at is not None and at not in span)
    return Exclusive(span, exits, store, f"x{status}", again) if pc in span else None


def _goes_somewhere_known(word: int) -> bool:
    flow = encoding.flow_of(word)
    return flow is Flow.PLAIN or (flow is Flow.JUMP and encoding.branch_field(word) is not None)


def _leads(read: Read, start: int, load: int) -> bool:
    """Whether the code runs straight from there to the load."""
    return 0 <= load - start <= 4 * SIZE and all(
        encoding.flow_of(word) is Flow.PLAIN for word in encoding.unpack(read(start, load - start))
    )


def _can_repeat(words: Sequence[int], address: int) -> bool:
    """Whether nothing before the store overwrites an input, or does more than compute."""
    inputs: set[str] = set()
    written: set[str] = set()
    for word, each in zip(words, disassemble(encoding.pack(*words), address, ""), strict=True):
        registers = _REGISTER.findall(each.text)
        if encoding.loads_exclusively(word):
            outputs = len(_REGISTER.findall(each.text.partition("[")[0]))
        elif each.text.startswith(_ONLY_READ):
            outputs = 0
        elif each.text.startswith(_WRITE_THEIR_FIRST) and not each.text.startswith("movk"):
            outputs = 1
        else:
            return False
        inputs.update(name for name in registers[outputs:] if name not in written)
        written.update(registers[:outputs])
    return not inputs & written
