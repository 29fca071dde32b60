"""Frames of managed methods and of the stubs between them, from any instruction."""

from dataclasses import replace
from typing import NamedTuple

from ncai_server.runtimes.coreclr import hand_written, unwind_data
from ncai_server.runtimes.coreclr.code import Code
from ncai_server.runtimes.coreclr.hand_written import HIJACK_ENTRY
from ncai_server.runtimes.coreclr.transitions import Transitions
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.operations import Op
from ncai_server.target.module import Module
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.generated import Call, Shape
from ncai_server.unwind.rules import Rule, leading_to

_WORD = 8
_MOST_PUSHED_BY_A_STUB = 3


class _Place(NamedTuple):
    """What all frames at one address have in common."""

    rule: Rule | None
    name: str | None
    calls: tuple[Call, ...] = ()
    problem: str | None = None
    """Why its call has no offset."""


class Frames:
    """For one look. Its methods may raise UnreadableError."""

    def __init__(self, module: Module, code: Code, transitions: Transitions) -> None:
        self._module = module
        self._code = code
        self._transitions = transitions
        self._places: dict[tuple[int, bool], _Place | None] = {}

    def shape(self, frame: NativeFrame) -> Shape | None:
        key = frame.spot.pc, frame.spot.in_call and not self._has_faulted(frame)
        if key not in self._places:
            self._places[key] = self._place(*key)
        if (place := self._places[key]) is None:
            return None
        frame.walk.problem = frame.walk.problem or place.problem
        rule = place.rule or self._out_of_stub(frame)
        if isinstance(rule, Rule):
            rule = self._past_hijack(frame, rule)
        return Shape(rule, place.name, place.calls)

    def correction(self, frame: NativeFrame) -> Shape | None:
        """For a frame of the runtime's own library, if its call frame information is wrong."""
        if rule := hand_written.in_switch(frame):
            return Shape(rule, "switch of context")
        if (rule := hand_written.in_hijack(frame)) is None:
            return None
        slot = frame.sp + rule.offset - _WORD
        # A sample has only its stack, to which the address is put back before the thread waits.
        if frame.walk.survey.sample and self._is_return(frame, frame.walk.memory.word(slot) or 0):
            return Shape(rule, "hijacked return")
        return Shape(self._undiverted(frame, rule, slot), "hijacked return")

    def rescue(self, frame: NativeFrame) -> Rule | None:
        # The threads' records are of a later moment than a sample.
        call = None if frame.walk.survey.sample else self._transitions.call_out_above(frame.sp)
        return call and leading_to(frame.walk.abi, frame.sp, *call, guess="runtime")

    def _place(self, pc: int, in_call: bool) -> _Place | None:
        code, address = self._code, pc - in_call
        compiled = code.compiled_at(address)
        name = None if compiled else code.stub_name(address)
        if not compiled and not name:
            return None
        function = code.function_at(address)
        rule = function and unwind_data.rule_at(code.memory, function, pc, in_call)
        if not compiled:
            return _Place(rule, name)
        try:
            return _Place(rule, None, (compiled.call_at(address),))
        except UnreadableError as error:
            return _Place(rule, None, (compiled.method.call(None, False),), error.message)

    def _has_faulted(self, frame: NativeFrame) -> bool:
        callee = frame.callee
        is_runtimes = callee is not None and callee.spot.module is self._module
        return bool(callee and is_runtimes and hand_written.poses_as_callee(callee))

    def _out_of_stub(self, frame: NativeFrame) -> Rule | str:
        """Stubs have no unwind data. They save no registers, and push a few arguments at most."""
        walk = frame.walk
        for size in range(_WORD, (_MOST_PUSHED_BY_A_STUB + 2) * _WORD, _WORD):
            pc = walk.memory.word(frame.sp + size - _WORD)
            if pc and (self._is_return(frame, pc) or self._is_hijack(pc)):
                return Rule(walk.abi.sp, size, {walk.abi.pc: -_WORD})
        return f".NET's stub at {frame.spot.pc:#x} has no return address on top of its stack"

    def _is_return(self, frame: NativeFrame, pc: int) -> bool:
        survey = frame.walk.survey
        return bool(survey.returning_to(pc)) and frame.walk.abi.follows_call(survey.view.read, pc)

    def _is_hijack(self, pc: int) -> bool:
        read = self._code.memory.view.read
        return pc in self._module and read(pc, len(HIJACK_ENTRY)) == HIJACK_ENTRY

    def _past_hijack(self, frame: NativeFrame, rule: Rule) -> Rule | str:
        """To stop a thread for a collection, the runtime may divert its next return."""
        abi = frame.walk.abi
        base = frame.sp if rule.base == abi.sp else frame.fp if rule.base == abi.fp else None
        if base is None:
            return rule
        slot = base + rule.offset - _WORD
        is_diverted = self._is_hijack(frame.walk.memory.word(slot) or 0)
        return self._undiverted(frame, rule, slot) if is_diverted else rule

    def _undiverted(self, frame: NativeFrame, rule: Rule, slot: int) -> Rule | str:
        real = None if frame.walk.survey.sample else self._transitions.diverted_from(slot)
        if real is None:
            return ".NET has replaced a return address, to stop the thread for a collection"
        pc = frame.walk.abi.pc
        saved = {dwarf: at for dwarf, at in rule.saved.items() if dwarf != pc}
        value = Op(dw.OP_CONSTU, real), Op(dw.OP_STACK_VALUE)
        return replace(rule, saved=saved, computed={pc: value})
