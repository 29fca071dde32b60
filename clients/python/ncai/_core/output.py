"""What a launched program has written to one stream."""

KEPT_BYTES = 64 << 20


class Output:
    """Keeps the latest `KEPT_BYTES`, and a cursor for reading up to a text."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.dropped = 0
        self._cursor = 0

    def append(self, data: bytes) -> None:
        self.data += data
        if (excess := len(self.data) - KEPT_BYTES) > 0:
            del self.data[:excess]
            self.dropped += excess
            self._cursor = max(0, self._cursor - excess)

    @property
    def total(self) -> int:
        return self.dropped + len(self.data)

    def take_through(self, text: bytes, searched: int) -> bytes | None:
        """From the cursor through `text`, which the stream's first `searched` bytes lack."""
        start = max(self._cursor, searched - self.dropped - len(text))
        if (found := self.data.find(text, start)) < 0:
            return None
        start, self._cursor = self._cursor, found + len(text)
        return bytes(self.data[start : self._cursor])
