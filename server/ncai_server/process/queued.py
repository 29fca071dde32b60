"""The faults that a stopped thread has raised, and has not stopped for yet."""

from bisect import bisect_left

from ncai_server.linux import procfs, ptrace, signals
from ncai_server.linux.signals import SignalInfo

_BATCH = 64
_LONGEST_QUEUE = 1 << 24


def queued_faults(tid: int) -> list[SignalInfo]:
    """The kernel walks the queue from its head for each entry, so a long one is not read whole.

    .NET 8 sends a thread that holds up a collection a thousand real-time signals a second.
    """
    infos = _peek(tid, 0, _BATCH)
    if len(infos) == _BATCH:
        infos = _latest(tid)
    return [info for info in infos if info.number in signals.FAULTS and info.code > 0]


def _latest(tid: int) -> list[SignalInfo]:
    """As many as it takes to have every pending fault, each of which is queued just once."""
    pending = int(procfs.status_fields(tid)[b"SigPnd"][0], 16)
    missing = {number for number in signals.FAULTS if pending & signals.bit(number)}
    if not missing:
        return []
    end = bisect_left(range(_LONGEST_QUEUE), True, key=lambda index: not _peek(tid, index, 1))
    infos: list[SignalInfo] = []
    while missing and end:
        start = max(end - _BATCH, 0)
        batch = _peek(tid, start, end - start)
        missing -= {info.number for info in batch}
        infos, end = batch + infos, start
    return infos


def _peek(tid: int, start: int, most: int) -> list[SignalInfo]:
    return [SignalInfo.parse(raw) for raw in ptrace.queued_siginfos(tid, start, most)]
