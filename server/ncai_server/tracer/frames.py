"""Frames and stacks, as clients see them."""

from functools import lru_cache
from typing import Any

from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.stacks import Frame, Stack
from ncai_server.stacks.positions import Position
from ncai_server.unwind.spots import MOST_CACHED


def top_frame(program: Program, thread: Thread) -> dict[str, Any]:
    return describe(stack_of(program, thread).top)


def page(stack: Stack, start: int, depth: int) -> dict[str, Any]:
    frames = stack.frames(start, start + depth)
    result: dict[str, Any] = {"frames": list(map(describe, frames)), "truncated": True}
    if stack.frame(start + depth):
        return result | {"reason": f"it goes on beyond {depth:,} frames", "next": start + depth}
    return result | ({"reason": stack.truncated} if stack.truncated else {"truncated": False})


def describe(frame: Frame) -> dict[str, Any]:
    fields = _of_code(frame.position).copy()
    if frame.synthesized:
        fields["synthesized"] = True
        return fields
    native = frame.native
    fields["stackAddress"] = native.sp
    if native.fp is not None:
        fields["framePointer"] = native.fp
    if (return_address := frame.return_address) is not None:
        fields["returnAddress"] = return_address
    if (cfa := frame.cfa) is not None:
        fields["frameAddress"] = cfa
    if frame.found_by:
        fields["foundBy"] = frame.found_by
    if fields["kind"] == "signal" and (signal := frame.signal):
        fields["signal"] = signal
    return fields


@lru_cache(MOST_CACHED)
def _of_code(position: Position) -> dict[str, Any]:
    spot, module = position.spot, position.spot.module
    fields = {
        "pc": spot.pc,
        "kind": "signal" if spot.is_signal else "normal",
        "synthesized": False,
        "inlined": position.inlined,
        "managedDepth": -1,
        "function": position.name,
        "module": module and module.id,
        "moduleName": module and module.name,
        "file": position.file,
        "line": position.line,
        "language": position.function and position.function.language,
    }
    return {name: value for name, value in fields.items() if value is not None}
