"""What this layer needs to know of a target."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

from ncai_server.arch.machine import Cpu
from ncai_server.linux.procfs import Region
from ncai_server.symbols.files import Home


class Candidate(NamedTuple):
    file: BinaryIO
    is_mapped: bool | None
    """Whether it is the very file that is mapped. None if that is not known."""


class View(Protocol):
    @property
    def machine(self) -> Cpu: ...

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, as the program put them there."""

    def regions(self) -> list[Region]: ...

    def auxiliary_vector(self) -> dict[int, int]: ...

    def files(self, region: Region) -> Iterator[Candidate]:
        """Files that may be the one mapped there, the surest first."""

    def home(self, region: Region) -> Home | None:
        """The file system, of the target's, in which that file and its debug files belong."""

    def open_file(self, path: bytes) -> int:
        """A descriptor, which the caller closes, of a regular file in the target's root.

        Raises OSError. A relative path starts from that root too.
        """


def read_word(view: View, address: int) -> int:
    """Zero if it is not mapped."""
    arch = view.machine.arch
    return int.from_bytes(view.read(address, arch.word_size), arch.byte_order)
