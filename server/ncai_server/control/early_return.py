"""Makes a thread's innermost function return at once."""

from collections.abc import Iterator

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Instruction
from ncai_server.control import operations
from ncai_server.control.controller import Controller
from ncai_server.control.program import Program
from ncai_server.control.scopes import scope_of
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping.whereabouts import (
    chain_of,
    real_caller,
    shared_depth,
    show_depth,
    whereabouts,
)
from ncai_server.control.thread import Thread
from ncai_server.linux import signals
from ncai_server.process.stops import SyscallEntered
from ncai_server.stacks import Frame
from ncai_server.values import in_registers, passing, returns
from ncai_server.values.initialisers import Given
from ncai_server.values.scope import Scope
from ncai_server.values.signatures import signature_at
from ncai_server.values.target import NoValue
from ncai_server.values.types import Kind

_PROLOGUE = 128


def force_return(control: Controller, thread: Thread, value: Given | None) -> None:
    """Everything is worked out before anything is changed."""
    program, task = control.program, thread.task
    machine, scope = program.space.machine, scope_of(program, thread)
    top, caller = _frames(program, thread)
    values = _preserved(top, caller)
    result, memory = _result(program, scope, top, value)
    if machine.popped:
        sp = caller.sp + machine.popped(_code_of(program, top), memory is not None)
        values[machine.frames.sp] = sp.to_bytes(machine.arch.word_size, machine.arch.byte_order)
    calling = chain_of(caller)
    if memory:
        program.target.write(*memory)
    if task.in_syscall:
        operations.skip_syscall(control, thread)
    context, extended = task.context, task.extended()
    machine.calls.leave(context, extended, values | result)
    context.jump(caller.pc)
    task.store_extended(extended)
    task.store(context)
    task.reload()
    if task.signal and task.signal.number in signals.FAULTS and task.signal.code > 0:
        # The instruction that raised it will never be run.
        task.signal = None
    control.suspension.drop_queued(thread)
    control.syscall_events.forget(thread)
    control.threads.forget_stacks()
    thread.end_plan()
    thread.passed = thread.expected = task.timed = None
    thread.hidden_inlines = 0
    thread.runs += 1
    chain = whereabouts(thread, program).chain
    show_depth(thread, chain, shared_depth(chain, calling))


def _frames(program: Program, thread: Thread) -> tuple[Frame, Frame]:
    stack, task = stack_of(program, thread), thread.task
    top, caller = stack.top, real_caller(stack.top)
    if task.in_syscall and not isinstance(task.stop, SyscallEntered):
        name = task.process.syscalls.name(task.context.syscall or 0)
        raise _refusal(f"it is in the middle of {name}, which cannot be taken back; step first")
    if why := program.veto(thread, leaving=True):
        raise _refusal(why)
    if top.kind == "signal":
        raise _refusal("it is leaving a signal handler, and only the kernel can end that frame")
    if top.inlined:
        raise _refusal(
            f"{top.name} is inlined in {chain_of(top)[0].name}, and has no frame to leave; "
            "step out of it first"
        )
    if top.module and top.module.go_frame(top.pc - top.module.bias):
        raise _refusal("Go has a calling convention of its own")
    if caller is None:
        raise _refusal(stack.truncated or f"{top.name or 'this'} is the outermost frame")
    return top, caller


def _preserved(top: Frame, caller: Frame) -> dict[int, bytes]:
    """The registers that the function owes its caller."""
    abi = top.native.walk.abi
    values = {}
    for number in {abi.sp, *abi.preserved.intersection(abi.general)}:
        if (data := caller.register(number)) is not None:
            values[number] = data
        elif _entry(top) != top.pc:
            raise _refusal(
                f"{top.name or 'the function'} has no call frame information, so the registers "
                "that it has saved cannot be found; stop at its first instruction"
            )
    return values


def _result(
    program: Program, scope: Scope, top: Frame, value: Given | None
) -> tuple[dict[int, bytes], tuple[int, bytes] | None]:
    """The registers that take the value, and any address and bytes in memory that do."""
    signature, abi = signature_at(scope.target, top.pc, top.name), scope.target.machine.abi
    type = signature.result
    is_void = type is not None and (type.kind is Kind.VOID or type.size == 0)
    if value is None:
        if type is not None and not is_void:
            message = f"{signature.name} returns {type.name}; give a `value`"
            raise RpcError(Code.ILLEGAL_ARGUMENT, message)
        return {}, None
    if is_void:
        message = f"{signature.name} returns nothing; leave out `value`"
        raise RpcError(Code.ILLEGAL_ARGUMENT, message)
    if signature.own_result:
        raise _refusal(f"the compiler has given {signature.name} a calling convention of its own")
    type = type or passing.own_type(value, scope)
    data = passing.converted(type, value, scope)
    try:
        places = returns.places_of(abi, type, signature.is_rust)
    except NoValue as error:
        raise _refusal(error.why) from None
    if places is not None:
        # A scalar has been extended to fill its register.
        whole = len(places) == 1 and not places[0][0]
        if whole and type.kind is Kind.FLOAT and places[0][1] is not None:
            data = in_registers.float_for(scope.target.machine, places[0][1], data)
        return {
            register: data if whole else data[offset : offset + size]
            for offset, register, size in places
            if register is not None
        }, None
    pointer = _result_address(program, top)
    address = int.from_bytes(pointer, scope.target.byte_order)
    return {} if abi.returned_address is None else {abi.returned_address: pointer}, (address, data)


def _result_address(program: Program, top: Frame) -> bytes:
    machine, module, entry = program.space.machine, top.module, _entry(top)
    saved = None
    if module and entry is not None:
        optimised = not module.debug or module.debug.is_optimised_at(top.pc - module.bias)
        code = machine.disassemble(program.sites.read(entry, _PROLOGUE), entry, "intel")
        saved = machine.calls.result_address(code, top.pc, optimised)
        # By its last instruction it has given the frame pointer back.
        if saved and saved.offset is not None and top.native.rule.base != saved.register:
            saved = None
    data = top.register(saved.register) if saved else None
    if saved is None or data is None:
        raise _refusal(
            "the result goes in memory, at an address that is no longer known; "
            "stop at the function's first instruction"
        )
    if saved.offset is None:
        return data
    slot = int.from_bytes(data, machine.arch.byte_order) + saved.offset
    return program.target.read(slot, machine.arch.word_size)


def _code_of(program: Program, top: Frame) -> Iterator[Instruction]:
    module = top.module
    if module and (symbol := module.symbol_at(top.pc - module.bias)):
        start = module.bias + symbol.address
        code = program.sites.read(start, symbol.size)
        yield from program.space.machine.disassemble(code, start, "intel")


def _entry(frame: Frame) -> int | None:
    module = frame.module
    if module and frame.function:
        return module.bias + frame.function.entry
    place = module.place(frame.pc) if module else None
    return place.start if place else None


def _refusal(why: str) -> RpcError:
    return RpcError(Code.NOT_AVAILABLE, f"the thread cannot be made to return: {why}")
