"""The places in libcoreclr.so at which it would notify a native debugger.

It passes one whenever it has compiled a method or found its ReadyToRun code, before the call goes
on, and another before it enters a `catch`. Asking for the notifications would mean changing the
target, so we only stop where it looks whether anyone has asked. The library is stripped, but
each notification is built on the stack from a published number and two arguments.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.arch.machine import Cpu
from ncai_server.target.module import Module
from ncai_server.target.view import View

_LARGEST_CODE = 64 << 20
_LONGEST_PROLOGUE = 48
_LONGEST_CHECK = 160
_PROLOGUE = b"\x55\x48\x89\xe5"
_SENT = rb"\x48\x8d\x7d.\xbe\x03\0\0\0\xe8"
"""`lea rdi, [rbp+n]`, `mov esi, 3`, `call`."""
_COMPILED = re.compile(rb"\x48\xc7\x45.\x08\0\0\0\x48\x89\x7d.\x48\x89\x75." + _SENT, re.DOTALL)
_CATCHING = re.compile(
    rb"\x48\xc7\x45.\x07\0\0\0\x48\x89\x7d.\x89\xf0\x48\x89\x45." + _SENT, re.DOTALL
)
_IF_ASKED = re.compile(rb"\x74\x0b([\x48\x4c]\x89.)([\x48\x4c]\x89.)\xe8(.{4})", re.DOTALL)
"""`je` past `mov rdi, method`, `mov rsi, code`, `call`."""
_IF_ANYONE = re.compile(rb"\x48\x83(?:\x7d.|\xbd.{4})\0\x74(.)", re.DOTALL)
"""`cmp qword [rbp+n], 0`, `je`."""
_RSI, _RDI = 6, 7
_PRESERVED = {3: "rbx", 12: "r12", 13: "r13", 14: "r14", 15: "r15"}
_FEWEST_SITES = 2
"""One for the JIT, and one for ReadyToRun."""


class Site(NamedTuple):
    """The registers that hold the MethodDesc and the address of its new code."""

    method: str
    code: str


class Notices(NamedTuple):
    compiled: dict[int, Site]
    """Empty unless every one of them has been understood."""
    catching: int | None
    """A function whose arguments are a MethodDesc and the offset of a handler in its code."""


def find(view: View, module: Module) -> Notices:
    if view.machine.arch.name != "x86_64" or len(module.code) != 1:
        return Notices({}, None)
    start = module.bias + module.code[0].address
    code = view.read(start, min(module.code[0].size, _LARGEST_CODE))
    notifier, catching = _function(code, _COMPILED), _function(code, _CATCHING)
    sites = {} if notifier is None else _sites(view.machine, code, notifier)
    return Notices(
        {start + offset: site for offset, site in sites.items()},
        None if catching is None else start + catching,
    )


def _function(code: bytes, body: re.Pattern[bytes]) -> int | None:
    matches = [match.start() for match in body.finditer(code)]
    if len(matches) != 1:
        return None
    entry = code.rfind(_PROLOGUE, max(matches[0] - _LONGEST_PROLOGUE, 0), matches[0])
    return entry if entry >= 0 else None


def _sites(machine: Cpu, code: bytes, notifier: int) -> dict[int, Site]:
    sites = {}
    for call in _calls(code, notifier):
        method, new = _source(call[1], _RDI), _source(call[2], _RSI)
        checks = _IF_ANYONE.finditer(code, max(call.start() - _LONGEST_CHECK, 0), call.start())
        at = next((c.start() for c in checks if c.end() + c[1][0] == call.end()), None)
        if not (method and new and at and _keeps(machine, code[at : call.start()], method, new)):
            return {}
        sites[at] = Site(method, new)
    return sites if len(sites) >= _FEWEST_SITES else {}


def _calls(code: bytes, function: int) -> Iterator[re.Match[bytes]]:
    for match in _IF_ASKED.finditer(code):
        if match.end() + struct.unpack("<i", match[3])[0] == function:
            yield match


def _source(move: bytes, destination: int) -> str | None:
    prefix, _, operands = move
    if operands & 0o307 != 0o300 | destination:
        return None
    return _PRESERVED.get((prefix & 4) << 1 | operands >> 3 & 7)


def _keeps(machine: Cpu, code: bytes, *registers: str) -> bool:
    """Whether those bytes are whole instructions, none of which changes one of the registers."""
    parts = "|".join("[re]?b[xlh]" if name == "rbx" else f"{name}[dwb]?" for name in registers)
    written = re.compile(rf"\w+\s+({parts})\b")
    instructions = list(machine.disassemble(code, 0, "intel"))
    is_whole = bool(instructions) and instructions[-1].end == len(code)
    return is_whole and all(each.valid and not written.match(each.text) for each in instructions)
