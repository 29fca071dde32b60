"""Makes a stopped thread run something of ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGSEGV

from ncai_server.arch.machine import Context, Memory
from ncai_server.linux import signals
from ncai_server.linux.ptrace import Run
from ncai_server.process.queued import queued_faults
from ncai_server.process.stops import Paused, Signalled, Stop, SyscallEntered, SyscallLeft
from ncai_server.process.tasks import State, Task
from ncai_server.process.tracees import STOP_BOUND, Tracees

# A jump to here faults, which ends an excursion without a patch.
NOWHERE = 0


def call(tracees: Tracees, task: Task, memory: Memory, function: int) -> int | None:
    """Calls a short function of no arguments. None if anything but its return stopped it."""
    with _excursion(task) as context:
        context.prepare_call(function, NOWHERE, memory)
        task.store(context)
        _run(tracees, task, Run.FREELY)
        return task.context.unsigned_result if task.context.pc == NOWHERE else None


def syscall(
    tracees: Tracees, task: Task, instruction: int, number: int, *arguments: int
) -> int | None:
    """Makes a system call that does not block. None if it could not be made."""
    with _excursion(task) as context:
        context.prepare_syscall(instruction, number, *arguments)
        task.store(context)
        made = isinstance(_run(tracees, task, Run.TO_SYSCALL), SyscallEntered)
        made = made and isinstance(_run(tracees, task, Run.TO_SYSCALL), SyscallLeft)
        context = task.context
        result = context.result if made else None
        context.jump(NOWHERE)
        task.store(context)
        _run(tracees, task, Run.FREELY)
        return result


def land(tracees: Tracees, task: Task) -> bool:
    """Brings it to a signal-delivery stop, at the cost of its pc and of any call it is entering.

    False if it does not run, as in a frozen cgroup. It is then paused, with no fault on its way.
    """
    context = task.context
    context.jump(NOWHERE)
    task.store(context)
    while not isinstance(stop := _run(tracees, task, Run.FREELY), Signalled):
        if isinstance(stop, Paused) and not queued_faults(task.tid):
            return False
    return True


def is_fault(info: signals.SignalInfo) -> bool:
    """Whether an instruction raised it."""
    return info.number in signals.FAULTS and info.code > 0


def terminate(tracees: Tracees, task: Task, syscall_instruction: int) -> None:
    context = task.context
    context.prepare_syscall(syscall_instruction, task.process.syscalls.number("exit"), 0)
    task.store(context)
    task.load_slots(())
    task.signal = None
    while task.state is State.STOPPED:
        task.hold_signals()
        task.run()
        stop = tracees.take(task, STOP_BOUND)
        # SIGSTOP cannot be held back, and is meant for the whole process.
        task.signal = stop.info if isinstance(stop, Signalled) else None
        if task.signal and task.signal.number in signals.CRASHES:
            task.run()


@contextmanager
def _excursion(task: Task) -> Iterator[Context]:
    """Gives registers to change, and afterwards puts the thread back as it was.

    It must end in a signal-delivery stop. From there an interrupted system call restarts as
    usual, and an intercepted signal can still be passed on.
    """
    raw, extended = task.context.pack(), task.extended()
    stop, held, slots, timed = task.stop, task.signal, task.slots, task.timed
    task.load_slots(())
    task.signal = None
    try:
        yield task.process.machine.context(raw)
    finally:
        task.store_extended(extended)
        task.store(task.process.machine.context(raw))
        task.load_slots(slots)
        task.stop, task.signal, task.timed = stop, held or task.unsent, timed
        task.unsent = None


def _run(tracees: Tracees, task: Task, how: Run) -> Stop:
    late = False
    while True:
        task.hold_signals(expected=SIGSEGV)
        task.run(how)
        while (stop := tracees.take(task, STOP_BOUND)) is None and task.state is State.RUNNING:
            late = True
            tracees.halt([task], 0)
        if stop is None:
            raise ProcessLookupError(f"thread {task.tid} was killed")
        if isinstance(stop, Signalled) and stop.info.number not in signals.FAULTS:
            # SIGSTOP cannot be held back, so it is sent again.
            try:
                signals.send_to_thread(task.process.pid, task.tid, stop.info.number)
            except PermissionError:
                task.unsent = stop.info
        if late or not isinstance(stop, Paused):
            return stop
