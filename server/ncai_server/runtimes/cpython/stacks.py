"""Finds the Python calls that each native frame of the interpreter is running."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from functools import cached_property

from ncai_server.runtimes.cpython.code import Codes
from ncai_server.runtimes.cpython.natives import PUSHED, Natives, inwards
from ncai_server.runtimes.cpython.runs import Run, Runs
from ncai_server.runtimes.cpython.states import State, States
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.target.module import Module
from ncai_server.target.view import View
from ncai_server.unwind.frames import NativeFrame, Walk
from ncai_server.unwind.generated import Call

_MANY_STATES = 16


class Experience:
    """What earlier stacks have shown, so that one among thousands need not read every state."""

    def __init__(self) -> None:
        self.idents: list[int] = []
        self.states: list[State] = []
        """Both in the order of the idents."""
        self.loop_sizes: set[int] = set()
        """Of the native frames that have had an anchor."""

    def remember(self, states: list[State]) -> None:
        self.states = sorted(states, key=lambda state: state.ident)
        self.idents = [state.ident for state in self.states]

    def states_for(self, thread_pointer: int) -> Iterator[State]:
        index = bisect_right(self.idents, thread_pointer)
        while (index := index - 1) >= 0 and self.states[index].is_for(thread_pointer):
            yield self.states[index]

    def may_be_the_loop(self, frame: NativeFrame) -> bool:
        return any(abs(frame.cfa - frame.sp - size) <= PUSHED for size in self.loop_sizes)


class _Thread:
    """The runs that have been found on one stack."""

    def __init__(self, walk: Walk, view: View) -> None:
        self._walk = walk
        self._register = view.machine.abi.thread_pointer
        self.adopted: set[int] = set()
        self.runs: dict[int, Run] = {}
        """By anchor, the innermost of each state first."""
        self.anchors: list[int] = []

    @cached_property
    def pointer(self) -> int:
        return int.from_bytes(self._walk.thread.register(self._register) or b"", "little")


class Stacks:
    """A state's `ident` is only a hint of whose it is. The address of its anchor decides."""

    def __init__(
        self,
        view: View,
        module: Module,
        states: States,
        runs: Runs,
        codes: Codes,
        experience: Experience,
    ) -> None:
        self._view = view
        self._module = module
        self._states = states
        self._runs = runs
        self._codes = codes
        self._experience = experience
        self._threads: dict[Walk, _Thread] = {}
        self._firsts: dict[int, State] | None = None
        """Every state that is running Python code, by its first anchor, once all have been read."""
        self._first_anchors: list[int] = []

    def calls_in(self, frame: NativeFrame) -> Iterator[Call]:
        thread, span = self._thread(frame), self._span(frame)
        is_unexplained = self._firsts is None and not _among(thread.anchors, span)
        if is_unexplained and self._experience.may_be_the_loop(frame):
            self._read_all()
        if self._firsts:
            for anchor in _among(self._first_anchors, span):
                self._adopt(thread, self._firsts[anchor], frame)
        anchors = _among(thread.anchors, span)
        if anchors and anchors[-1] >= frame.sp and frame.spot.in_call:
            self._experience.loop_sizes.add(frame.cfa - frame.sp)
        return self._calls(thread.runs[anchor] for anchor in anchors)

    def calls_from(self, frame: NativeFrame) -> Iterator[Call]:
        thread = self._thread(frame)
        callees = list(inwards(frame.callee))
        spans = [self._span(each) for each in callees if each.spot.module is self._module]
        shown = {anchor for span in spans for anchor in _among(thread.anchors, span)}
        if not shown:
            # With no anchor in sight, the states that were made for the thread are all there is.
            self._read_all()
            for state in self._experience.states_for(thread.pointer):
                if self._is_on(self._first_anchor(state), [frame, *callees]):
                    self._adopt(thread, state, frame)
        hidden = (anchor for anchor in thread.anchors if anchor not in shown)
        frames = [frame, *callees]
        return self._calls(
            thread.runs[anchor] for anchor in hidden if shown or self._is_on(anchor, frames)
        )

    def _thread(self, frame: NativeFrame) -> _Thread:
        if (thread := self._threads.get(frame.walk)) is None:
            thread = self._threads[frame.walk] = _Thread(frame.walk, self._view)
            self._meet(thread, frame)
        return thread

    def _meet(self, thread: _Thread, frame: NativeFrame) -> None:
        """Adopts the thread's own states, and says why if it has lost them."""
        experience, own = self._experience, []
        if len(experience.states) >= _MANY_STATES and experience.loop_sizes:
            own = list(filter(None, map(self._states.again, experience.states_for(thread.pointer))))
        if not own:
            self._read_all()
            own = list(experience.states_for(thread.pointer))
        for state in own:
            self._adopt(thread, state, frame)
        if own or frame.spot.module is not self._module:
            return
        if not self._states.interpreters:
            frame.walk.problem = "CPython has no interpreter: it has not started, or has shut down"
        elif self._states.has_dropped(thread.pointer):
            frame.walk.problem = "CPython is shutting down, and has dropped this thread's frames"
        elif self._states.problem:
            frame.walk.problem = self._states.problem.message

    def _adopt(self, thread: _Thread, state: State, frame: NativeFrame) -> None:
        if state.address in thread.adopted:
            return
        thread.adopted.add(state.address)
        try:
            for run in self._runs.of(state, Natives(frame, self._module)):
                if thread.runs.setdefault(run.anchor, run) is run:
                    insort(thread.anchors, run.anchor)
        except UnreadableError as error:
            frame.walk.problem = error.message

    def _read_all(self) -> None:
        if self._firsts is None:
            self._experience.remember(self._states.all)
            # A thread that died in a call leaves its state behind, and its stack to a newer one.
            states = reversed(self._states.all)
            self._firsts = {at: state for state in states if (at := self._first_anchor(state))}
            self._first_anchors = sorted(self._firsts)

    def _first_anchor(self, state: State) -> int | None:
        try:
            return self._runs.first_anchor(state)
        except UnreadableError:
            return None  # It is running. If it is ours, adopting it says why.

    def _calls(self, runs: Iterable[Run]) -> Iterator[Call]:
        return filter(None, (self._codes.call(frame) for run in runs for frame in run.frames))

    def _span(self, frame: NativeFrame) -> range:
        """With the other modules' frames below it, since a guess there may have skipped a run."""
        lowest = frame
        while (callee := lowest.callee) and callee.spot.module is not self._module:
            if callee.spot.is_signal or callee.sp > lowest.sp:
                break
            lowest = callee
        return range(lowest.sp, frame.cfa)

    def _is_on(self, anchor: int | None, frames: list[NativeFrame]) -> bool:
        """Whether it is further up the mapping that one of the frames is in."""
        region = next((r for r in self._regions if anchor and r.start <= anchor < r.stop), None)
        return bool(anchor and region and any(region.start <= f.sp <= anchor for f in frames))

    @cached_property
    def _regions(self) -> list[range]:
        return [range(region.start, region.end) for region in self._view.regions()]


def _among(addresses: list[int], span: range) -> list[int]:
    return addresses[bisect_left(addresses, span.start) : bisect_left(addresses, span.stop)]
