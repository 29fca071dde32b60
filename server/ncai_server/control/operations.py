"""What clients do to a thread that takes more than one kernel call."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import ERESTARTNOINTR
from ncai_server.control.controller import Controller
from ncai_server.control.thread import Thread
from ncai_server.process import injection
from ncai_server.process.stops import Paused, SyscallEntered
from ncai_server.process.tasks import Task


def stop_for(control: Controller, thread: Thread, for_arguments: bool = False) -> None:
    """Brings the thread to a stop that is handled, and in which its registers can be written."""
    if not thread.stopped:
        control.tracees.halt([thread.task])
        control.tracees.dispatch()
    # At a system call's entry, a write is meant for its arguments.
    at_entry = for_arguments and isinstance(thread.task.stop, SyscallEntered)
    settled = at_entry or control.tracees.surface(thread.task)
    if not thread.alive:
        raise RpcError(Code.THREAD_NOT_ALIVE, f"thread {thread.id} has ended")
    if not settled:
        raise not_stopping(thread)


def skip_syscall(control: Controller, thread: Thread) -> None:
    """Takes a thread from a system call's entry to a stop outside it, with the call not made."""
    context = thread.task.context
    context.set_syscall(None)
    thread.task.store(context)
    stop_for(control, thread)
    control.tracees.dispatch()


def put_off_syscall(control: Controller, thread: Thread) -> None:
    """The same, but the kernel makes the call when the thread runs on."""
    task = thread.task
    if task.in_syscall and isinstance(task.stop, SyscallEntered):
        context = task.process.machine.context(task.context.pack())
        skip_syscall(control, thread)
        if context.syscall is not None:
            context.set_result(-ERESTARTNOINTR)
        task.store(context)
    elif task.in_syscall:
        stop_for(control, thread)
        control.tracees.dispatch()


def not_stopping(thread: Thread) -> RpcError:
    return RpcError(
        Code.TIMEOUT, f"thread {thread.id} does not stop: it is in uninterruptible sleep"
    )


def terminate(control: Controller, thread: Thread) -> None:
    instruction = control.program.syscall_instruction()
    stop_for(control, thread)
    thread.end_plan()
    injection.terminate(control.tracees, thread.task, instruction)


def call_resolver(control: Controller, function: int) -> int | None:
    """Runs an IFUNC resolver, as the loader would at the first call."""
    task = _idle_task(control)
    return injection.call(control.tracees, task, control.program.sites, function) if task else None


def before_arming(control: Controller) -> None:
    control.program.trap_signal.note(lambda: _idle_task(control))


def _idle_task(control: Controller) -> Task | None:
    """Stops a thread that can be borrowed, if none is suspended."""
    threads = [
        thread for thread in control.threads.live if not (thread.task.vforking or thread.excursion)
    ]
    for thread in sorted(threads, key=lambda thread: not thread.suspended)[:4]:
        task = thread.task
        handled = thread.stopped and thread.suspended
        control.tracees.halt([task])
        usable = thread.stopped and (handled or isinstance(task.stop, Paused))
        if usable and not task.in_syscall and not task.group_stopped and not thread.stepping:
            return task
    return None
