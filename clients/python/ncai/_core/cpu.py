"""What a client must know of a target's CPU to make numbers of its bytes."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Cpu(NamedTuple):
    """The defaults are for older servers, which debug x86-64 alone and do not say."""

    arch: str = "x86_64"
    word_size: int = 8
    byte_order: Literal["little", "big"] = "little"

    def after(self, news: Mapping[str, Any]) -> "Cpu":
        """Given a session's description, or an `exec` event."""
        return Cpu(
            news.get("arch", self.arch),
            news.get("wordSize", self.word_size),
            news.get("byteOrder", self.byte_order),
        )

    def unsigned(self, word: int) -> int:
        return word % (1 << 8 * self.word_size)

    def signed(self, word: int) -> int:
        """A register that is wider than a word is left as it is."""
        bits = 8 * self.word_size
        return word - (1 << bits) if word >> bits - 1 == 1 else word

    def number(self, data: bytes, *, signed: bool = False) -> int:
        return int.from_bytes(data, self.byte_order, signed=signed)
