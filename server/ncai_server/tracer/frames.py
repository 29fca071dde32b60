"""Frames and stacks, as clients see them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.stacks import Frame, Stack
from ncai_server.stacks.positions import Position, positions_of
from ncai_server.symbols.dwarf import libdw
from ncai_server.unwind.frames import BrokenStack
from ncai_server.unwind.generated import Call
from ncai_server.unwind.spots import MOST_CACHED, spot_in_module

if TYPE_CHECKING:
    from ncai_server.control.probing.recovery import Visit


def top_frame(program: Program, thread: Thread) -> dict[str, Any]:
    """Every stop has one, so the usual frame is described without building a stack."""
    context, view = thread.task.context, program.view
    module = program.loader.module_at(context.pc)
    spot = spot_in_module(view, module, context.pc, False) if module else None
    rule, abi, arch = spot and spot.rule, view.machine.frames, view.machine.arch
    if spot and rule and rule.is_plain(abi) and not thread.hidden_inlines:
        sp, fp = context.sp, context.get(arch.by_dwarf[abi.fp].name)
        cfa = (sp if rule.base == abi.sp else fp) + rule.offset
        slot = cfa + rule.saved[abi.pc]
        if slot >= 0 and len(word := view.read(slot, arch.word_size)) == arch.word_size:
            return _of_code(positions_of(spot)[0]) | {
                "stackAddress": sp,
                "framePointer": fp,
                "frameAddress": cfa,
                "returnAddress": int.from_bytes(word, arch.byte_order),
            }
    return describe(stack_of(program, thread).top)


def page(stack: Stack, start: int, depth: int) -> dict[str, Any]:
    frames = stack.frames(start, start + depth)
    result: dict[str, Any] = {"frames": list(map(describe, frames)), "truncated": True}
    if not libdw.available():
        result["debugProblem"] = libdw.MISSING
    goes_on = stack.frame(start + depth)
    if stack.runtime_problem:
        result["runtimeProblem"] = stack.runtime_problem
    if goes_on:
        return result | {"reason": f"it goes on beyond {depth:,} frames", "next": start + depth}
    return result | ({"reason": stack.truncated} if stack.truncated else {"truncated": False})


def page_with_trampoline(stack: Stack, visit: "Visit", start: int, depth: int) -> dict[str, Any]:
    """The trampoline has the top frame's place on the stack, so that one is synthesized."""
    first, shown = max(start - 1, 0), start == 0 < depth
    result = page(stack, first, depth - shown)
    own = next(frame.index for frame in stack if not frame.inlined)
    for frame in result["frames"][: max(own + 1 - first, 0)]:
        frame["synthesized"] = True
    if shown:
        kind = {"kind": "trampoline", "synthesized": False, "inlined": False, "managedDepth": -1}
        place = {"pc": visit.pc, "stackAddress": visit.sp, "point": visit.probe.id}
        result["frames"].insert(0, place | kind)
    if "next" in result:
        result |= {"reason": f"it goes on beyond {depth:,} frames", "next": start + depth}
    return result


def describe(frame: Frame) -> dict[str, Any]:
    position = frame.position
    # Positions in generated code are made afresh for each stack, and would flood the cache.
    call, lasts = position.call, position.spot.module and not position.call
    fields = _of_code(position).copy() if lasts else _of_code.__wrapped__(position)
    if call:
        fields |= {"managedDepth": frame.managed_depth, "language": call.language}
        fields |= _of_call(call) | {"exact": call.exact}
    if frame.synthesized:
        fields["synthesized"] = True
        return fields
    native = frame.native
    fields["stackAddress"] = native.sp
    if native.fp is not None:
        fields["framePointer"] = native.fp
    try:
        if native.rule.guess != "runtime":
            fields["frameAddress"] = native.cfa
            if (return_address := native.return_address()) is not None:
                fields["returnAddress"] = return_address
    except BrokenStack:
        pass
    if found_by := frame.found_by:
        fields["foundBy"] = found_by
    if native.spot.is_signal and (signal := frame.signal):
        fields["signal"] = signal
    return fields


def describe_scopes(calls: Sequence[Call]) -> list[dict[str, Any]]:
    return [_of_call(call) | {"reexecute": call.reexecute} for call in calls]


def _of_call(call: Call) -> dict[str, Any]:
    fields = {
        "method": call.method,
        "function": call.function,
        "offset": call.offset,
        "file": call.file,
        "line": call.line,
        "instrumentedOffset": call.instrumented_offset,
        "token": call.token,
        "assembly": call.assembly,
    }
    return {name: value for name, value in fields.items() if value is not None}


@lru_cache(MOST_CACHED)
def _of_code(position: Position) -> dict[str, Any]:
    spot, module = position.spot, None if position.call else position.spot.module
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
