"""The stacks of sleeping threads, walked while the rest of the process runs.

A managed runtime has many threads with deep stacks that are slow to walk, and nearly all of them
are asleep. So a dump glances at the registers, lets the process go, and walks those stacks. In the
pause that follows, it keeps a walk only if nothing that the walk rests on can have changed:

- The kernel did not run the thread from before the first read until just before that pause. So its
  frames were live throughout, and the runtime could not free their code or their methods.
- In the pause, its registers and every byte of its frames are what the walk began with.

The other threads are walked in the pause, so the dump still shows one instant.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ncai_server.control.program import Program
from ncai_server.control.stacks import LiveThread, survey_of
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs
from ncai_server.stacks import Stack

_LONGEST_COPY = 1 << 20
_MOST_COPIED = 64 << 20


class _Walked(NamedTuple):
    state: LiveThread
    stack: Stack
    memory: bytes
    """From the stack pointer to the outermost frame."""


class Sleepers:
    """Good for one request."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._glimpsed: dict[Thread, LiveThread] = {}
        self._walked: dict[Thread, _Walked] = {}

    def glance(self, threads: Iterable[Thread]) -> None:
        """While they are stopped."""
        for thread in threads:
            with suppress(ProcessLookupError):
                if thread.stopped and not thread.suspended and thread.task.context.restarting:
                    self._glimpsed[thread] = LiveThread(self._program, thread)

    @property
    def places(self) -> set[int]:
        """Where they sleep."""
        return {state.pc for state in self._glimpsed.values()}

    def walk(self, depth: int, attend: Callable[[], None]) -> None:
        """While they run. `attend` serves the threads that stop meanwhile."""
        regions = self._program.view.regions()
        naps = dict(_naps(self._glimpsed))
        # Only what is read from here on is known to be read during those naps.
        survey, room = survey_of(self._program), _MOST_COPIED
        for thread in naps:
            state = self._glimpsed[thread]
            index = bisect_right(regions, state.sp, key=lambda region: region.start)
            size = min(regions[index - 1].end - state.sp, _LONGEST_COPY, room)
            if size <= 0:
                continue
            with suppress(ProcessLookupError):
                memory = self._program.view.read(state.sp, size)
                stack = Stack(survey, state)
                stack.capture(depth)
                reach = [native.sp - state.sp for native in stack.unwind(0)]
                # An interpreter's frames are not on this stack, and may change while it does not.
                is_whole = not (stack.truncated or stack.has_interpreted)
                if is_whole and min(reach) >= 0 and max(reach) <= len(memory):
                    self._walked[thread] = _Walked(state, stack, memory[: max(reach)])
                    room -= max(reach)
            attend()
        undisturbed = {thread for thread, nap in _naps(self._walked) if nap == naps[thread]}
        self._walked = {thread: self._walked[thread] for thread in undisturbed}

    def stack_of(self, thread: Thread) -> Stack | None:
        """Of a stopped thread, if it is where it was."""
        walked = self._walked.get(thread)
        if walked is None or thread.suspended:
            return None
        view, then, now = self._program.view, walked.state, LiveThread(self._program, thread)
        abi = view.machine.frames
        kept = (dwarf for dwarf in abi.general if dwarf in abi.preserved)
        same = (
            (now.pc, now.sp) == (then.pc, then.sp)
            and all(now.register(dwarf) == then.register(dwarf) for dwarf in kept)
            and view.read(now.sp, len(walked.memory)) == walked.memory
        )
        return walked.stack if same else None


def _naps(threads: Iterable[Thread]) -> Iterator[tuple[Thread, int]]:
    for thread in threads:
        with suppress(ProcessLookupError):
            if (nap := procfs.nap(thread.id)) is not None:
                yield thread, nap
