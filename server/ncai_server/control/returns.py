"""Tells when frames return."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from ncai_server.control.hooks import Action, Hook
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.scopes import scope_of
from ncai_server.control.thread import Thread
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.values.returns import returned_value

_MOST_POPPED = 256


@dataclass(eq=False, slots=True)
class _Awaited:
    address: int
    purpose: Hashable
    action: Action


class Returns:
    """A frame is known by its thread, and by the sp and address that it returns with.

    One that longjmp or an exception takes away is forgotten when another takes its place.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._frames: dict[tuple[Thread, int], list[_Awaited]] = {}
        self._hooks: dict[int, tuple[Hook, set[_Awaited]]] = {}

    def awaits(self, thread: Thread, address: int, sp: int, purpose: Hashable) -> bool:
        here = self._frames.get((thread, sp), ())
        return any((each.address, each.purpose) == (address, purpose) for each in here)

    def add(self, thread: Thread, address: int, sp: int, purpose: Hashable, action: Action) -> None:
        """Those of several functions can wait on one frame, which tail calls have passed on."""
        if address not in self._hooks:
            self._hooks[address] = self._program.hooks.add(address, self._returned), set()
        new = _Awaited(address, purpose, action)
        self._hooks[address][1].add(new)
        self._drop((thread, sp), lambda old: old.address != address or old.purpose == purpose)
        self._frames.setdefault((thread, sp), []).append(new)

    def cancel(self, unwanted: Callable[[Thread, Any], bool]) -> None:
        """`unwanted` is given each one's thread and purpose."""
        for key, here in list(self._frames.items()):
            self._drop(key, [each for each in here if unwanted(key[0], each.purpose)].__contains__)

    def _returned(self, thread: Thread) -> list[Report]:
        context = thread.task.context
        machine = self._program.space.machine
        # A function that pops its arguments returns with a higher sp than its frame's address.
        for popped in range(0, _MOST_POPPED if machine.popped else 1, machine.arch.word_size):
            key = thread, context.sp - popped
            if key in self._frames and (due := self._drop(key, lambda e: e.address == context.pc)):
                return [report for each in reversed(due) for report in each.action(thread)]
        return []

    def _drop(self, key: tuple[Thread, int], chosen: Callable[[_Awaited], bool]) -> list[_Awaited]:
        here = self._frames.pop(key, [])
        dropped = [each for each in here if chosen(each)]
        if kept := [each for each in here if each not in dropped]:
            self._frames[key] = kept
        for each in dropped:
            hook, users = self._hooks[each.address]
            users.remove(each)
            if not users:
                del self._hooks[each.address]
                self._program.hooks.remove(hook)
        return dropped


def return_value(program: Program, thread: Thread, function: Function | None) -> dict[str, Any]:
    """Just after the function has returned: the event's field, if there is a value."""
    value = returned_value(scope_of(program, thread), function.die) if function else None
    return {} if value is None else {"returnValue": value}
