"""`.eh_frame` whose addresses count from the start of the code, as small JITs write it.

libdw takes that start to be 0, and has no way to be told another.
"""

from ncai_server.symbols.layout import ByteOrder

_TEXTREL_4, _PCREL_SDATA4 = (0x23, 0x2B), 0x1B
_PLAIN_CIE = b"\x01zR\0"
"""Its version, and an augmentation that has only the encoding of addresses."""
_NUMBERS_BEFORE_ENCODING = 4


def untie_from_text(data: memoryview, order: ByteOrder, distance: int) -> None:
    """Makes them count from where they are stored. `distance` is from the section to the code."""
    rewritten: set[int] = set()
    at = 0
    while 8 <= (length := int.from_bytes(data[at : at + 4], order)) <= len(data) - at - 4:
        body = data[at + 8 : at + 4 + length]
        if back := int.from_bytes(data[at + 4 : at + 8], order):
            if at + 4 - back in rewritten:
                start = int.from_bytes(body[:4], order) + distance - (at + 8)
                body[:4] = (start % (1 << 32)).to_bytes(4, order)
        elif _rewrite_encoding(body):
            rewritten.add(at)
        at += 4 + length


def _rewrite_encoding(cie: memoryview) -> bool:
    if cie[: len(_PLAIN_CIE)] != _PLAIN_CIE:
        return False
    numbers = 0
    for at in range(len(_PLAIN_CIE), len(cie)):
        if numbers < _NUMBERS_BEFORE_ENCODING:
            numbers += cie[at] < 0x80
        elif cie[at] in _TEXTREL_4:
            cie[at] = _PCREL_SDATA4
            return True
        else:
            break
    return False
