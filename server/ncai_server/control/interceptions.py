"""System calls that fail without being made."""

import errno
from collections.abc import Iterator
from dataclasses import dataclass

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import RESTART_ERRORS
from ncai_server.control.thread import Thread
from ncai_server.linux import syscalls

# Their callers have no code for a return, or are the kernel's own.
_INFALLIBLE = ("exit", "exit_group", "rt_sigreturn", "sigreturn", "restart_syscall")
_ERRORS = range(1, 4096)


@dataclass(eq=False, slots=True)
class Interception:
    id: int
    owner: int
    names: tuple[str, ...]
    error: int
    thread: Thread | None
    ignore: int
    count: int | None
    calls: int = 0
    """Those that it has matched, ignored ones too."""

    @property
    def failed(self) -> int:
        return max(0, self.calls - self.ignore)

    def watches(self, thread: Thread) -> bool:
        return self.failed != self.count and self.thread in (None, thread)


class Interceptions:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._all: dict[int, Interception] = {}
        self._failing: dict[Thread, int] = {}

    def __iter__(self) -> Iterator[Interception]:
        return iter(list(self._all.values()))

    def add(
        self,
        owner: int,
        table: syscalls.Table,
        names: list[str],
        error: int | str,
        thread: Thread | None,
        ignore: int,
        count: int | None,
    ) -> Interception:
        for name in names:
            _check(table, name)
        unique, code = tuple(dict.fromkeys(names)), _error_of(error)
        new = Interception(next(self._ids), owner, unique, code, thread, ignore, count)
        self._all[new.id] = new
        return new

    def find(self, number: int) -> Interception:
        if number not in self._all:
            raise RpcError(Code.NOT_FOUND, f"there is no interception {number}; see syscall.list")
        return self._all[number]

    def clear(self, interception: Interception) -> None:
        del self._all[interception.id]

    def withdraw(self, owner: int | None = None) -> None:
        """Clears a client's, or all."""
        self._all = {n: each for n, each in self._all.items() if owner not in (None, each.owner)}

    def follows(self, thread: Thread) -> bool:
        return bool(self._all or self._failing) and (
            thread in self._failing or any(each.watches(thread) for each in self._all.values())
        )

    def entered(self, thread: Thread, read: syscalls.Reader) -> None:
        """One write both cancels the call and sets its result, so no death can part the two."""
        self.forget(thread)
        context = thread.task.context
        if not self._all or thread.restarts_at == (context.pc, context.sp):
            return
        if (number := context.syscall) is None:
            return
        names = thread.task.process.syscalls.call(number, context.syscall_arguments, read).names
        for each in self._all.values():
            if not names.isdisjoint(each.names) and each.watches(thread):
                each.calls += 1
                if each.failed:
                    self._failing[thread] = each.error
                    context.set_syscall(None)
                    context.set_result(-each.error)
                    thread.task.store(context)
                    return

    def left(self, thread: Thread) -> None:
        """A seccomp filter sees the cancelled call too, and may have put its own error there."""
        if (error := self._failing.pop(thread, None)) is not None:
            context = thread.task.context
            if context.syscall is None and context.result != -error:
                context.set_result(-error)
                thread.task.store(context)

    def forget(self, thread: Thread) -> None:
        self._failing.pop(thread, None)


def error_name(number: int) -> str:
    return errno.errorcode.get(number, str(number))


def _check(table: syscalls.Table, name: str) -> None:
    if name in _INFALLIBLE:
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"{name} cannot fail, so it cannot be intercepted")
    table.require(name)


def _error_of(given: int | str) -> int:
    number = given
    if isinstance(given, str):
        is_number = given.isascii() and given.isdigit() and len(given) < 5
        number = int(given) if is_number else vars(errno).get(given.upper(), 0)
    if not isinstance(number, int) or number not in _ERRORS or number in RESTART_ERRORS:
        raise RpcError(
            Code.ILLEGAL_ARGUMENT,
            f"{given!r} is no error that a program can get; give a name, as ENOSPC, or a number",
        )
    return number
