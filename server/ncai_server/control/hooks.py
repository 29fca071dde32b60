"""Sites at which the server itself wants to see a thread."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ncai_server.arch.machine import Memory
from ncai_server.control.markers import Markers
from ncai_server.control.reports import Report
from ncai_server.control.thread import Thread

Action = Callable[[Thread], Iterable[Report]]


@dataclass(eq=False, slots=True)
class Hook:
    address: int
    action: Action


class Hooks:
    def __init__(self, markers: Markers, memory: Memory) -> None:
        self._markers = markers
        self._memory = memory
        self._at: dict[int, list[Hook]] = {}

    def add(self, address: int, action: Action) -> Hook:
        hook = Hook(address, action)
        self._markers.claim(address, hook)
        self._at.setdefault(address, []).append(hook)
        return hook

    def add_return(self, thread: Thread, action: Action) -> Hook:
        """Acts once, when the function that the thread has just entered returns."""
        context = thread.task.context
        sp = context.return_sp

        def returned(arrived: Thread) -> Iterable[Report]:
            if arrived is not thread or arrived.task.context.sp != sp:
                return ()
            self.remove(hook)
            return action(arrived)

        hook = self.add(context.return_address(self._memory), returned)
        return hook

    def remove(self, hook: Hook) -> None:
        hooks = self._at.get(hook.address, [])
        if hook in hooks:
            hooks.remove(hook)
            self._markers.release(hook.address, hook)
            if not hooks:
                del self._at[hook.address]

    def clear(self) -> None:
        for hook in [hook for hooks in self._at.values() for hook in hooks]:
            self.remove(hook)

    def run(self, thread: Thread, address: int) -> list[Report]:
        hooks = self._at.get(address)
        return [report for hook in list(hooks) for report in hook.action(thread)] if hooks else []
