"""Text from a target, which need not be UTF-8."""

import re


def decode(raw: bytes) -> str:
    """Bytes that are not UTF-8 become `\\xNN`, as the protocol says."""
    return raw.decode("utf-8", "backslashreplace")


def encode(text: str) -> bytes:
    """Undoes `decode`, unless the bytes had such an escape spelt out in them."""
    return re.sub(rb"\\x([89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), text.encode())


def printable(text: str) -> str:
    """With escapes in place of control characters, line separators and direction overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
