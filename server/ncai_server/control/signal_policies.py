"""What becomes of the signals that a target gets."""

from collections.abc import Callable
from dataclasses import dataclass
from signal import SIGSTOP
from typing import Any

from ncai_server.control.reports import Policy, Report
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs, signals
from ncai_server.linux.signals import SignalInfo
from ncai_server.process.repeats import is_repeated
from ncai_server.runtimes.steering import Verdict


@dataclass(frozen=True, slots=True)
class SignalPolicy:
    report: bool = False
    suspend: Policy = Policy.NONE
    passes: bool = True
    spares_handlers: bool = False
    """It does not suspend if the target has a handler, which may recover."""
    internal: Policy | None = None
    """What it suspends if a runtime has raised it for itself. With None it is not reported."""


_QUIET = SignalPolicy()


class SignalPolicies:
    def __init__(self, judge: Callable[[Thread, SignalInfo], Verdict | None]) -> None:
        self._judge = judge
        self.by_number: dict[int, SignalPolicy] = {}

    def report_crashes(self, attached: bool) -> None:
        for number in signals.CRASHES:
            self.by_number[number] = SignalPolicy(True, Policy.ALL, spares_handlers=attached)

    def __getitem__(self, number: int) -> SignalPolicy:
        return self.by_number.get(number, _QUIET)

    def intercept(self, thread: Thread, info: SignalInfo, may_suspend: bool) -> list[Report]:
        thread.task.signal = info
        policy = self[info.number]
        if info.number >= signals.FIRST_REAL_TIME:
            piles_up = not policy.report and is_repeated(thread.task.tid, info)
            is_own = piles_up and self._judge(thread, info) is Verdict.INTERNAL
            thread.task.mergeable = info if is_own else None
        is_quiet = policy.passes and not policy.report and not _upsets_a_move(thread, info)
        if is_quiet or info.number == thread.injected:
            return []
        verdict = self._judge(thread, info)
        internal = verdict is Verdict.INTERNAL
        thread.internal_signal = info if internal else None
        suspend = policy.internal if internal else policy.suspend
        if not policy.report or suspend is None:
            return []
        handled = has_handler(thread, info.number)
        fields: dict[str, Any] = {
            "signal": info.number,
            "name": signals.name(info.number),
            "code": info.code,
            "isInternal": internal,
            "isHandled": handled,
        }
        if info.sender is not None:
            fields["sender"] = info.sender
        if info.fault_address is not None:
            fields["faultAddress"] = info.fault_address
        spared = not may_suspend or (handled and policy.spares_handlers and verdict is None)
        return [Report("signal", thread, Policy.NONE if spared else suspend, fields)]

    def intercept_in_call(self, thread: Thread, info: SignalInfo) -> None:
        """A client's call may run managed code, whose faults are no crashes."""
        assert thread.excursion
        is_urgent = info.number in signals.FAULTS or info.number in thread.excursion.urgent
        if is_urgent and self._judge(thread, info) is Verdict.INTERNAL:
            thread.task.signal = thread.internal_signal = info
        else:
            thread.excursion.signalled(info)

    def can_wait(self, number: int) -> bool:
        """Whether the kernel may queue it again while a thread leaves a site.

        That would reorder real-time signals, and have a reported one reported twice.
        """
        blockable = signals.bit(number) & signals.ASYNCHRONOUS_MASK and number != SIGSTOP
        return bool(blockable) and number < signals.FIRST_REAL_TIME and not self[number].report

    def apply(self, thread: Thread) -> None:
        """Just before the thread runs, so that a policy set while it was suspended counts."""
        info = thread.task.signal
        if info and info.number == thread.injected:
            thread.injected = 0
        elif info and not self[info.number].passes and info is not thread.internal_signal:
            thread.task.signal = None


def replace_signal(thread: Thread, number: int) -> None:
    """Has a suspended thread get this signal (0 for none) instead of the one it stopped with."""
    task = thread.task
    thread.injected = number
    if not task.signal or task.signal.number != number:
        task.signal = None
        if number:
            # ptrace can hand over a signal only from some kinds of stop.
            signals.send_to_thread(task.process.pid, task.tid, number)


def _upsets_a_move(thread: Thread, info: SignalInfo) -> bool:
    """If a runtime throws an exception for it, a step or a debug register has to allow for that."""
    return info.number in signals.FAULTS and bool(
        (thread.plan and thread.plan.step and not thread.plan.lasting)
        or any(slot.kind == "execute" for slot in thread.task.slots)
    )


def has_handler(thread: Thread, number: int) -> bool:
    return bool(procfs.status(thread.task.tid).caught & signals.bit(number))
