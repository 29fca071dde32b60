"""Which release of .NET a runtime is."""

import re

from ncai_server.runtimes.interface import UnreadableError
from ncai_server.symbols import elf
from ncai_server.target.module import Module
from ncai_server.target.view import View

_KNOWN = range(8, 11)
# The third number is the patch, followed by two digits of the year.
_STAMP = re.compile(rb"@\(#\)Version (\d{1,3})\.(\d{1,3})\.(\d{1,6})\.\d")
_MOST_SEARCHED = 4 << 20


def release_of(view: View, module: Module) -> str | UnreadableError:
    """Such as `8.0.15`, or why its code and data are not to be interpreted."""
    if (cpu := view.machine.arch.name) != "x86_64":
        return UnreadableError(f".NET can be read only on x86_64, and this runtime is for {cpu}")
    for segment in reversed(module.segments):
        size = min(segment.size, _MOST_SEARCHED) if segment.flags & elf.PF_W else 0
        if size and (stamp := _STAMP.search(view.read(module.bias + segment.address, size))):
            major, minor, build = map(int, stamp.groups())
            release = f"{major}.{minor}.{build // 100}"
            if major in _KNOWN:
                return release
            return UnreadableError(
                f".NET {release} is not known to this server, which reads"
                f" {_KNOWN[0]} to {_KNOWN[-1]}"
            )
    return UnreadableError(f"{module.path} does not say which release of .NET it is")
