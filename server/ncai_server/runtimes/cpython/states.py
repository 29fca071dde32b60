"""The runtime's lists of interpreters and of their thread states."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.cpython.layout import ACTIVE, Layout
from ncai_server.runtimes.interface import BusyError, UnreadableError
from ncai_server.target.view import View, read_word

_STATE = struct.Struct("<32Q")
_ATTEMPTS = 3
_MOST_STATES = 1 << 18
# Until 3.11 the state that is running is kept after the GIL, whose two mutexes vary in size.
_GIL_TO_CURRENT = {"x86_64": 216, "aarch64": 232}
_NEAR = 4096


class State(NamedTuple):
    """A `PyThreadState`. A thread has one for each interpreter that it has entered."""

    address: int
    interpreter: int
    before: int
    after: int
    ident: int
    """The `pthread_t` of the thread that it was made for. Another may borrow it."""
    native_id: int
    """Zero in 3.10."""
    cframe: int
    frame: int
    is_active: bool

    def is_for(self, thread_pointer: int) -> bool:
        """A `pthread_t` is the thread pointer on x86-64, and lies just below it on aarch64."""
        return 0 <= thread_pointer - self.ident < _NEAR


class Gil(NamedTuple):
    wait: range
    """Threads that want it sleep on a word in here."""
    holder: State


class States:
    """Threads may come and go while it reads, so it keeps no pages: a second try starts afresh."""

    def __init__(self, view: View, runtime: int, layout: Layout) -> None:
        self._view = view
        self._runtime = runtime
        self._at = layout
        self.problem: UnreadableError | None = None
        """Why `all` has only some of them."""

    @cached_property
    def interpreters(self) -> list[int]:
        """The main one first."""
        found: dict[int, None] = {}
        address = self._word(self._runtime + self._at.interpreters_head)
        while address and address not in found and len(found) < _MOST_STATES:
            found[address] = None
            address = self._word(address + self._at.interp_next)
        return list(reversed(found))

    @cached_property
    def all(self) -> list[State]:
        """Those of each interpreter, the newest first."""
        return [state for each in self.interpreters for state in self._of(each)]

    def again(self, state: State) -> State | None:
        """As it is now, unless it has been deleted."""
        now = self._read(state.address)
        if now is None or (now.interpreter, now.ident) != (state.interpreter, state.ident):
            return None
        at = self._at
        link = now.before + at.state_next if now.before else now.interpreter + at.threads_head
        return now if self._word(link) == now.address else None

    def has_dropped(self, thread_pointer: int) -> bool:
        """Shutting down begins by deleting the states of the threads that are still running."""
        main = self._word(self._runtime + self._at.main_thread)
        is_ending = self._word(self._runtime + self._at.finalizing)
        return bool(is_ending) and not 0 <= thread_pointer - main < _NEAR

    def held_gils(self) -> Iterator[Gil]:
        """One that is changing hands has no holder."""
        at, runtime = self._at, self._runtime
        if at.runtime_gil:
            gils = {runtime + at.runtime_gil}
        else:
            gils = {self._word(each + at.ceval_gil) for each in self.interpreters} - {0}
        for gil in gils:
            if self._word(gil + at.locked) & 0xFFFF_FFFF != 1:
                continue
            # A switch between interpreters that share the one GIL does not tell it so.
            field = _GIL_TO_CURRENT[self._view.machine.arch.name] if at.runtime_gil else 0
            holder = self._read(self._word(gil + (field or at.last_holder)))
            if holder and holder.is_active and self.again(holder):
                yield Gil(range(gil + at.cond, gil + at.mutex), holder)

    def _of(self, interpreter: int) -> list[State]:
        for _ in range(_ATTEMPTS):
            found: dict[int, State] = {}
            address, before, is_linked = self._word(interpreter + self._at.threads_head), 0, True
            while address and address not in found and len(found) < _MOST_STATES:
                state = self._read(address)
                if state is None or state.interpreter != interpreter:
                    break
                is_linked &= state.before == before
                found[address] = state
                address, before = state.after, address
            if is_linked and not address:
                break
        # A thread that stands between the two writes of an unlinking leaves the way forward whole.
        if address:
            self.problem = BusyError("CPython's list of threads is being changed, or is damaged")
        return list(found.values())

    def _read(self, address: int) -> State | None:
        data = self._view.read(address, _STATE.size) if 0 < address < 1 << 63 else b""
        if len(data) < _STATE.size:
            return None
        words, at = _STATE.unpack(data), self._at
        return State(
            address,
            words[at.state_interp >> 3],
            words[at.state_prev >> 3],
            words[at.state_next >> 3],
            words[at.thread_id >> 3],
            at.native_thread_id and words[at.native_thread_id >> 3],
            at.cframe and words[at.cframe >> 3],
            at.current_frame and words[at.current_frame >> 3],
            not at.status or bool(words[at.status >> 3] & ACTIVE),
        )

    def _word(self, address: int) -> int:
        return read_word(self._view, address) if address < 1 << 63 else 0
