"""The entries and exits of system calls, as the program sees them: restarts do not count."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ncai_server.control.reports import Report
from ncai_server.control.thread import Thread
from ncai_server.linux import syscall_arguments
from ncai_server.linux.syscalls import Call, Reader

Interest = Callable[[Thread, frozenset[str]], Report | None]
"""Gives an empty report for the clients that want a call by these names, if there are any."""


@dataclass(slots=True)
class _Call:
    made: Call
    number: int
    arguments: list[dict[str, Any]]
    place: tuple[int, int]


class SyscallEvents:
    def __init__(self, interest: Interest) -> None:
        self._interest = interest
        self._under_way: dict[Thread, _Call] = {}

    def entered(self, thread: Thread, read: Reader) -> list[Report]:
        context = thread.task.context
        place, number = (context.pc, context.sp), context.syscall or 0
        reports = []
        if earlier := self._under_way.get(thread):
            if earlier.place == place:
                return []
            # Only a signal handler can have come between it and its restart.
            reports += self._exit(thread, {"arguments": earlier.arguments, "error": "ERESTART"})
        table = thread.task.process.syscalls
        made = table.call(number, context.syscall_arguments, read)
        if report := self._interest(thread, made.names):
            arguments = syscall_arguments.describe(made, table.word_size, read)
            self._under_way[thread] = _Call(made, number, arguments, place)
            report.fields = {
                "phase": "entry",
                "name": made.name,
                "number": number,
                "arguments": arguments,
            }
            reports.append(report)
        return reports

    def left(self, thread: Thread, read: Reader) -> list[Report]:
        call, context = self._under_way.get(thread), thread.task.context
        if call is None or context.restarting:
            return []
        result, word_size = context.result, thread.task.process.syscalls.word_size
        return self._exit(
            thread, syscall_arguments.completed(call.made, call.arguments, result, word_size, read)
        )

    def follows(self, thread: Thread) -> bool:
        """A call whose entry was reported is followed to its end, whoever still cares."""
        return thread in self._under_way

    def forget(self, thread: Thread) -> None:
        self._under_way.pop(thread, None)

    def _exit(self, thread: Thread, fields: dict[str, Any]) -> list[Report]:
        call = self._under_way.pop(thread)
        report = self._interest(thread, call.made.names)
        if report is None:
            return []
        report.fields = {"phase": "exit", "name": call.made.name, "number": call.number, **fields}
        return [report]
