"""A system call's arguments as text, from python-ptrace's prototypes and tables of flags."""

import errno
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ncai_server.linux import signals
from ncai_server.linux.syscalls import Call, Reader

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    from ptrace.syscall import FILENAME_ARGUMENTS, SYSCALL_PROTOTYPES
    from ptrace.syscall.linux_constants import SYSCALL_ARG_DICT
    from ptrace.syscall.syscall_argument import ARGUMENT_CALLBACK

_SHOWN_BYTES = 64
_LONGEST_PATH = 4096
_SHOWN_STRINGS = 32
_LARGEST_ERRNO = 4095
_AT_FDCWD = -100

_SENDS = frozenset({"write", "pwrite64", "sendto"})
_RECEIVES = ("read", "pread64", "recvfrom", "getrandom", "readlink", "readlinkat")
_BUFFERS = ("buf", "buff", "ubuf")
_UNKNOWN = tuple(("long", f"argument{n}") for n in range(1, 7))
_NARROW = ("int", "pid_t", "clockid_t", "key_t")
_WIDE = ("loff_t", "u64")
_OWN_PROTOTYPES = {"_llseek": "llseek"}


def describe(call: Call, word_size: int, read: Reader) -> list[dict[str, Any]]:
    """At the call's entry."""
    known = (_OWN_PROTOTYPES.get(call.name, call.name), call.kind)
    prototype = next((SYSCALL_PROTOTYPES[n][1] for n in known if n in SYSCALL_PROTOTYPES), _UNKNOWN)
    values = list(call.arguments)
    for n, (kind, _) in enumerate(prototype):
        # A 32-bit CPU passes these in two registers.
        if word_size == 4 and kind in _WIDE and n + 1 < len(values):
            values[n] |= values.pop(n + 1) << 32
    return [
        {
            "name": own,
            "type": kind,
            "value": values[n],
            "text": _text(call.kind, kind, own, values[n:], word_size, read),
        }
        for n, (kind, own) in enumerate(prototype[: len(values)])
    ]


def completed(
    call: Call, arguments: list[dict[str, Any]], result: int, word_size: int, read: Reader
) -> dict[str, Any]:
    """The fields of its exit, with what it has put in a buffer."""
    if -_LARGEST_ERRNO <= result < 0:
        return {"arguments": arguments, "error": errno.errorcode.get(-result, str(-result))}
    if call.kind in _RECEIVES:
        arguments = [
            each | {"text": _buffer(read, each["value"], result)}
            if each["name"] in _BUFFERS
            else each
            for each in arguments
        ]
    return {"arguments": arguments, "result": result % (1 << 8 * word_size)}


def _text(
    call: str, kind: str, name: str, values: Sequence[int], word_size: int, read: Reader
) -> str:
    value = values[0]
    if "*" in kind:
        if not value:
            return "NULL"
        if name == "argv":
            return _strings(read, value, word_size)
        if call in _SENDS and name in _BUFFERS:
            return _buffer(read, value, values[1])
        if kind == "const char *" or (kind == "char *" and name in FILENAME_ARGUMENTS):
            return _string(read, value)
        return hex(value)
    bits = 32 if kind in _NARROW else 64 if kind in _WIDE else 8 * word_size
    number = (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    if name in ("dfd", "dirfd") and number == _AT_FDCWD:
        return "AT_FDCWD"
    if name in ("sig", "signum") and number in signals.NUMBERS:
        return signals.name(number)
    if known := SYSCALL_ARG_DICT.get(call, {}).get(name, {}).get(number):
        return str(known)
    if formatter := ARGUMENT_CALLBACK.get(call, {}).get(name):
        return str(formatter(SimpleNamespace(value=value % (1 << bits))))
    return hex(value) if name in ("addr", "start", "brk") else str(number)


def _quote(data: bytes, complete: bool) -> str:
    # With a double quote in it, Python picks single ones and escapes just what C would.
    inner = repr(b'"' + data)[3:-1].replace("\\'", "'").replace('"', '\\"')
    return f'"{inner}"' if complete else f'"{inner}"...'


def _buffer(read: Reader, address: int, size: int) -> str:
    data = read(address, min(size, _SHOWN_BYTES))
    return _quote(data, len(data) == size) if data or not size else hex(address)


def _string(read: Reader, address: int) -> str:
    text, end, _ = read(address, _LONGEST_PATH).partition(b"\0")
    return _quote(text, bool(end)) if text or end else hex(address)


def _strings(read: Reader, address: int, word: int) -> str:
    shown: list[str] = []
    for index in range(_SHOWN_STRINGS):
        if not (pointer := int.from_bytes(read(address + index * word, word), "little")):
            return f"[{', '.join(shown)}]"
        shown.append(_string(read, pointer))
    return f"[{', '.join(shown)}, ...]"
