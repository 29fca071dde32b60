"""The tracer's one waitpid, and the queue of stops that it fills.

Collecting a stop and handling it are separate, so that code which handles one may wait for
others. Collecting does only what cannot be put off; `dispatch` hands each stop to its process.
"""

import contextlib
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import Trap
from ncai_server.linux import procfs, ptrace, signals
from ncai_server.linux.ptrace import Event, Run
from ncai_server.linux.signals import SignalInfo
from ncai_server.process import repeats, restarts, stops
from ncai_server.process.births import shares_memory
from ncai_server.process.cpus import machine_of
from ncai_server.process.queued import queued_faults
from ncai_server.process.stops import Stop
from ncai_server.process.tasks import OtherCpuError, Process, State, Task

STOP_BOUND = 1.0
"""How long a thread gets to stop. One in uninterruptible sleep may take any time."""

WAIT_OPTIONS = os.WNOHANG | 0x40000000  # __WALL
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_TRAPPED = signal.SIGTRAP << 8 | 0x7F
_TRAP_BRKPT = 1
# Threads that the reflex sends on may be back before the last is reaped. Requests get a turn.
_MOST_AT_ONCE = 256
_LONGEST_TURN = 0.004
# One that is back within this time is waited for here, which saves a turn of the tracer's loop.
_BRISK = 0.0005
_IN_OR_AFTER_A_CALL = (stops.Paused, stops.Signalled, stops.SyscallEntered, stops.SyscallLeft)
_RETRY = 0.002


