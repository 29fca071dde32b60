"""Works out frames from code, on CPUs whose calls leave the return address in a register.

Each CPU reduces its instructions to a few effects. They are run on symbolic values: forward to a
return, which shows where the caller's registers are restored from, or else from the function's
start, which shows where they were put.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ncai_server.arch.frames import Inferred, Read
from ncai_server.arch.machine import Flow

_MOST_STEPS = 4000
_MOST_STARTS = 4


class Add(NamedTuple):
    """`to` becomes `source` plus `amount`. Without a source it becomes the amount."""

    to: int
    source: int | None
    amount: int


class Sum(NamedTuple):
    """`to` becomes `source` plus `factor` times `other`, which has to be a constant."""

    to: int
    source: int
    other: int
    factor: int = 1


class Load(NamedTuple):
    to: int
    base: int
    offset: int


class Store(NamedTuple):
    source: int
    base: int
    offset: int


class Lose(NamedTuple):
    to: int


Effect = Add | Sum | Load | Store | Lose


class Step(NamedTuple):
    """One instruction, with its delay slot. A jump without a target may be a tail call."""

    size: int
    effects: Sequence[Effect] = ()
    flow: Flow = Flow.PLAIN
    target: int | None = None
    conditional: bool = False
    guards: int = 0
    """How many instructions after it are conditional."""


Decode = Callable[[Read, int], Step | None]


class _Value(NamedTuple):
    """What a register held at the start, plus an offset; or the word that was stored there."""

    base: int | None
    offset: int
    loaded: bool = False


@dataclass(slots=True)
class _Path:
    pc: int
    registers: dict[int, _Value]
    memory: dict[_Value, _Value | None]
    called: bool = False
    guarded: int = 0
    unsure: bool = False
    """It has passed over a conditional change to the stack pointer."""

    def fork(self, pc: int) -> "_Path":
        return _Path(pc, dict(self.registers), dict(self.memory), self.called)

    def plus(self, register: int | None, amount: int) -> _Value | None:
        value = _Value(None, 0) if register is None else self.registers.get(register)
        if value is None or (value.loaded and amount):
            return None
        return _Value(value.base, value.offset + amount, value.loaded)

    def apply(self, effect: Effect) -> None:
        value = None
        match effect:
            case Store(source, base, offset):
                if (address := self.plus(base, offset)) and not address.loaded:
                    self.memory[address] = self.registers.get(source)
                return
            case Add(_, source, amount):
                value = self.plus(source, amount)
            case Sum(_, source, other, factor):
                if (term := self.registers.get(other)) and term.base is None and not term.loaded:
                    value = self.plus(source, factor * term.offset)
            case Load(_, base, offset):
                if (address := self.plus(base, offset)) and not address.loaded:
                    value = self.memory.get(address, address._replace(loaded=True))
        if value is None:
            self.registers.pop(effect.to, None)
        else:
            self.registers[effect.to] = value


@dataclass(frozen=True, slots=True)
class Simulator:
    decode: Decode
    starts: Callable[[Read, int], Iterable[int]]
    """Where the prologue of the function at an address may begin, the nearest first."""
    sp: int
    link: int
    preserved: frozenset[int]
    sp_offset: int = 0

    def infer(self, read: Read, pc: int, in_call: bool, _: int | None = None) -> Inferred | None:
        shape, past_call = self._to_return(read, pc, in_call)
        if shape is None or not past_call or self.link not in shape.slots:
            return shape
        # After a call that never returns there may be constants, which can pass for an epilogue.
        agrees = True
        for other in self._from_starts(read, pc, unreached=False):
            if (other.address, other.slots[self.link]) == (shape.address, shape.slots[self.link]):
                return shape
            agrees = False
        return shape if agrees else None

    def _to_return(self, read: Read, pc: int, in_call: bool) -> tuple[Inferred | None, bool]:
        """And whether the way there may have led past a call."""
        start, by_tail_call, past_call = self._begin(pc), None, in_call
        if in_call:
            del start.registers[self.link]
        for path, step in self._explore(read, start):
            past_call |= path.called
            if step and step.flow is Flow.RETURN and (shape := self._on_return(path)):
                return shape, past_call
            if step and step.flow is Flow.JUMP and step.target is None:
                # It may as well be a switch, so a real return is believed first.
                by_tail_call = by_tail_call or self._on_return(path)
        return by_tail_call, past_call

    def infer_from_start(self, read: Read, pc: int, _: int = 0) -> Iterator[Inferred]:
        return self._from_starts(read, pc, unreached=True)

    def _from_starts(self, read: Read, pc: int, unreached: bool) -> Iterator[Inferred]:
        """With `unreached`, the nearest function counts even if no way is found from its start."""
        for start in islice(self.starts(read, pc), _MOST_STARTS):
            at_call: list[Inferred] = []
            calls = False
            for path, step in self._explore(read, self._begin(start)):
                if step is None and path.pc == pc:
                    yield from self._since_start(path)
                    break
                if unreached and step and step.flow is Flow.CALL and not at_call:
                    at_call, calls = list(self._since_start(path)), True
            else:
                # Only a switch or an exception leads there. The frame is the same at every call.
                yield from at_call
            unreached &= not calls

    def _begin(self, pc: int) -> _Path:
        known = (self.sp, self.link, *self.preserved)
        return _Path(pc, {each: _Value(each, 0) for each in known}, {})

    def _explore(self, read: Read, start: _Path) -> Iterator[tuple[_Path, Step | None]]:
        """Gives a path before each instruction, and with the instruction once that has run.

        Paths with fewer calls come first: a call may never return, and then what follows it
        belongs to some other path or function.
        """
        paths = deque([start])
        seen: set[int] = set()
        while paths and len(seen) < _MOST_STEPS:
            path = paths.popleft()
            if path.pc in seen or path.pc < 0:
                continue
            seen.add(path.pc)
            yield path, None
            if (step := self.decode(read, path.pc)) is None:
                continue
            conditional = step.conditional or path.guarded > 0
            path.pc += step.size
            path.guarded = step.guards or max(path.guarded - 1, 0)
            if step.flow is Flow.PLAIN or step.flow is Flow.SYSCALL:
                self._run(path, step, conditional)
                paths.appendleft(path)
                continue
            taken = path
            if conditional and step.flow is not Flow.CALL:
                taken, unsure, path.unsure = path.fork(path.pc), path.unsure, False
                # A branch's effects are those of its delay slot, which runs either way.
                if step.target is not None:
                    self._run(path, step, False)
                paths.appendleft(path)
                if unsure:
                    continue
            self._run(taken, step, False)
            yield taken, step
            if step.flow is Flow.CALL:
                kept = self.preserved | {self.sp}
                taken.registers = {n: each for n, each in taken.registers.items() if n in kept}
                taken.called = True
                paths.append(taken)
            elif step.target is not None:
                taken.pc = step.target
                paths.appendleft(taken)

    def _run(self, path: _Path, step: Step, conditional: bool) -> None:
        if not conditional:
            for effect in step.effects:
                path.apply(effect)
            return
        written = [each.to for each in step.effects if not isinstance(each, Store)]
        if self.sp in written:
            # Part of a conditional exit, and this path is the one that stays.
            path.unsure = True
        else:
            for register in written:
                path.apply(Lose(register))

    def _on_return(self, path: _Path) -> Inferred | None:
        sp = path.registers.get(self.sp)
        if sp is None or sp.base is None or sp.loaded or sp.base == self.link:
            return None
        slots, complete = {}, True
        for register in (self.link, *self.preserved):
            value = path.registers.get(register)
            if value and value.loaded and value.base in (self.sp, sp.base):
                slots[register] = (sp.base if value.base == sp.base else self.sp, value.offset)
            elif value != _Value(register, 0):
                if register == self.link:
                    return None
                complete = False
        return Inferred((sp.base, sp.offset - self.sp_offset), False, slots, complete)

    def _since_start(self, path: _Path) -> Iterator[Inferred]:
        originals = {_Value(n, 0): n for n in (self.link, *self.preserved)}
        saved: dict[int, int] = {}
        for address, value in path.memory.items():
            if address.base == self.sp and value in originals:
                saved.setdefault(originals[value], address.offset)
        if self.link not in saved:
            return
        complete = all(n in saved or path.registers.get(n) == _Value(n, 0) for n in self.preserved)
        # After alloca only a frame pointer still says where the frame is.
        for base in (self.sp, *sorted(self.preserved, reverse=True)):
            value = path.registers.get(base)
            if value and value.base == self.sp and not value.loaded:
                slots = {n: (base, offset - value.offset) for n, offset in saved.items()}
                yield Inferred((base, -value.offset - self.sp_offset), False, slots, complete)
