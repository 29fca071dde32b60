"""Copies a stopped process into a core file."""

import mmap
import os
from collections.abc import Sequence
from time import monotonic

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.dumping import layout, selection
from ncai_server.control.dumping.notes import notes
from ncai_server.control.dumping.output import write_at
from ncai_server.control.program import Program
from ncai_server.process.tasks import Task

_CHUNK = 256 << 10
_ZEROS = bytes(_CHUNK)
_E_MACHINE = 18


def write(
    program: Program, tasks: Sequence[Task], descriptor: int, files: bool, seconds: float
) -> int:
    """Returns the file's size. Memory is read as the program left it, without our patches."""
    deadline = monotonic() + seconds
    view, tid = program.view, tasks[0].tid
    word = view.machine.arch.word_size
    regions = [each for each in view.regions() if each.end < 1 << 63]
    pieces = list(selection.select(tid, regions, view.read, files))
    with open(f"/proc/{tid}/exe", "rb", buffering=0) as executable:
        machine = int.from_bytes(executable.read(_E_MACHINE + 2)[_E_MACHINE:], "little")
    described = notes(tasks, word, view.auxiliary_vector(), regions)
    front, offsets = layout.front(word, machine, described, pieces)
    write_at(descriptor, front, 0)
    os.ftruncate(descriptor, offsets[-1])
    buffer = memoryview(bytearray(_CHUNK))
    for piece, offset in zip(pieces, offsets, strict=False):
        for span in selection.filled(tid, piece):
            at = span.start
            while at < span.stop:
                size = min(_CHUNK, span.stop - at)
                # Unlike process_vm_readv, a plain read fails where it would have to wait.
                data = (
                    view.read(at, size)
                    if piece.may_block
                    else buffer[: program.sites.read_into(at, buffer[:size], tid)]
                )
                if not _ZEROS.startswith(data):
                    write_at(descriptor, data, offset + at - piece.region.start)
                # As in the kernel's cores, a page that cannot be read is left as zeros.
                at += len(data) or mmap.PAGESIZE
                if monotonic() > deadline:
                    message = f"the core takes more than the {seconds:g} s that a pause may last"
                    raise RpcError(Code.TIMEOUT, message)
    # A process that is killed meanwhile has no memory, which would pass for zeros.
    tasks[0].reload()
    _ = tasks[0].context
    return offsets[-1]
