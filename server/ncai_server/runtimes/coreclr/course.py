"""What steps need to know of .NET's code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ncai_server.runtimes.coreclr import points
from ncai_server.runtimes.coreclr.dac import Tier
from ncai_server.runtimes.coreclr.methods import Method
from ncai_server.runtimes.steering import Body, Course

if TYPE_CHECKING:
    from ncai_server.runtimes.coreclr.runtime import CoreClr
    from ncai_server.runtimes.coreclr.steering import CoreClrSteering

_STARTS_ASYNC = re.compile(r"System\.Runtime\.CompilerServices\.\w*MethodBuilder\w*(`1)?\.Start")
_PATCHPOINT = re.compile(
    rb"(\x7f.|\x0f\x8f.{4})\x48\x8d(\x7d.|\xbd.{4})(\xbe.{4}|\x33\xf6)\Z", re.DOTALL
)
"""Before the call that a loop makes when its counter runs out: `jg`, `lea rdi`, `mov esi`."""
_LONGEST_PATCHPOINT = 18
_HANDLER_PROLOGUE = re.compile(
    rb"(\x41?[\x50-\x57]|\x48\x83\xec.|\x48\x81\xec.{4}|\xc5\xf8\x77)*"
    # .NET 8 has the handler find its method's frame pointer. Later ones hand it over.
    rb"(\x48\x8b(\x2f|\x6f.|\xaf.{4})\x48\x89(\x2c\x24|\x6c\x24.|\xac\x24.{4})"
    rb"(\x48\x8d(\x6d.|\xad.{4}))?)?",
    re.DOTALL,
)
_LONGEST_PROLOGUE = 64


class CoreClrCourse(Course):
    def __init__(self, runtime: CoreClr, steering: CoreClrSteering) -> None:
        self._runtime = runtime
        self._steering = steering

    def body(self, address: int) -> Body | None:
        code = self._runtime.inspect().code
        if not (header := code.header_at(address)):
            return None
        span = range(header.start, header.start + header.size)
        if not (compiled := code.compiled_at(address)):
            return Body(span, {}, passes_on=True)
        if _passes_on(compiled.method):
            return Body(span, {}, passes_on=True)
        return Body(span, points.statements(compiled))

    def is_own(self, address: int) -> bool:
        return address in self._runtime.module

    def catching(self) -> int | None:
        return self._steering.notices.catching

    def handlers(self, arguments: Sequence[int]) -> set[int]:
        """The runtime does not say in which compilation, but few have a handler at one offset."""
        look, desc, offset = self._runtime.inspect(), arguments[0], arguments[1] & 0xFFFFFFFF
        found = set()
        for version in look.dac.versions(desc):
            entry = version.address + offset
            header = look.code.header_at(entry)
            is_within = header and header.start == version.address
            function = look.code.function_at(entry) if is_within else None
            if function and function.code.start == entry:
                prologue = _HANDLER_PROLOGUE.match(
                    self._runtime.view.read(entry, _LONGEST_PROLOGUE)
                )
                found.add(entry + (prologue.end() if prologue else 0))
        return found

    def may_replace(self, call: int) -> bool:
        before = self._runtime.view.read(call - _LONGEST_PATCHPOINT, _LONGEST_PATCHPOINT)
        return bool(_PATCHPOINT.search(before))

    def replacements(self, call: int) -> set[int]:
        look = self._runtime.inspect()
        header = look.code.header_at(call)
        versions = look.dac.versions(header.method) if header else []
        return {each.address for each in versions if each.tier is Tier.OSR}


def _passes_on(method: Method) -> bool:
    """An async method starts its body, which is another method, by way of the framework."""
    assembly, token = method.assembly, method.token
    if not assembly or not token:
        return False
    is_native = assembly.il_size(token) is None
    is_kickoff = assembly.pdb is not None and assembly.pdb.move_next_of(token) is not None
    return is_native or is_kickoff or bool(_STARTS_ASYNC.fullmatch(method.function))
