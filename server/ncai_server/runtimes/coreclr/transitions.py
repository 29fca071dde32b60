"""What a thread's own records say of its stack, where the stack alone does not."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.coreclr.code import Code
from ncai_server.runtimes.coreclr.dac import Dac, ManagedThread
from ncai_server.runtimes.interface import UnreadableError

_WORD = 8
_THREAD_SIZE = 2048
"""No more than this of a `Thread` is searched."""
# An InlinedCallFrame: the next record, then the caller's stack pointer, address and frame pointer.
_RECORD = struct.Struct("<8xQ8xQQQ")
_MOST_RECORDS = 1 << 14


class CallOut(NamedTuple):
    """A managed frame that is in a P/Invoke."""

    pc: int
    sp: int
    fp: int


class Transitions:
    def __init__(self, access: Dac, code: Code) -> None:
        self._dac = access
        self._code = code
        self._memory = code.memory

    def diverted_from(self, slot: int) -> int | None:
        """The return address that was in a slot which the runtime has hijacked.

        Where a `Thread` keeps it is not published, but the slot's address is in the next word.
        """
        wanted = slot.to_bytes(_WORD, "little")
        for thread in self._threads:
            data = self._memory.view.read(thread.address, _THREAD_SIZE)
            for at in range(_WORD, len(data), _WORD) if wanted in data else ():
                if data[at : at + _WORD] == wanted:
                    pc = int.from_bytes(data[at - _WORD : at], "little")
                    if self._is_return(pc):
                        return pc
        return None

    def call_out_above(self, sp: int) -> CallOut | None:
        """The nearest on that stack."""
        index = bisect_right(self._stacks, sp, key=lambda stack: stack.start) - 1
        stack = self._stacks[index] if index >= 0 else range(0)
        for thread in self._threads if sp in stack else ():
            if thread.frame in stack:
                with suppress(UnreadableError):
                    calls = self._calls_out(thread.frame, stack)
                    if found := next((each for each in calls if each.sp > sp), None):
                        return found
        return None

    def _calls_out(self, record: int, stack: range) -> Iterator[CallOut]:
        """A record of another kind does not pass for one: the stack has to agree with it."""
        for _ in range(_MOST_RECORDS):
            following, sp, noted, fp = _RECORD.unpack(self._memory.read(record, _RECORD.size))
            if stack.start < sp <= record < fp < stack.stop and noted:
                pc, caller = self._memory.word(sp - _WORD), self._code.header_at(noted)
                if caller and self._is_return(pc) and self._code.header_at(pc - 1) == caller:
                    yield CallOut(pc, sp, fp)
            if not record < following < stack.stop:
                return
            record = following

    def _is_return(self, pc: int) -> bool:
        view = self._memory.view
        is_call = 0 < pc < 1 << 63 and view.machine.frames.follows_call(view.read, pc)
        return is_call and self._code.header_at(pc - 1) is not None

    @cached_property
    def _threads(self) -> list[ManagedThread]:
        return [thread for thread in self._dac.threads() if thread.os_id]

    @cached_property
    def _stacks(self) -> list[range]:
        """Guard pages keep each in a region of its own."""
        return [range(each.start, each.end) for each in self._memory.view.regions()]
