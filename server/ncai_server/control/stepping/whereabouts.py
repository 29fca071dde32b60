"""Where a thread is in the source, for steps to compare."""

from typing import NamedTuple

from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.stacks import Frame
from ncai_server.stacks.positions import Position, positions_of
from ncai_server.symbols.dwarf.lines import Line

Chain = tuple[Position, ...]
"""A real function, then the calls inlined in it. Each has the line that it is at."""


class Whereabouts(NamedTuple):
    pc: int
    chain: Chain
    row: Line | None
    bias: int

    def starts(self, depth: int) -> bool:
        """Whether a statement, or the inlined call at that depth, begins right here."""
        function = self.chain[depth].function if depth < len(self.chain) else None
        at_entry = function is not None and function.entry + self.bias == self.pc
        return at_entry or (self.row is not None and self.row.is_statement)


def whereabouts(thread: Thread, program: Program) -> Whereabouts:
    top = stack_of(program, thread).top
    module = top.module
    row = module.debug.line_at(top.pc - module.bias) if module and module.debug else None
    return Whereabouts(top.pc, chain_of(top), row, module.bias if module else 0)


def chain_of(frame: Frame) -> Chain:
    return positions_of(frame.native.spot)[::-1]


def shared_depth(first: Chain, second: Chain) -> int:
    """How many of the calls, from the real function inwards, are the same in both."""
    depth = 0
    for one, other in zip(first, second, strict=False):
        if _identity(one) != _identity(other):
            break
        depth += 1
    return depth


def show_depth(thread: Thread, chain: Chain, depth: int) -> None:
    """Inlined calls beyond that depth start here, and are shown as not entered yet."""
    thread.hidden_inlines = len(chain) - max(depth, 1)
    thread.stack = None


def real_caller(frame: Frame) -> Frame | None:
    """The frame that its function will return to."""
    caller = frame.caller
    while caller and (caller.synthesized or caller.native is frame.native):
        caller = caller.caller
    return caller


def _identity(position: Position) -> object:
    return position.function.die if position.function else (position.spot.module, position.name)
