"""A stack that is unwound only as far as someone looks, and its frames."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator

from ncai_server.stacks import signals
from ncai_server.stacks.interpreted import Interpreted
from ncai_server.stacks.positions import (
    Position,
    bare_positions,
    generated_positions,
    interpreted_position,
    listed_positions,
    positions_of,
)
from ncai_server.stacks.tail_calls import Jump, tail_calls
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.target.module import Module
from ncai_server.unwind.frames import BrokenStack, NativeFrame, ThreadState, Walk
from ncai_server.unwind.rules import Guess
from ncai_server.unwind.spots import Survey


class Frame:
    """One call. An inlined one shares its native frame, and so its registers, with its caller."""

    __slots__ = ("index", "managed_depth", "native", "position", "stack", "synthesized")

    def __init__(
        self, stack: Stack, index: int, native: NativeFrame, position: Position, synthesized: bool
    ) -> None:
        self.stack = stack
        self.index = index
        self.native = native
        self.position = position
        self.synthesized = synthesized
        """It has no place on the stack: it made a tail call, or it is interpreted."""
        self.managed_depth = next(stack.managed_depths) if position.call else -1

    @property
    def pc(self) -> int:
        return self.native.spot.pc

    @property
    def lookup_pc(self) -> int:
        """An address in the instruction that it is at: in a caller, that is the call."""
        return self.native.spot.lookup_pc

    @property
    def sp(self) -> int:
        return self.native.sp

    @property
    def cfa(self) -> int | None:
        try:
            return None if self.synthesized else self.native.cfa
        except BrokenStack:
            return None

    @property
    def return_address(self) -> int | None:
        """Of its native frame."""
        try:
            return None if self.synthesized else self.native.return_address()
        except BrokenStack:
            return None

    @property
    def kind(self) -> str:
        return "signal" if self.native.spot.is_signal else "normal"

    @property
    def found_by(self) -> Guess | None:
        """How it was found, if its callee has no call frame information."""
        callee = self.native.callee
        return callee.rule.guess if callee else None

    @property
    def signal(self) -> int | None:
        return self.stack.signal_of(self.native) if self.native.spot.is_signal else None

    @property
    def inlined(self) -> bool:
        return self.position.inlined

    @property
    def module(self) -> Module | None:
        return self.native.spot.module

    @property
    def function(self) -> Function | None:
        return self.position.function

    @property
    def name(self) -> str | None:
        return self.position.name

    @property
    def file(self) -> str | None:
        return self.position.file

    @property
    def line(self) -> int | None:
        return self.position.line

    @property
    def caller(self) -> Frame | None:
        """The next frame that has machine code of its own."""
        caller = self.stack.frame(self.index + 1)
        while caller and caller.is_interpreted:
            caller = self.stack.frame(caller.index + 1)
        return caller

    @property
    def is_interpreted(self) -> bool:
        """It follows the native frame that runs it, and shares that one's registers."""
        return self.synthesized and self.position.call is not None

    def register(self, dwarf: int) -> bytes | None:
        """None if a callee was free to overwrite it."""
        return self.native.register(dwarf)

    def write_register(self, dwarf: int, data: bytes) -> None:
        """Writes the whole register, or its save slot. Raises Unavailable if it has neither."""
        self.native.write_register(dwarf, data)


