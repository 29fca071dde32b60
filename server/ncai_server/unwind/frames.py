"""A thread's native frames: those that have a place on its stack."""

from __future__ import annotations

from typing import Protocol

from ncai_server.symbols.dwarf import libdw
from ncai_server.unwind import expressions
from ncai_server.unwind.expressions import Computed, InMemory, InRegister, Place, Unavailable
from ncai_server.unwind.generated import Shape
from ncai_server.unwind.memory import StackMemory
from ncai_server.unwind.rules import Rule, guessed
from ncai_server.unwind.spots import Spot, Survey

MOST_FRAMES = 1_000_000
_MOST_SWITCHES = 256
# A program's entry point calls its first function within this many bytes.
_ENTRY_CODE = 96
# And a new thread within this many.
_CHILD_CODE = 32
_DOUBLE = 8
_MOST_MADE_UP = 32


class ThreadState(Protocol):
    """A thread that stands still: a live one, one in a core file, or a sample."""

    @property
    def pc(self) -> int: ...

    @property
    def sp(self) -> int: ...

    @property
    def fp(self) -> int: ...

    def register(self, dwarf: int) -> bytes | None: ...

    def write_register(self, dwarf: int, data: bytes) -> None: ...

    def write_memory(self, address: int, data: bytes) -> None: ...

    def delivered(self, sp: int) -> int | None:
        """The signal last seen to interrupt code that had this stack pointer."""

    def signal_masks(self) -> tuple[int, int]:
        """The signals that it blocks, and those that have handlers."""


class BrokenStack(Exception):
    """The walk cannot go on. The message says why."""


class Walk:
    """What the frames of one stack share."""

    __slots__ = ("abi", "memory", "problem", "survey", "switches", "thread")

    def __init__(self, survey: Survey, thread: ThreadState) -> None:
        self.survey = survey
        self.thread = thread
        self.abi = survey.view.machine.frames
        self.memory = StackMemory(survey.view)
        self.switches = 0
        self.problem: str | None = None
        """Why a runtime's frames are missing from the stack, or have no names."""

    def top(self) -> NativeFrame:
        thread = self.thread
        spot = self.survey.spot(thread.pc, in_call=False)
        return NativeFrame(self, None, spot, thread.sp, thread.fp)


