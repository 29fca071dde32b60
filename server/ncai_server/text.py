"""Text from a target, which need not be UTF-8."""


def decode(raw: bytes) -> str:
    """Bytes that are not UTF-8 become `\\xNN`, as the protocol says."""
    return raw.decode("utf-8", "backslashreplace")
