"""Which threads clients have suspended, and the events that wait their turn."""

from collections.abc import Callable
from time import monotonic

from ncai_server.control.reports import Policy, Report
from ncai_server.control.scheduler import Scheduler
from ncai_server.control.thread import Thread, Threads
from ncai_server.process.tasks import Process
from ncai_server.process.tracees import Tracees


class Suspension:
    def __init__(
        self,
        tracees: Tracees,
        process: Process,
        threads: Threads,
        scheduler: Scheduler,
        send: Callable[[Report], bool],
    ) -> None:
        self._tracees = tracees
        self._process = process
        self._threads = threads
        self._scheduler = scheduler
        self._send = send
        self._queued: list[Report] = []
        self.cause: Report | None = None
        """The event that last suspended anything while something ran, or suspended all."""

    @property
    def complete(self) -> bool:
        return all(thread.suspended for thread in self._threads.live)

    @property
    def unstopped(self) -> list[int]:
        return [
            thread.id for thread in self._threads.live if thread.suspended and not thread.stopped
        ]

    def is_pending(self, thread: Thread) -> bool:
        return any(report.thread is thread and report.stands() for report in self._queued)

    def offer(self, report: Report) -> None:
        """Announces what a thread has run into, unless another event has overtaken it."""
        if not report.stands():
            return
        if report.policy is Policy.ALL and report.thread and report.thread.suspended:
            self._queued.append(report)
        else:
            self.announce(report)

    def announce(self, report: Report) -> None:
        """Suspends what the report's policy says, and sends it."""
        report.commit()
        thread = report.thread
        if thread and thread.stopped:
            # Now, since SIGKILL may take its registers while the others are being stopped.
            report.fields["address"] = thread.task.context.pc
        if report.policy is Policy.NONE:
            if not self._send(report) and thread and thread.alive:
                self._scheduler.waiting.add(thread)
            return
        if report.policy is Policy.ALL or not self.complete:
            self.cause = report
        if thread:
            thread.end_plan()
            thread.cause = report
        if report.policy is Policy.ALL:
            self._tracees.halt_process(self._process)
            self._hold(self._threads.live, report)
        elif thread:
            self._hold([thread], report)
        self._send(report)

    def admit(self, thread: Thread) -> None:
        """A thread that starts while all the others are being suspended joins them."""
        if self.cause and all(
            other.suspended for other in self._threads.live if other is not thread
        ):
            self._hold([thread], self.cause)

    def announce_queued(self, threads: list[Thread]) -> bool:
        """Announces the oldest event that these threads have queued, if there is one."""
        for report in [report for report in self._queued if report.thread in threads]:
            self._queued.remove(report)
            if report.stands():
                self.announce(report)
                if report.policy is not Policy.NONE:
                    return True
        return False

    def announce_in_passing(self) -> None:
        """Sends all that is queued, as events that suspend nothing."""
        queued, self._queued = self._queued, []
        for report in queued:
            if report.stands():
                report.policy = Policy.NONE
                self.announce(report)

    def drop_queued(self, thread: Thread) -> None:
        self._queued = [report for report in self._queued if report.thread is not thread]

    def resume(self, threads: list[Thread]) -> None:
        """Drops whatever they have queued."""
        if self._queued:
            self._queued = [report for report in self._queued if report.thread not in threads]
        for thread in threads:
            if thread.suspended:
                thread.suspended, thread.cause = False, None
                thread.runs += 1
                self._scheduler.ready[thread] = None

    def _hold(self, threads: list[Thread], cause: Report) -> None:
        self._scheduler.parking.consider()
        now = monotonic()
        for thread in threads:
            if not thread.suspended:
                thread.suspended_at = now
                thread.suspended, thread.cause = True, cause
            if thread.plan and not thread.plan.lasting:
                thread.end_plan()
