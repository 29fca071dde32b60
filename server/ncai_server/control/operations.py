"""What clients do to a thread that takes more than one kernel call."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.controller import Controller
from ncai_server.control.thread import Thread
from ncai_server.process import injection
from ncai_server.process.stops import Paused, SyscallEntered
from ncai_server.target.module import VDSO

_SEARCH_SIZE = 4 << 20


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


def not_stopping(thread: Thread) -> RpcError:
    return RpcError(
        Code.TIMEOUT, f"thread {thread.id} does not stop: it is in uninterruptible sleep"
    )


def terminate(control: Controller, thread: Thread) -> None:
    instruction = _syscall_instruction(control)
    stop_for(control, thread)
    thread.end_plan()
    injection.terminate(control.tracees, thread.task, instruction)


def call_resolver(control: Controller, function: int) -> int | None:
    """Runs an IFUNC resolver, as the loader would at the first call, in the least busy thread."""
    threads = [thread for thread in control.threads.live if not thread.task.vforking]
    for thread in sorted(threads, key=lambda thread: not thread.suspended)[:4]:
        task = thread.task
        handled = thread.stopped and thread.suspended
        control.tracees.halt([task])
        usable = thread.stopped and (handled or isinstance(task.stop, Paused))
        if usable and not task.in_syscall and not task.group_stopped and not thread.stepping:
            return injection.call(control.tracees, task, control.program.sites, function)
    return None


def _syscall_instruction(control: Controller) -> int:
    """Borrows one from the target's code, so that nothing has to be patched."""
    wanted, memory = control.process.machine.syscall, control.program.sites.memory
    regions = [region for region in control.program.view.regions() if region.executable]
    for region in sorted(regions, key=lambda region: region.path != VDSO):
        found = memory.read(region.start, min(region.end - region.start, _SEARCH_SIZE)).find(wanted)
        if found >= 0:
            return region.start + found
    raise RpcError(Code.NOT_AVAILABLE, "the process has no system call instruction to borrow")