class Tracees:
    def __init__(self) -> None:
        self.descriptor = signals.child_descriptor()
        """Readable when there is something to `collect`."""
        self.dispatching = False
        self.queue: deque[tuple[Task, Stop]] = deque()
        self._poller = select.poll()
        self._poller.register(self.descriptor, select.POLLIN)
        self._timed: set[Task] = set()
        self._sent_on_at = 0.0
        self._tasks: dict[int, Task] = {}
        # A new task's first stop may come before the event in which its parent announces it.
        self._unannounced: dict[int, int] = {}

    def add(self, tid: int, process: Process) -> Task:
        task = self._tasks[tid] = process.tasks[tid] = Task(tid, process)
        return task

    def detach(self, task: Task) -> None:
        task.detach()
        self.forget(task)

    def forget(self, task: Task) -> None:
        task.state = State.GONE
        del self._tasks[task.tid], task.process.tasks[task.tid]

    def collect(self) -> None:
        try:  # noqa: SIM105 - `suppress` costs three calls at every stop.
            os.read(self.descriptor, 1024)
        except BlockingIOError:
            pass
        waitpid, clock = os.waitpid, time.monotonic
        patient, until, end = not self.queue, 0.0, clock() + _LONGEST_TURN
        for _ in range(_MOST_AT_ONCE):
            try:
                tid, status = waitpid(-1, WAIT_OPTIONS)
                while not tid and clock() < until:
                    os.sched_yield()
                    tid, status = waitpid(-1, WAIT_OPTIONS)
            except ChildProcessError:
                return
            if not tid:
                return
            if not self.accept(tid, status):
                patient, until = False, 0.0
                continue
            before, now = self._sent_on_at, clock()
            self._sent_on_at = now
            if patient and now > end:
                break
            until = now + _BRISK if patient and now < before + _BRISK else 0.0
        # So that the descriptor says there is more.
        signal.raise_signal(signal.SIGCHLD)

    def dispatch(self) -> None:
        before, self.dispatching = self.dispatching, True
        try:
            while self.queue:
                task, stop = self.queue.popleft()
                task.process.on_stop(task, stop)
        finally:
            self.dispatching = before

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        """Collects stops until `done`, handling none."""
        deadline = time.monotonic() + seconds
        while not done():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            self._poller.poll(left * 1000)
            self.collect()
        return True

    def take(self, task: Task, seconds: float) -> Stop | None:
        """Waits for the task's next stop, and keeps it from being dispatched. Its end still is."""
        self.wait(lambda: task.state is not State.RUNNING, seconds)
        if task.state is not State.STOPPED:
            return None
        # An equal entry further forward is an earlier stop, which has yet to be dispatched.
        last = max(n for n, (owner, _) in enumerate(self.queue) if owner is task)
        del self.queue[last]
        return task.stop

    def halt(self, tasks: Iterable[Task], seconds: float = STOP_BOUND) -> None:
        """Stops the tasks, and waits for each that has not outlasted an earlier wait."""
        awaited = []
        for task in tasks:
            if task.state in (State.RUNNING, State.LISTENING) and not task.interrupted:
                task.state, task.interrupted = State.RUNNING, True
                # A vfork parent waits for its child, which may be waiting for us.
                if not task.vforking:
                    awaited.append(task)
                with contextlib.suppress(ProcessLookupError):
                    ptrace.interrupt(task.tid)

        def all_stopped() -> bool:
            while awaited and awaited[-1].state is not State.RUNNING:
                awaited.pop()
            return not awaited

        self.wait(all_stopped, seconds)

    def halt_process(self, process: Process, seconds: float = STOP_BOUND) -> None:
        """Stops every thread, those that start meanwhile too."""
        for task in process.tasks.values():
            if task.state is not State.STOPPED:
                break
        else:
            return
        seen: set[Task] = set()
        while fresh := [task for task in process.tasks.values() if task not in seen]:
            seen.update(fresh)
            self.halt(fresh, seconds)

    def end_overdue_calls(self) -> float | None:
        """Interrupts the restarted calls whose time is up, and says when to look again."""
        if not self._timed:
            return None
        self._timed = {task for task in self._timed if task.timed and task.state is not State.GONE}
        now = time.monotonic()
        deadlines = {
            task: task.timed.deadline
            for task in self._timed
            if task.timed and task.state is State.RUNNING
        }
        # One that has not got back into its call yet is left to, so that it sees what is ready.
        self.halt([task for task, at in deadlines.items() if at <= now and task.in_syscall], 0)
        return min((max(at, now + _RETRY) for at in deadlines.values()), default=None)

    def surface(self, task: Task) -> bool:
        """Lets a task that is stopped inside a system call finish or abandon it."""
        if task.in_syscall and task.state is State.STOPPED:
            task.run_to_pause()
            self.wait(lambda: task.state is not State.RUNNING, STOP_BOUND)
        return task.state is State.STOPPED and not task.in_syscall

    def disown_trap_flag(self, task: Task, ran: bool) -> None:
        """After a step of an instruction that loads the flags.

        The kernel takes the trap flag for the program's from then on, and would leave it set for
        good, until it sees the task resumed without stepping.
        """
        if not ran:
            task.context.stop_stepping()
            task.store(task.context)
        if isinstance(task.stop, stops.Trapped | stops.Paused):
            task.run_to_pause()
            self.take(task, STOP_BOUND)

    def accept(self, tid: int, status: int) -> bool:
        """Takes a status from waitpid. Returns whether the reflex has dealt with it."""
        task = self._tasks.get(tid)
        try:
            if status == _TRAPPED and task and task.process.reflex(task):
                return True
            # A stop of any kind uses up an interrupt, so this one has to stand for it.
            if task and task.mergeable and not task.interrupted:
                last = repeats.drop_all_but_last(task, status, self.descriptor, WAIT_OPTIONS)
                if last is None:
                    return False
                status = last
            event = status >> 16
            if not os.WIFSTOPPED(status):
                self._unannounced.pop(tid, None)
                if task:
                    self._reaped(task, status)
            elif event == Event.EXIT:
                self._exiting(tid, task)
            elif event == Event.EXEC:
                self._execed(tid)
            elif task:
                self._stopped(task, os.WSTOPSIG(status), event)
            else:
                self._unannounced[tid] = status
        except ProcessLookupError:
            # It was killed out of that stop; its exit comes next.
            if task and task.state is State.STOPPED:
                task.state = State.RUNNING
        return False

    def _stopped(self, task: Task, number: int, event: int) -> None:
        if event == Event.STOP and self._has_trap_queued(task):
            # It ran into a trap, but took our interrupt first, and would seem to be in the middle
            # of an instruction. The kernel delivers the trap next, before any other signal.
            task.group_stopped = number != signal.SIGTRAP
            task.state, task.interrupted = State.RUNNING, True
            ptrace.resume(task.tid)
            return
        was_in_syscall, was_interrupted = task.in_syscall, task.interrupted
        if task.rewinder and was_in_syscall and number == _SYSCALL_STOP:
            task.rewinder.pass_exit()
            return
        task.state, task.interrupted = State.STOPPED, False
        task.stints.append((task.resumed_at, task.ran))
        task.ran += time.monotonic() - task.resumed_at
        task.in_syscall = task.can_listen = task.vforking = False
        task.release_signals()
        if event == Event.STOP:
            task.group_stopped = number != signal.SIGTRAP
            task.can_listen = True
            stop: Stop = stops.Paused()
        elif event:
            task.in_syscall = True
            task.vforking = event == Event.VFORK
            stop = (
                stops.Paused()
                if event == Event.VFORK_DONE
                else self._born(task, ptrace.event_message(task.tid))
            )
        elif number == _SYSCALL_STOP:
            task.in_syscall = not was_in_syscall
            stop = stops.SyscallLeft() if was_in_syscall else stops.SyscallEntered()
        else:
            stop = self._signalled(task)
        if task.rewinder:
            stop = task.rewinder.stopped(stop)
        if task.strider:
            if (outcome := task.strider.stopped(stop, was_interrupted)) is None:
                return
            stop = outcome
        if isinstance(stop, _IN_OR_AFTER_A_CALL):
            with contextlib.suppress(OtherCpuError):
                restarts.mend(task, stop)
            if task.timed:
                self._timed.add(task)
        self._push(task, stop)
        if event:
            self._accept_announced(stop)

    def _push(self, task: Task, stop: Stop) -> None:
        try:
            task.stop = stop = task.process.on_collect(task, stop)
        except OtherCpuError:
            task.stop = stop
        self.queue.append((task, stop))

    def _has_trap_queued(self, task: Task) -> bool:
        ours = signals.FAULTS if task.process.probed else (signal.SIGTRAP,)
        raised = [info.number for info in queued_faults(task.tid) if info.number in ours]
        if not raised:
            return False
        # The kernel unblocks a trap that it raises. A blocked one would never be delivered.
        blocked = ptrace.get_signal_mask(task.tid)
        return any(not blocked & signals.bit(number) for number in raised)

    def _signalled(self, task: Task) -> Stop:
        info = SignalInfo.parse(ptrace.get_siginfo(task.tid))
        machine = task.process.machine
        stepping = task.how is Run.ONE_INSTRUCTION
        if stepping and info.number == info.code == signal.SIGTRAP:
            return stops.HandlerEntered()
        if info.number != signal.SIGTRAP:
            return stops.Signalled(info)
        trap = machine.classify_trap(info.code)
        # A step that made a system call after all ends with TRAP_BRKPT, or as if from process 0.
        if stepping and trap is Trap.OTHER and (info.code == _TRAP_BRKPT or _ends_call(task, info)):
            trap = Trap.STEP
        if trap is Trap.OTHER or (trap is Trap.STEP and not stepping):
            return stops.Signalled(info)
        watching = task.slots and trap is not Trap.INSTRUCTION
        fired = machine.debug_registers.fired(task, task.slots) if watching else ()
        return stops.Trapped(trap, fired, info)

    def _born(self, parent: Task, tid: int) -> Stop:
        try:
            status = procfs.status(tid)
        except ProcessLookupError:
            return stops.Paused()
        if status.tracer != os.getpid() or status.state == "Z" or tid in self._tasks:
            return stops.Paused()
        if status.tgid == parent.process.pid:
            return stops.Cloned(self.add(tid, parent.process))
        shared = shares_memory(parent)
        child = Process(tid, parent.process.machine)
        self.add(tid, child)
        return stops.Forked(child, shared)

    def _accept_announced(self, stop: Stop) -> None:
        match stop:
            case stops.Cloned(Task(tid=tid)) | stops.Forked(Process(pid=tid)):
                if tid in self._unannounced:
                    self.accept(tid, self._unannounced.pop(tid))

    def _execed(self, pid: int) -> None:
        # During an attach, it may have been seized under its new id.
        task = self._tasks.get(ptrace.event_message(pid)) or self._tasks.get(pid)
        if task is None:
            raise ProcessLookupError(f"process {pid} was killed in its exec")
        # The thread has taken the leader's id. The others are dead, whether reaped or not.
        for other in list(task.process.tasks.values()):
            if other is not task and other.state is not State.GONE:
                other.state = State.GONE
                self._push(other, stops.TaskEnded(alone=False))
            self.forget(other)
        task.tid = pid
        task.process.execs += 1
        task.reload()
        # If this fails, whoever handles the stop finds out why, and lets the process go.
        with contextlib.suppress(RpcError, OSError):
            task.process.machine = machine_of(pid)
        self._tasks[pid] = task.process.tasks[pid] = task
        task.state, task.interrupted, task.in_syscall = State.STOPPED, False, True
        task.can_listen = False
        task.slots, task.mergeable = (), None
        self._push(task, stops.Execed())

    def _exiting(self, tid: int, task: Task | None) -> None:
        # This is all that we hear of a main thread that exits first. It must go on at once: an
        # exec or a core dump in another thread is waiting for it.
        if task and task.state is not State.GONE:
            task.reload()
            # That status, without a core dump, is seccomp killing one thread.
            alone = ptrace.event_message(tid) == signal.SIGSYS
            with contextlib.suppress(OtherCpuError):
                alone |= task.syscall_kind == "exit"
                self._announce_last_child(task)
            task.state = State.GONE
            self._push(task, stops.TaskEnded(alone and bool(task.process.live)))
        ptrace.resume(tid)

    def _announce_last_child(self, task: Task) -> None:
        """A thread that is killed inside fork never reports the child, which has our traps."""
        if task.syscall_kind in ("clone", "clone3", "fork", "vfork"):
            for pid in procfs.children(task.tid):
                if isinstance(stop := self._born(task, pid), stops.Forked):
                    self._push(task, stop)
                    self._accept_announced(stop)

    def _reaped(self, task: Task, status: int) -> None:
        if task.state is not State.GONE:
            task.state = State.GONE
            self._push(task, stops.TaskEnded(alone=False))
        self.forget(task)
        # The leader is reaped last. If it had exited before we attached, we do not trace it.
        if task.tid == task.process.pid or not task.process.tasks:
            self._push(task, stops.ProcessEnded(status))


def _ends_call(task: Task, info: SignalInfo) -> bool:
    instruction = task.process.machine.syscall
    if not task.rewinder or info.code or info.sender:
        return False
    return task.code(task.context.pc - len(instruction), len(instruction)) == instruction
