"""The jumps that can stand at a patch, and where each can lead.

Displaced instructions start among the bytes of the jump's displacement, and something unknown may
branch to one. So that byte must be a trap, which limits where the trampoline can be. As the top
byte, a trap means 850 MB below, where a program at a fixed address has nothing. There are two ways
round that: idle prefixes move the displacement along, or the byte keeps its value, which leaves
that last instruction whole where it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.arch.probes import Patch

LENGTH = 5
MOST_PREFIXES = 3

_TRAP, _OPCODE, _PREFIX = 0xCC, b"\xe9", b"\x2e"
_ALIGNMENT = 16
_HALF = 1 << 31


class Jump(NamedTuple):
    prefixes: int
    lowest: int
    """The lowest address that a displacement can give. The rest is about distances from there."""
    mask: int
    fixed: int

    def first(self, low: int) -> int | None:
        """The lowest address that it can lead to, from `low` on."""
        _, lowest, mask, fixed = self
        distance = max((low if mask else low + -low % _ALIGNMENT) - lowest, 0)
        if wrong := (distance ^ fixed) & mask:
            below = (1 << wrong.bit_length()) - 1
            if fixed & below > distance & mask & below:
                distance &= ~below
            else:
                distance = (distance | mask | below) + 1
            distance = distance & ~mask | fixed
        return lowest + distance if distance < 2 * _HALF else None

    def to(self, address: int) -> bytes | None:
        distance = address - self.lowest
        if not 0 <= distance < 2 * _HALF or distance & self.mask != self.fixed:
            return None
        return _PREFIX * self.prefixes + _OPCODE + (distance ^ _HALF).to_bytes(4, "little")


def jumps(patch: Patch) -> Iterator[Jump]:
    """The shortest first."""
    inner = [each for each in patch.instructions if each.address > patch.start]
    for prefixes in range(MOST_PREFIXES + 1 if inner else 1):
        end = patch.start + prefixes + LENGTH
        places = [each.address - (end - 4) for each in inner]
        if end > patch.end or not all(0 <= place < 4 for place in places):
            continue
        mask = sum(0xFF << 8 * place for place in places)
        fixed = sum(_TRAP << 8 * place for place in places)
        yield Jump(prefixes, end - _HALF, mask, fixed ^ _HALF & mask)
        if 3 in places:
            kept = fixed & 0xFFFFFF | inner[-1].raw[0] << 24
            yield Jump(prefixes, end - _HALF, mask, kept ^ _HALF)
