"""A client's call of a function in the target."""

import struct
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.calls import Argument
from ncai_server.control import operations
from ncai_server.control.blocking import Blocking
from ncai_server.control.controller import NOBODY, Controller
from ncai_server.control.excursion import Excursion
from ncai_server.control.hooks import Hook
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.scopes import scope_of
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.control.tracing import type_name
from ncai_server.linux import procfs
from ncai_server.process import injection
from ncai_server.process.tracees import STOP_BOUND
from ncai_server.target.lookup import lookup
from ncai_server.unwind.frames import BrokenStack
from ncai_server.values import passing, returns, signatures, types
from ncai_server.values.initialisers import Given
from ncai_server.values.scope import Scope
from ncai_server.values.signatures import Signature
from ncai_server.values.target import NoValue
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_ERRNO = struct.Struct("i")
_TERMINATE = "_ZSt9terminatev"
_THROWERS = ("__cxa_throw", "__cxa_rethrow", "std::rethrow_exception")
_SESSION_ENDED = RpcError(Code.CANCELLED, "was ended with the session")
# Room for the first frames of the function itself.
_LEAST_STACK = 1024
_DEEPEST_FORK = 1024

_Course = Generator[None, RpcError | None, None]


class Returned(NamedTuple):
    name: str
    value: Value
    assumed: bool
    """Nothing said what type the function returns."""
    errno: int | None