class NativeFrame:
    """Registers other than the pc, sp and fp are traced through the callees on demand."""

    __slots__ = (
        "_cfa",
        "_places",
        "_return",
        "_rule",
        "callee",
        "depth",
        "fp",
        "shape",
        "sp",
        "spot",
        "walk",
    )

    def __init__(
        self, walk: Walk, callee: NativeFrame | None, spot: Spot, sp: int, fp: int | None = None
    ) -> None:
        self.walk = walk
        self.callee = callee
        self.depth: int = callee.depth + 1 if callee else 0
        self.spot = spot
        self.sp = sp
        self.fp = fp
        self._rule = spot.rule
        self._cfa: int | None = None
        self._return: int | None = None
        self._places: dict[int, Place] | None = None
        self.shape: Shape | None = None
        """If a managed runtime made its code."""
        if spot.is_for_walkers:
            self.shape = self._ask_runtimes()
            if self.shape:
                self._rule = None

    def _ask_runtimes(self) -> Shape | None:
        """One that cannot be read does not know whose the code is, so the others go first."""
        doubt = None
        for walker in self.walk.survey.walkers:
            shape = walker.shape(self)
            if shape and (shape.name or shape.calls or not isinstance(shape.rule, str)):
                return shape
            doubt = doubt or shape
        return None if self.spot.module else doubt

    @property
    def rule(self) -> Rule:
        """Raises BrokenStack if there is none."""
        if self._rule is None:
            self._rule = self._vetted(self._guess())
        return self._rule

    @property
    def cfa(self) -> int:
        """Raises BrokenStack if it cannot be known."""
        if self._cfa is None:
            self._cfa = self._address_by(self._rule or self.rule)
        return self._cfa

    def return_address(self) -> int | None:
        """None in the outermost frame. Raises BrokenStack if it cannot be read."""
        if self._return is None and not (rule := self._rule or self.rule).outermost:
            self._return = self._return_by(rule)
            if not self._return and self.walk.abi.zero_ends and not rule.signal:
                self._return = None
        return self._return

    def _return_by(self, rule: Rule) -> int:
        abi = self.walk.abi
        if abi.pc not in rule.saved and self.spot.in_call and rule.is_in_link(abi):
            raise BrokenStack(f"{self._name} has made a call without saving its return address")
        address = self._callers(abi.pc, rule)
        if address is None:
            raise BrokenStack(f"the return address of {self._name} is not in readable memory")
        if abi.signed_above and not rule.signal:
            return self.walk.survey.unsigned(address, abi.signed_above)
        return address & abi.return_mask

    def unwind(self) -> NativeFrame | None:
        """The caller, or None from the outermost frame. Raises BrokenStack."""
        try:
            return self._unwind()
        except BrokenStack:
            if (rule := self._rescue() or self._second_opinion()) is None:
                raise
        self._rule, self._cfa, self._return = rule, None, None
        return self._unwind()

    def _rescue(self) -> Rule | None:
        walkers = () if self.shape else self.walk.survey.walkers
        rules = [rule for each in walkers if (rule := each.rescue(self))]
        # Where runtimes call each other, the nearest frame is the one that skips none of theirs.
        return min(rules, key=self._address_by) if len(rules) > 1 else next(iter(rules), None)

    def _second_opinion(self) -> Rule | None:
        """Assembly may not describe a push between calls, as glibc's `memcpy` for i386 does not."""
        if self.spot.in_call or self.spot.rule is None or self.spot.is_signal:
            return None
        rule = self.spot.infer(self.sp, self.fp)
        return rule if rule and self._is_plausible(rule, after_call=True) else None

    def _vetted(self, guess: Rule) -> Rule:
        """A guess must not lead past a frame that a runtime knows to be there."""
        known = self._rescue()
        if known and (guess.outermost or self._address_by(guess) > self._address_by(known)):
            return known
        return guess

    def _unwind(self) -> NativeFrame | None:
        pc = self.return_address()
        if pc is None:
            return None
        walk, rule, sp = self.walk, self._rule or self.rule, self._cfa or self.cfa
        abi = walk.abi
        if abi.sp in rule.saved or abi.sp in rule.computed:
            # A leaf on IBM Z keeps it in a floating-point register, which a core may not have.
            sp = self._callers(abi.sp, rule) or (0 if rule.signal else sp + abi.sp_offset)
        else:
            sp += abi.sp_offset
        # The interrupted code may have been anywhere: jumping to nowhere is a cause of signals.
        spot = walk.survey.spot(pc, False) if rule.signal else walk.survey.returning_to(pc)
        if spot is None:
            raise BrokenStack(f"{self._name} returns to {pc:#x}, where there is no code")
        if sp <= self.sp:
            self._check_switch(pc, sp)
        if self.depth + 1 >= MOST_FRAMES:
            raise BrokenStack(f"the stack has more than {MOST_FRAMES:,} frames")
        moved = abi.fp in rule.saved or abi.fp in rule.computed
        fp = self._callers(abi.fp, rule) if moved else self.fp
        if rule.guess == "framePointer" and abi.loose_chain and spot.rule and fp:
            sp = max(sp, spot.rule.sp_from(fp, abi) or 0)
        return NativeFrame(walk, self, spot, sp, fp)

    def register(self, dwarf: int) -> bytes | None:
        """None if a callee was free to overwrite it."""
        if self.callee is None:
            return self.walk.thread.register(dwarf)
        return self._fetch(self.locate(dwarf), dwarf)

    def word(self, dwarf: int) -> int | None:
        return self._to_word(self.register(dwarf))

    def write_register(self, dwarf: int, data: bytes) -> None:
        """Writes where the value is now: the register itself, or the slot that a callee chose."""
        match self.locate(dwarf):
            case InRegister(number):
                self.walk.thread.write_register(number, data)
            case InMemory(address):
                self.walk.thread.write_memory(address, data)
            case _:
                raise Unavailable("its register is not saved anywhere in this frame")
        self.walk.memory.forget()

    def locate(self, dwarf: int) -> Place:
        if self._places is None:
            self._places = {}
        if dwarf not in self._places:
            self._places[dwarf] = self._trace(dwarf)
        return self._places[dwarf]

    def _trace(self, dwarf: int) -> Place:
        abi, frame = self.walk.abi, self
        while callee := frame.callee:
            if frame._places and dwarf in frame._places:
                return frame._places[dwarf]
            rule = callee.rule
            if dwarf in rule.saved or dwarf in rule.computed:
                place = callee._place_of_callers(dwarf, rule)
                if not isinstance(place, InRegister):
                    return place
                dwarf = place.dwarf
            elif dwarf == abi.sp:
                arch = self.walk.survey.view.machine.arch
                return Computed(frame.sp.to_bytes(arch.word_size, arch.byte_order))
            elif dwarf not in abi.preserved or not (
                rule.complete or dwarf == abi.fp or dwarf not in abi.general
            ):
                return None
            frame = callee
        return InRegister(dwarf)

    def _place_of_callers(self, dwarf: int, rule: Rule) -> Place:
        """A register in the answer is one of this frame's."""
        if dwarf in rule.saved:
            return InMemory(self.cfa + rule.saved[dwarf])
        try:
            return expressions.locate(rule.computed[dwarf], _RuleContext(self, self.cfa))[0].place
        except Unavailable:
            return None

    def _callers(self, dwarf: int, rule: Rule) -> int | None:
        """The caller's value of a register that the rule mentions."""
        offset = rule.saved.get(dwarf)
        if offset is not None:
            return self.walk.memory.word((self._cfa or self.cfa) + offset)
        place = self._place_of_callers(dwarf, rule)
        if isinstance(place, InRegister):
            return self.word(place.dwarf)
        return self._to_word(self._fetch(place, dwarf))

    def _fetch(self, place: Place, dwarf: int) -> bytes | None:
        match place:
            case InRegister(number):
                return self.walk.thread.register(number)
            case InMemory(address):
                view = self.walk.survey.view
                arch = view.machine.arch
                # A callee saves a double's worth of a floating-point register, whatever the word.
                is_wide = dwarf in arch.by_dwarf and arch.by_dwarf[dwarf].size >= _DOUBLE
                size = _DOUBLE if is_wide else arch.word_size
                data = view.read(address, size)
                return data if len(data) == size else None
            case Computed(data):
                return data
        return None

    def _to_word(self, data: bytes | None) -> int | None:
        order = self.walk.survey.view.machine.arch.byte_order
        return None if data is None else int.from_bytes(data, order)

    def _address_by(self, rule: Rule) -> int:
        if rule.expression:
            try:
                return expressions.compute(rule.expression, _RuleContext(self, None))
            except Unavailable as error:
                raise BrokenStack(f"the address of {self._name} is unknown: {error}") from None
        abi = self.walk.abi
        if rule.base == abi.sp:
            address = self.sp + rule.offset
        elif (base := self.fp if rule.base == abi.fp else self.word(rule.base)) is not None:
            address = base + rule.offset
        else:
            raise BrokenStack(f"the address of {self._name} is in a register that was not saved")
        if address >> 8 * self.walk.memory.word_size:
            raise BrokenStack(f"the address of {self._name} is outside the address space")
        return address

    def _check_switch(self, pc: int, sp: int) -> None:
        """Signals and coroutines move to other stacks. Any cycle has such a step in it too."""
        self.walk.switches += 1
        if self.walk.switches > _MOST_SWITCHES:
            raise BrokenStack(f"the stack turns back more than {_MOST_SWITCHES} times")
        frame: NativeFrame | None = self
        while frame:
            if frame.sp == sp and frame.spot.pc == pc:
                raise BrokenStack(f"the stack loops: {self._name} returns to one already seen")
            frame = frame.callee

    def _guess(self) -> Rule:
        spot, abi, survey = self.spot, self.walk.abi, self.walk.survey
        if self.shape:
            if isinstance(self.shape.rule, str):
                raise BrokenStack(self.shape.rule)
            return self.shape.rule
        if spot.switches_stacks:
            raise BrokenStack(f"{self._name} is where the Go runtime has switched stacks")
        if not spot.in_call and not survey.is_code(spot.pc):
            # A call through a bad pointer faults before anything else touches the stack.
            return guessed(abi.just_called, "code", abi, complete=True)
        if (rule := spot.infer(self.sp, self.fp)) and self._is_plausible(rule, after_call=True):
            return rule
        if spot.in_call and abi.starts_thread(survey.view.read, spot.pc):
            return Rule(abi.sp, 0, {}, outermost=True)
        # Generated code need not align its stack, and has no functions of the usual kind.
        for rule in spot.infer_from_start(self.sp) if spot.module else ():
            if self._is_plausible(rule, after_call=True):
                return rule
        rule = guessed(abi.chained, "framePointer", abi)
        # Generated code may push a return address that no call instruction made.
        if abi.pc in rule.saved and self._is_plausible(rule, after_call=spot.module is not None):
            return rule
        if abi.pc in rule.saved and self._is_in_chain(rule):
            return rule
        entry = spot.module.entry_point if spot.module else None
        if entry and 0 <= spot.pc - (entry & abi.return_mask) < _ENTRY_CODE:
            return Rule(abi.sp, 0, {}, outermost=True)
        rule = guessed(abi.just_called, "code", abi)
        if not spot.in_call and self._is_plausible(rule, after_call=True):
            return rule
        if self.callee is None and self._is_newborn():
            return Rule(abi.sp, 0, {}, outermost=True)
        if not libdw.available():
            raise BrokenStack(f"{self._name} has no frame pointer, and {libdw.MISSING}")
        raise BrokenStack(f"{self._name} has neither call frame information nor a frame pointer")

    def _is_newborn(self) -> bool:
        """Whether `clone` has just returned 0. libc has no call frame information there."""
        abi, view, pc = self.walk.abi, self.walk.survey.view, self.spot.pc
        return (
            abi.syscall_before(view.read, pc) is not None
            and any(abi.starts_thread(view.read, pc + ahead) for ahead in range(_CHILD_CODE))
            and self.word(view.machine.abi.integer_results[0]) == 0
        )

    def _is_in_chain(self, rule: Rule) -> bool:
        """Whether frame pointers lead on to a real call, through code without unwind data alone.

        V8 makes up frames when it deoptimises, and they return to the starts of its builtins.
        """
        walk, abi, fp, floor = self.walk, self.walk.abi, self.fp, self.sp
        if rule.base != abi.fp or abi.fp not in rule.saved:
            return False
        for _ in range(_MOST_MADE_UP):
            if fp is None or fp < floor or (floor := fp + rule.offset) >> 8 * walk.memory.word_size:
                return False
            pc, fp = (walk.memory.word(floor + rule.saved[each]) for each in (abi.pc, abi.fp))
            if not pc or (spot := walk.survey.returning_to(pc)) is None:
                return False
            if abi.follows_call(walk.survey.view.read, pc):
                return True
            if spot.rule:
                return False
        return False

    def _is_plausible(self, rule: Rule, after_call: bool) -> bool:
        abi, survey = self.walk.abi, self.walk.survey
        known = self._cfa
        try:
            self._cfa = self._address_by(rule)
            # Only a function that has not had to save its return address can do without a frame.
            fits = self._cfa + abi.sp_offset >= self.sp + (not rule.is_in_link(abi))
            pc = self._return_by(rule) if fits else None
        except BrokenStack:
            return False
        finally:
            self._cfa = known
        spot = survey.returning_to(pc) if pc else None
        if spot is None:
            return False
        # A handler's return address follows no call.
        return not after_call or not spot.in_call or abi.follows_call(survey.view.read, spot.pc)

    @property
    def _name(self) -> str:
        return f"the frame at {self.spot.pc:#x}"


class _RuleContext(expressions.Context):
    def __init__(self, frame: NativeFrame, cfa: int | None) -> None:
        self._frame = frame
        self._cfa = cfa
        self._view = frame.walk.survey.view
        self.arch = self._view.machine.arch
        self.bias = frame.spot.module.bias if frame.spot.module else 0

    def register(self, dwarf: int) -> bytes | None:
        return self._frame.register(dwarf)

    def read(self, address: int, size: int) -> bytes:
        return self._view.read(address, size)

    def cfa(self) -> int | None:
        return self._cfa
