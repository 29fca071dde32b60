"""Makes a stopped thread run something of ours."""

from signal import SIGSEGV

from ncai_server.arch.machine import Memory
from ncai_server.linux import signals, syscalls
from ncai_server.process.stops import Paused, Signalled
from ncai_server.process.tasks import State, Task
from ncai_server.process.tracees import STOP_BOUND, Tracees

# A return to here faults, which ends the call without a patch.
_NOWHERE = 0


def call(tracees: Tracees, task: Task, memory: Memory, function: int) -> int | None:
    """Calls a short function of no arguments, and puts the thread back as it was.

    Returns None if anything but its return stopped it.
    """
    context = task.process.machine.context(task.context.pack())
    extended, stop, held, slots = task.extended(), task.stop, task.signal, task.slots
    prepared = task.process.machine.context(context.pack())
    prepared.prepare_call(function, _NOWHERE, memory)
    task.load_slots(())
    task.signal = None
    task.store(prepared)
    late = False
    while True:
        task.hold_signals(expected=SIGSEGV)
        task.run()
        while (ending := tracees.take(task, STOP_BOUND)) is None and task.state is State.RUNNING:
            late = True
            tracees.halt([task], 0)
        if late or not isinstance(ending, Paused):
            break
    if ending is None:
        raise ProcessLookupError(f"thread {task.tid} was killed")
    result = task.context.result if task.context.pc == _NOWHERE else None
    # This stop is in signal delivery too, so an interrupted system call restarts from it as usual.
    task.store_extended(extended)
    task.store(context)
    task.load_slots(slots)
    task.stop, task.signal = stop, held
    if isinstance(ending, Signalled) and ending.info.number not in signals.FAULTS:
        signals.send_to_thread(task.process.pid, task.tid, ending.info.number)
    return result


def terminate(tracees: Tracees, task: Task, syscall_instruction: int) -> None:
    context = task.context
    context.prepare_syscall(syscall_instruction, syscalls.number("exit"), 0)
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