class Call:
    """Refuses what it can before the thread is touched. After `start`, `done` is called once."""

    def __init__(
        self,
        control: Controller,
        thread: Thread,
        function: str,
        arguments: Sequence[Given],
        result: Type | None,
    ) -> None:
        self._control, self._program, self._thread = control, control.program, thread
        scope = scope_of(control.program, thread)
        _require_usable(scope, thread)
        if why := control.program.veto(thread, leaving=False):
            raise _refusal(why)
        found = signatures.candidates(scope, function, partial(operations.call_resolver, control))
        self._signature = signature = passing.choose(found, arguments, scope)
        if signature.own_arguments:
            raise _refusal(f"the compiler has given {signature.name} a convention of its own")
        self._type = result or signature.result or scope.target.builtins["long"]
        self._assumed = not (result or signature.result)
        self._room = passing.Room(thread.task.context.scratch(0))
        self._arguments = passing.arguments_for(signature, arguments, scope, self._room)
        self._result_address = self._make_room_for_result(signature)
        self._require_stack(self._room.top - sum(len(each.data) for each in self._arguments))
        self._errno: tuple[int, bytes] | None = None
        self._hooks: list[Hook] = []
        self._threw = False
        self._given_up: RpcError | None = None
        self._outcome: Returned | RpcError = RpcError(Code.INTERNAL, "the call's result was lost")
        self._done: Callable[[Returned | RpcError], None] | None = None
        self.deadline = 0.0

    def start(self, timeout: float, done: Callable[[Returned | RpcError], None]) -> None:
        control, thread = self._control, self._thread
        operations.put_off_syscall(control, thread)
        if terminate := self._function(_TERMINATE):
            operations.before_arming(control)
            self._hooks.append(self._program.hooks.add(terminate, self._terminating))
        try:
            self._excursion = Excursion(
                control.tracees, control.journal, self._program, thread, self
            )
            self._course = self._run()
            next(self._course)
        except BaseException:
            self._release()
            raise
        self._done, self._timeout, self.deadline = done, timeout, monotonic() + timeout

    def abandon(self, why: RpcError) -> None:
        """`why` goes on from the function's name."""
        if self._thread.excursion is not self._excursion or self._given_up:
            return
        if why.code is not Code.CALL_FAILED and self._excursion.is_in_runtime():
            message = (
                f"{self._signature.name} {why.message}; it is inside the managed runtime, which"
                f" may be waiting for a suspended thread, so thread {self._thread.id} goes on"
                " with the call and is put back when that returns"
            )
            self._answer(RpcError(why.code, message))
        else:
            self._given_up, self.deadline = why, monotonic() + STOP_BOUND
            self._excursion.abandon(why)
            self._control.scheduler.ready[self._thread] = None

    def expire(self) -> None:
        """At the deadline."""
        thread = self._thread
        if not self._given_up:
            self.abandon(RpcError(Code.TIMEOUT, f"did not return within {self._timeout:g} s"))
        elif thread.stopped or not _is_stuck(thread):
            self.deadline = monotonic() + STOP_BOUND
        else:
            message = f"{self._signature.name} is in uninterruptible sleep"
            self._answer(
                RpcError(Code.TIMEOUT, f"{message}; thread {thread.id} is put back when it wakes")
            )

    # What the excursion tells us.

    def ended(self, failure: RpcError | None) -> bool:
        try:
            self._course.send(failure)
        except StopIteration:
            return False
        except RpcError as error:
            self._outcome = error
            return False
        return True

    def back(self) -> None:
        with suppress(RpcError, ProcessLookupError):
            if self._errno and not self._excursion.escaped:
                self._program.sites.write(*self._errno)
            self._program.watchpoints.reread()
        self._control.threads.forget_stacks()
        self._control.scheduler.parking.consider()
        self._release()
        self._answer(self._outcome)

    def gone(self, why: RpcError) -> None:
        self._release()
        self._answer(RpcError(why.code, f"{self._signature.name} did not return: {why.message}"))

    def forked(self, child: Program) -> None:
        """The child has a copy of the call, and nothing to return to."""
        # After a jump out, the place of the return address belongs to some other frame.
        if (address := self._function("_exit")) and not self._excursion.has_left_the_call():
            arch = child.space.machine.arch
            with suppress(RpcError):
                if slot := self._slot or self._saved_link():
                    child.sites.write(slot, address.to_bytes(arch.word_size, arch.byte_order))

    def _saved_link(self) -> int | None:
        """Where the function has put its return address. A signed one cannot be replaced."""
        program, pc = self._program, self._program.space.machine.frames.pc
        *_, outermost = stack_of(program, self._thread).unwind(_DEEPEST_FORK)
        with suppress(BrokenStack):
            if (offset := outermost.rule.saved.get(pc)) is not None:
                slot = outermost.cfa + offset
                return slot if program.target.word(slot) == injection.NOWHERE else None
        return None

    def _run(self) -> _Course:
        """The calls that it takes. It yields while the thread runs."""
        task, sites = self._thread.task, self._program.sites
        # A crash here only means that the thread has no thread-local storage yet.
        function = self._function("__errno_location")
        if function and not (yield from self._invoke(function)):
            address = task.context.result & self._program.target.address_mask
            if len(data := sites.read(address, _ERRNO.size)) == _ERRNO.size:
                self._errno = address, data
        failure = self._given_up if self._has_session else _SESSION_ENDED
        if failure is None:
            failure = yield from self._invoke(
                self._signature.address, self._arguments, self._result_address
            )
        if not (failure or self._done or self._has_session):
            failure = _SESSION_ENDED
        self._outcome = self._failed(failure) if failure else self._returned()
        if failure and self._threw:
            yield from self._catch(failure)

    def _catch(self, failure: RpcError) -> _Course:
        """The runtime counts the exception as caught, and must be told that it is done with."""
        name = self._signature.name
        self._outcome = RpcError(failure.code, f"{name} threw an exception")
        self._given_up, self.deadline = None, monotonic() + self._timeout
        function = self._has_session and self._function("__cxa_current_exception_type")
        if function and not (yield from self._invoke(function)):
            type = type_name(self._program.view, self._thread.task.context.unsigned_result)
            self._outcome = RpcError(failure.code, f"{name} threw {type}", type=type)
        if self._has_session and (function := self._function("__cxa_end_catch")):
            self._given_up = None
            yield from self._invoke(function)

    @property
    def _has_session(self) -> bool:
        return self._control.observer is not NOBODY

    def _make_room_for_result(self, signature: Signature) -> int | None:
        type, abi = self._type, self._program.space.machine.abi
        try:
            if type.kind is Kind.VOID or type.size == 0:
                return None
            if returns.places_of(abi, type, signature.is_rust) is not None:
                return None
        except NoValue as error:
            raise _refusal(error.why) from None
        return self._room.place(bytes(type.size or 0), max(16, types.alignment_of(type)))

    def _invoke(
        self, function: int, arguments: Sequence[Argument] = (), result: int | None = None
    ) -> Generator[None, RpcError | None, RpcError | None]:
        """Gives what went wrong, if the function did not return."""
        machine, room, sites = self._program.space.machine, self._room, self._program.sites
        context = machine.context(self._excursion.home.context)
        extended = machine.extended(self._excursion.home.extended)
        entry = machine.calls.enter(
            context, extended, function, injection.NOWHERE, arguments, result, room.top
        )
        sites.write(entry.sp, entry.stack.ljust(room.top - entry.sp, b"\0") + room.contents)
        self._slot = entry.sp if machine.frames.link is None else None
        self._excursion.start(context, extended)
        self._control.scheduler.ready[self._thread] = None
        return (yield)

    def _require_stack(self, lowest: int) -> None:
        """Our writes would go through a guard page, and into whatever lies beyond it."""
        sp = self._thread.task.context.sp
        for region in self._program.view.regions():
            if region.start < sp <= region.end and (
                region.start <= lowest - _LEAST_STACK or region.path == b"[stack]"
            ):
                return
        raise _refusal(f"thread {self._thread.id} has too little stack left")

    def _function(self, name: str) -> int | None:
        remembered, key = self._program.remembered, (Call, name)
        if key not in remembered:
            found = lookup(self._program.loader.known, name, near_only=True)
            remembered[key] = found[0].address if found else None
        address: int | None = remembered[key]
        return address

    def _terminating(self, thread: Thread) -> list[Report]:
        """The unwinder has found no handler, since the stack seems to end at our call."""
        if thread is self._thread and thread.excursion is self._excursion:
            caller = stack_of(self._program, thread).frame(1)
            self._threw = caller is not None and (caller.name or "").endswith(_THROWERS)
            what = "threw an exception" if self._threw else "called std::terminate"
            self.abandon(RpcError(Code.CALL_FAILED, what))
        return []

    def _returned(self) -> Returned:
        program, type, errno = self._program, self._type, None
        self._thread.stack = None
        value = Value.of_bytes(program.target, type, b"")
        if self._result_address is not None:
            data = program.sites.read(self._result_address, type.size or 0)
            value = Value.of_bytes(program.target, type, data)
        elif type.kind is not Kind.VOID and type.size != 0:
            scope = scope_of(program, self._thread)
            value = returns.result_of(scope, type, self._signature.is_rust)
        if self._errno and len(data := program.sites.read(self._errno[0], 4)) == _ERRNO.size:
            (errno,) = _ERRNO.unpack(data)
        return Returned(self._signature.name, value, self._assumed, errno)

    def _failed(self, failure: RpcError) -> RpcError:
        thread = self._thread
        message = f"{self._signature.name} {failure.message}"
        if not self._has_session:
            return RpcError(failure.code, message)
        if self._excursion.escaped:
            message += f"; it had jumped out of the call, so thread {thread.id} stays where it is"
            return RpcError(failure.code, message, **failure.data)
        thread.stack = None
        top = stack_of(self._program, thread).top
        message += f", in {top.name}" if top.name else f", at {top.pc:#x}"
        message += f" ({top.file}:{top.line})" if top.file and top.line else ""
        blocked = Blocking(self._program, self._control.threads).describe(thread)
        if owner := blocked.get("waitsFor", {}).get("owner"):
            message += f", waiting for thread {owner}"
        message += f"; thread {thread.id} is back where it was, with the call half done"
        return RpcError(failure.code, message, **failure.data)

    def _release(self) -> None:
        while self._hooks:
            self._program.hooks.remove(self._hooks.pop())

    def _answer(self, outcome: Returned | RpcError) -> None:
        done, self._done = self._done, None
        if done:
            done(outcome)


def _require_usable(scope: Scope, thread: Thread) -> None:
    frame = scope.frame
    if thread.excursion:
        raise _refusal(f"thread {thread.id} has yet to come back from an earlier call")
    if thread.task.group_stopped:
        raise _refusal("job control has stopped the process; send it SIGCONT and resume it first")
    if frame and frame.module and frame.module.go_frame(frame.pc - frame.module.bias):
        raise _refusal("the thread is in Go code, whose stack has no room for it")


def _is_stuck(thread: Thread) -> bool:
    """Otherwise it is only waiting for a CPU."""
    try:
        return procfs.status(thread.id).state == "D"
    except ProcessLookupError:
        return False


def _refusal(why: str) -> RpcError:
    return RpcError(Code.NOT_AVAILABLE, f"the call cannot be made: {why}")
