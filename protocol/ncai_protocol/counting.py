"""Holds a request to the limits on nesting and values before any of it is built.

A megabyte of empty maps costs 76 MB once decoded, and the decoders' own limits are per container.
Both scans stop quietly at malformed input: the decoder fails no later than they stopped.
"""

import re

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.limits import NESTING_DEPTH, REQUEST_VALUES

_MSGPACK_OPENERS = bytes((*range(0x80, 0xA0), *range(0xDC, 0xE0)))
_FIXED_SIZES = (
    {0xCA: 4, 0xCB: 8}  # floats
    | {0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8, 0xD0: 1, 0xD1: 2, 0xD2: 4, 0xD3: 8}  # integers
    | {0xA0 + size: size for size in range(32)}  # short strings
)
_LENGTH_WIDTHS = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}  # bin and str
_COUNT_WIDTHS = {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}  # arrays and maps
_EXTENSIONS = frozenset((*range(0xC7, 0xCA), *range(0xD4, 0xD9)))

# The closing quote is optional, so that an unterminated string is scanned once.
_JSON_TOKEN = re.compile(
    rb'(?P<string>"[^"\\]*+(?:\\.[^"\\]*+)*+"?)|(?P<empty>[\[{]\s*+[\]}])'
    rb"|(?P<open>[\[{])|(?P<close>[\]}])|(?P<comma>,)",
    re.DOTALL,
)


def check_msgpack(frame: memoryview) -> None:
    if _plainly_within(frame, _MSGPACK_OPENERS):
        return
    position, values = 0, 1
    awaited = [1]
    while awaited and position < len(frame):
        tag = frame[position]
        position += 1
        awaited[-1] -= 1
        if 0x80 <= tag < 0xA0 or tag in _COUNT_WIDTHS:
            width = _COUNT_WIDTHS.get(tag, 0)
            count = int.from_bytes(frame[position : position + width]) if width else tag & 0x0F
            position += width
            values += count
            _check(len(awaited), values)
            awaited.append(2 * count if tag < 0x90 or tag >= 0xDE else count)
        elif width := _LENGTH_WIDTHS.get(tag, 0):
            position += width + int.from_bytes(frame[position : position + width])
        elif tag in _EXTENSIONS:
            return
        else:
            position += _FIXED_SIZES.get(tag, 0)
        while awaited and not awaited[-1]:
            awaited.pop()


def check_json(frame: memoryview) -> None:
    if _plainly_within(frame, b"[{"):
        return
    depth, values, leaves = 0, 1, 0
    for token in _JSON_TOKEN.finditer(frame):
        match token.lastgroup:
            case "open":
                depth += 1
                values += 1
            case "close":
                depth -= 1
            case "comma":
                values += 1
            case kind:
                leaves += 1
                if kind == "empty":
                    _check(depth + 1, values)
        _check(depth, values)
        if depth <= 0 or leaves > 2 * values:
            return


def _plainly_within(frame: memoryview, openers: bytes) -> bool:
    """Every value takes a byte, and every level an opener, so most requests need no scan."""
    size = len(frame)
    return (
        size <= REQUEST_VALUES
        and size - len(frame.tobytes().translate(None, openers)) <= NESTING_DEPTH
    )


def _check(depth: int, values: int) -> None:
    if depth > NESTING_DEPTH:
        raise RpcError(
            Code.LIMIT_EXCEEDED,
            f"the request nests deeper than {NESTING_DEPTH} levels",
            limit=NESTING_DEPTH,
        )
    if values > REQUEST_VALUES:
        raise RpcError(
            Code.LIMIT_EXCEEDED,
            f"the request holds more than {REQUEST_VALUES} values; split it",
            limit=REQUEST_VALUES,
        )
