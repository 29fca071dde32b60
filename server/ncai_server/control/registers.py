"""A stopped thread's registers, by name."""

from collections.abc import Iterable
from dataclasses import replace

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Extended, Machine
from ncai_server.arch.registers import Register
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs
from ncai_server.process.tasks import Task

Value = int | bytes
_WIDEST_NUMBER = 8


def present(machine: Machine) -> list[Register]:
    """Those that this CPU has. It is asked through /proc, since no thread may be stopped."""
    features = procfs.cpu_features()
    needs = machine.group_features
    return [r for r in machine.arch.registers if r.group not in needs or needs[r.group] in features]


def read(task: Task, names: Iterable[str]) -> dict[str, Value]:
    arch, context = task.process.machine.arch, task.context
    extended: Extended | None = None
    values: dict[str, Value] = {}
    for name in names:
        register = arch.register(name)
        if context.holds(register):
            values[name] = context.get(register.name)
            continue
        if (peeked := task.peeked(register)) is not None:
            values[name] = peeked
            continue
        extended = extended or task.extended()
        _require(extended, register)
        raw = extended.get(register.name)
        values[name] = raw if len(raw) > _WIDEST_NUMBER else int.from_bytes(raw, arch.byte_order)
    return values


def write(thread: Thread, values: dict[str, Value]) -> None:
    """All of them, or none."""
    task = thread.task
    machine, old_context = task.process.machine, task.context
    context, old_extended = machine.context(old_context.pack()), task.extended()
    extended = machine.extended(old_extended.pack())
    for name, value in values.items():
        register = machine.arch.register(name)
        if register.name in machine.peeked:
            message = f"{register.name} follows from its selector, and cannot be written"
            raise RpcError(Code.ILLEGAL_ARGUMENT, message)
        if context.holds(register):
            raw = _to_bytes(task, register, value)
            context.set(register.name, int.from_bytes(raw, machine.arch.byte_order))
            continue
        _require(extended, register)
        if register.scalable:
            register = replace(register, size=len(extended.get(register.name)))
        try:
            extended.set(register.name, _to_bytes(task, register, value))
        except ValueError as error:
            raise RpcError(Code.ILLEGAL_ARGUMENT, str(error)) from None
    try:
        task.store(context)
        if extended.pack() != old_extended.pack():
            task.store_extended(extended)
    except ProcessLookupError:
        raise
    except OSError:
        task.store(old_context)
        raise RpcError(
            Code.ILLEGAL_ARGUMENT,
            f"the kernel refuses a value among those for {', '.join(values)}: "
            "a selector, a base address or reserved bits",
        ) from None
    task.reload()
    thread.stack = None
    if context.pc != old_context.pc:
        thread.passed = thread.expected = None
        thread.hidden_inlines = 0
        thread.end_plan()


def _to_bytes(task: Task, register: Register, value: Value) -> bytes:
    if isinstance(value, int) and value.bit_length() <= register.size * 8:
        return value.to_bytes(register.size, task.process.machine.arch.byte_order)
    if isinstance(value, bytes) and len(value) == register.size:
        return value
    given = f"{value:#x}" if isinstance(value, int) else f"{len(value)} bytes"
    raise RpcError(
        Code.ILLEGAL_ARGUMENT,
        f"{register.name} holds {register.size} bytes, and cannot take {given}",
    )


def _require(extended: Extended, register: Register) -> None:
    if not extended.holds(register):
        raise RpcError(
            Code.NOT_AVAILABLE, f"this CPU has no {register.group}, so no {register.name}"
        )
