"""A thread's Python frames, divided among the runs of the evaluation loop that execute them.

Each run keeps something in its own C frame: a `CFrame` until 3.12, and an entry frame since. Its
address, the run's anchor, says which native frame that is, with no need for symbols.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ncai_server.runtimes.cpython.layout import OWNED_BY_GENERATOR, OWNED_BY_LOOP, Layout
from ncai_server.runtimes.cpython.natives import Natives
from ncai_server.runtimes.cpython.states import State
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.memory import Memory
from ncai_server.unwind.frames import MOST_FRAMES

BYTE = struct.Struct("b")
_EXECUTING, _CREATED = 0, -2


class Run(NamedTuple):
    anchor: int
    frames: list[int]
    """Innermost first."""


class Runs:
    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self._at = layout

    def first_anchor(self, state: State) -> int | None:
        """None if the thread is running no Python code."""
        if not self._at.cframe:
            return next((run.anchor for run in self._by_entry_frames(state)), None)
        return None if state.cframe == state.address + self._at.root_cframe else state.cframe

    def of(self, state: State, natives: Natives) -> Iterator[Run]:
        """Innermost first."""
        if self._at.minor == 10:
            return self._by_counting(state, natives)
        return self._by_cframes(state, natives) if self._at.cframe else self._by_entry_frames(state)

    def _by_entry_frames(self, state: State) -> Iterator[Run]:
        frames: list[int] = []
        for frame in self._chain(state.frame, self._at.previous):
            if self._byte(frame + self._at.owner) >= OWNED_BY_LOOP:
                yield Run(frame, frames)
                frames = []
            else:
                frames.append(frame)
        if frames:
            raise self._memory.torn(f"the frame at {frames[-1]:#x} has no caller")

    def _by_cframes(self, state: State, natives: Natives) -> Iterator[Run]:
        for cframe in self._cframes(state):
            is_busy = natives.is_busy(cframe)
            frames = self._of_busy(cframe, state, natives) if is_busy else self._frames_of(cframe)
            yield Run(cframe, frames)

    def _of_busy(self, cframe: int, state: State, natives: Natives) -> list[int]:
        """The loop publishes a `CFrame` while that still has what earlier calls left there."""
        with suppress(UnreadableError):
            if (frames := self._frames_of(cframe)) and not self._is_popped(frames[0], state):
                return frames
        caller = natives.next_like(cframe) or state.address + self._at.root_cframe
        if self._memory.word(cframe + self._at.cframe_previous) != caller:
            raise self._memory.torn("the thread is entering or leaving the evaluation loop")
        return []

    def _frames_of(self, cframe: int) -> list[int]:
        at, word = self._at, self._memory.word
        end = word(word(cframe + at.cframe_previous) + at.cframe_frame)
        frames: list[int] = []
        for frame in self._chain(word(cframe + at.cframe_frame), at.previous):
            if frame == end and not frames:
                return []
            if at.is_entry:
                frames.append(frame)
                is_last = self._byte(frame + at.is_entry) == 1
            elif not (is_last := self._byte(frame + at.owner) == OWNED_BY_LOOP):
                frames.append(frame)
            if is_last and word(frame + at.previous) == end:
                return frames
            if is_last or frame == end:
                break
        if frames or end:
            raise self._memory.torn(f"the frames of the run at {cframe:#x} do not reach its caller")
        return []

    def _is_popped(self, frame: int, state: State) -> bool:
        _, top, limit = struct.unpack(
            "<3Q", self._memory.read(state.address + self._at.datastack_chunk, 24)
        )
        return top <= frame < limit and self._byte(frame + self._at.owner) != OWNED_BY_GENERATOR

    def _by_counting(self, state: State, natives: Natives) -> Iterator[Run]:
        """3.10 has a run for every frame, but nothing leads from one to the other."""
        at = self._at
        anchors, frames = list(self._cframes(state)), list(self._chain(state.frame, at.previous))
        if len(anchors) != len(frames):
            # A greenlet begins with a `CFrame` of its own.
            anchors = [anchor for anchor in anchors if not natives.is_foreign(anchor)]
        if len(frames) > len(anchors):
            # While it is traced, Cython pushes frames that no loop runs.
            frames = [frame for frame in frames if self._byte(frame + at.f_state) != _CREATED]
        if len(frames) == len(anchors) + 1 and self._byte(frames[0] + at.f_state) != _EXECUTING:
            del frames[0]
        elif len(anchors) == len(frames) + 1 and natives.is_busy(anchors[0]):
            del anchors[0]
        if len(anchors) != len(frames):
            raise self._memory.torn(f"a thread has {len(frames)} frames in {len(anchors)} runs")
        return (Run(anchor, [frame]) for anchor, frame in zip(anchors, frames, strict=True))

    def _cframes(self, state: State) -> Iterator[int]:
        for cframe in self._chain(state.cframe, self._at.cframe_previous):
            if cframe == state.address + self._at.root_cframe:
                return
            yield cframe
        raise self._memory.torn("a run of the evaluation loop has no caller")

    def _chain(self, address: int, link: int) -> Iterator[int]:
        word, marked = self._memory.word, 0
        for count in range(1, MOST_FRAMES):
            if not address:
                return
            if address == marked or address % 8:
                raise self._memory.torn(f"a thread's frames lead astray at {address:#x}")
            yield address
            # Brent's test for a cycle.
            marked = marked if count & count - 1 else address
            address = word(address + link)
        raise UnreadableError(f"a thread has more than {MOST_FRAMES:,} Python frames")

    def _byte(self, address: int) -> int:
        return self._memory.number(address, BYTE)
