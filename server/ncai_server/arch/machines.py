"""The CPUs whose processes can be debugged live."""

from ncai_server.arch.machine import Machine
from ncai_server.arch.x86_64.machine import MACHINE as X86_64

_ELF_64, _EM_X86_64 = 2, 62
_BY_CLASS_AND_MACHINE = {(_ELF_64, _EM_X86_64): X86_64}

IDENTIFYING_BYTES = 20


def for_elf(header: bytes) -> Machine | None:
    """The machine that runs the program whose file starts with `header`."""
    return _BY_CLASS_AND_MACHINE.get((header[4], int.from_bytes(header[18:20], "little")))