class Stack:
    __slots__ = (
        *("_ended", "_frames", "_hidden", "_host", "_interpreted", "_named", "_natives"),
        *("_signals", "has_interpreted", "is_bare", "managed_depths", "truncated"),
    )

    def __init__(self, survey: Survey, thread: ThreadState, hidden_inlines: int = 0) -> None:
        self._natives = [Walk(survey, thread).top()]
        self._frames: list[Frame] = []
        self._hidden = hidden_inlines
        self._named = 0
        self._host: Frame | None = None
        """The last real frame that has been named."""
        self._interpreted = Interpreted()
        self._signals: dict[NativeFrame, int | None] = {}
        self._ended = False
        self.has_interpreted = False
        """Whether `capture` has met interpreted calls."""
        self.is_bare: Callable[[Module], bool] | None = None
        """The modules whose debug information it does without. To be set before it is named."""
        self.managed_depths = itertools.count()
        self.truncated: str | None = None
        """Why the walk ended before the outermost frame, once it has got that far."""

    def __iter__(self) -> Iterator[Frame]:
        frame: Frame | None = self.top
        while frame:
            yield frame
            frame = self.frame(frame.index + 1)

    @property
    def runtime_problem(self) -> str | None:
        return self._natives[0].walk.problem

    @property
    def top(self) -> Frame:
        if not self._frames:
            self._extend(1)
        return self._frames[0]

    def frame(self, index: int) -> Frame | None:
        if index >= len(self._frames):
            self._extend(index + 1)
        return self._frames[index] if index < len(self._frames) else None

    def frames(self, start: int, stop: int) -> list[Frame]:
        self._extend(stop)
        return self._frames[start:stop]

    def unwind(self, depth: int) -> list[NativeFrame]:
        """Reads so many native frames, if there are as many, and looks up no names."""
        natives = self._natives
        try:
            while len(natives) < depth and not self._ended:
                if caller := natives[-1].unwind():
                    natives.append(caller)
                else:
                    self._ended = True
        except BrokenStack as error:
            self._ended, self.truncated = True, str(error)
        return natives

    def capture(self, depth: int) -> None:
        """Reads all that describing so many frames will need, so that the thread may run on."""
        room, plain = depth + 1, self._natives[0].walk.survey.plain
        for native in self.unwind(depth + 2)[: depth + 1]:
            if native.spot.is_signal:
                self.signal_of(native)
            if self.truncated is not None or native.spot.module not in plain:
                room -= self._interpreted.capture(native, self._is_cut(native), room)
        self.has_interpreted |= room <= depth

    def count(self) -> int:
        self._extend(sys.maxsize)
        return len(self._frames)

    def signal_of(self, native: NativeFrame) -> int | None:
        if native not in self._signals:
            self._signals[native] = signals.signal_of(native)
        return self._signals[native]

    def _extend(self, length: int) -> None:
        frames, natives = self._frames, self._natives
        plain = natives[0].walk.survey.plain
        while len(frames) < length:
            if self._named == len(natives):
                self.unwind(self._named + length - len(frames))
            host = self._host
            if host and (self.truncated is not None or host.native.spot.module not in plain):
                self._interpret(host.native, length - len(frames))
            if self._named == len(natives) or len(frames) == length:
                return
            native = natives[self._named]
            spot, shape = native.spot, native.shape
            is_bare = self.is_bare and spot.module and self.is_bare(spot.module)
            if shape and (shape.name or shape.calls):
                positions = generated_positions(spot, shape)
            elif is_bare:
                positions = bare_positions(spot)
            else:
                positions = positions_of(spot) if spot.module else listed_positions(native)
            if host is None:
                positions = positions[min(self._hidden, len(positions) - 1) :]
            elif not is_bare and (jumps := tail_calls(host.position, positions[-1])):
                self._synthesize(jumps, native)
            for position in positions:
                frames.append(Frame(self, len(frames), native, position, False))
            self._named += 1
            self._host = frames[-1]

    def _is_cut(self, native: NativeFrame) -> bool:
        return self.truncated is not None and native is self._natives[-1]

    def _interpret(self, native: NativeFrame, most: int) -> None:
        calls = self._interpreted.calls(native, self._is_cut(native))
        for call in itertools.islice(calls or (), most):
            position = interpreted_position(native.spot, call)
            self._frames.append(Frame(self, len(self._frames), native, position, True))

    def _synthesize(self, jumps: tuple[Jump, ...], caller: NativeFrame) -> None:
        for jump in jumps:
            spot = caller.walk.survey.spot(jump.pc, jump.after)
            # At its jump, it had put back the registers that it owed its caller.
            native = NativeFrame(caller.walk, caller.callee, spot, caller.sp)
            for position in positions_of(spot):
                self._frames.append(Frame(self, len(self._frames), native, position, True))
