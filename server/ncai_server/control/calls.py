"""A client's call of a function in the target."""

import struct
from collections.abc import Callable, Sequence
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
from ncai_server.process import injection
from ncai_server.process.tracees import STOP_BOUND
from ncai_server.symbols.names import demangle
from ncai_server.target.lookup import lookup
from ncai_server.values import passing, returns, signatures, types
from ncai_server.values.expressions import Expression
from ncai_server.values.scope import Scope
from ncai_server.values.signatures import Signature
from ncai_server.values.target import NoValue
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_ERRNO = struct.Struct("i")
_TERMINATE = "_ZSt9terminatev"
_LONGEST_NAME = 4096
# Room for the first frames of the function itself.
_LEAST_STACK = 1024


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
        arguments: Sequence[Expression],
        result: Type | None,
    ) -> None:
        self._control, self._program, self._thread = control, control.program, thread
        scope = scope_of(control.program, thread)
        _require_usable(scope, thread)
        found = signatures.candidates(scope, function, partial(operations.call_resolver, control))
        self._signature = signature = passing.choose(found, arguments, scope)
        if signature.own_arguments:
            raise _refusal(f"the compiler has given {signature.name} a convention of its own")
        self._type = result or signature.result or types.LONG
        self._assumed = not (result or signature.result)
        self._room = passing.Room(thread.task.context.scratch(0))
        self._arguments = passing.arguments_for(signature, arguments, scope, self._room)
        self._result_address = self._make_room_for_result(signature)
        self._require_stack(self._room.top - sum(len(each.data) for each in self._arguments))
        self._errno: tuple[int, bytes] | None = None
        self._hooks: list[Hook] = []
        self._threw = self._naming = False
        self._clean_up: list[Callable[[], None]] = []
        self._outcome: Returned | RpcError | None = None
        self._done: Callable[[Returned | RpcError], None] | None = None
        self.deadline = 0.0

    def start(self, timeout: float, done: Callable[[Returned | RpcError], None]) -> None:
        control, thread = self._control, self._thread
        operations.put_off_syscall(control, thread)
        self._errno = self._find_errno()
        self._excursion = Excursion(control.tracees, self._program, thread, self._ended)
        self._excursion.on_back = self._back
        self._excursion.on_gone = self._gone
        self._excursion.on_fork = self._forked
        try:
            if terminate := self._function(_TERMINATE):
                operations.before_arming(control)
                self._hooks.append(self._program.hooks.add(terminate, self._terminating))
            self._enter(self._signature.address, self._arguments, self._result_address)
        except BaseException:
            self._release()
            raise
        self._done, self._timeout, self.deadline = done, timeout, monotonic() + timeout

    def abandon(self, why: RpcError) -> None:
        """`why` goes on from the function's name."""
        if self._thread.excursion is self._excursion and not self._excursion.is_over:
            self._excursion.abandon(why)
            self._control.scheduler.ready[self._thread] = None
            self.deadline = monotonic() + STOP_BOUND

    def expire(self) -> None:
        """At the deadline."""
        if not self._excursion.is_over:
            self.abandon(RpcError(Code.TIMEOUT, f"did not return within {self._timeout:g} s"))
        elif self._thread.stopped or self._thread.excursion is not self._excursion:
            self.deadline = monotonic() + STOP_BOUND
        else:
            name, thread = self._signature.name, self._thread.id
            message = (
                f"{name} is in uninterruptible sleep; thread {thread} is put back when it wakes"
            )
            self._answer(RpcError(Code.TIMEOUT, message))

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

    def _enter(
        self, function: int, arguments: Sequence[Argument] = (), result: int | None = None
    ) -> None:
        machine, room, sites = self._program.space.machine, self._room, self._program.sites
        context = machine.context(self._excursion.context)
        extended = machine.extended(self._excursion.extended)
        self._entry = entry = machine.calls.enter(
            context, extended, function, injection.NOWHERE, arguments, result, room.top
        )
        sites.write(entry.sp, entry.stack.ljust(room.top - entry.sp, b"\0") + room.contents)
        self._excursion.start(context, extended)
        self._control.scheduler.ready[self._thread] = None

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
        found = lookup(self._program.loader.known, name, near_only=True)
        return found[0].address if found else None

    def _find_errno(self) -> tuple[int, bytes] | None:
        function, sites = self._function("__errno_location"), self._program.sites
        if function is None:
            return None
        address = injection.call(self._control.tracees, self._thread.task, sites, function)
        data = sites.read(address, _ERRNO.size) if address and address > 0 else b""
        return (address, data) if address and len(data) == _ERRNO.size else None

    def _terminating(self, thread: Thread) -> list[Report]:
        """The unwinder has found no handler, since the stack seems to end at our call."""
        if thread is self._thread and thread.excursion is self._excursion:
            caller = stack_of(self._program, thread).frame(1)
            self._threw = bool(caller and (caller.name or "").lstrip("_").startswith("cxa"))
            self._threw |= bool(caller and caller.name == "std::rethrow_exception")
            what = "threw an exception" if self._threw else "called std::terminate"
            self.abandon(RpcError(Code.CALL_FAILED, what))
        return []

    def _forked(self, child: Program) -> None:
        """The child has a copy of the call, and nothing to return to."""
        if address := self._function("_exit"):
            arch = child.space.machine.arch
            child.sites.write(self._entry.sp, address.to_bytes(arch.word_size, arch.byte_order))

    def _ended(self, failure: RpcError | None) -> bool:
        if self._outcome is None:
            self._outcome = self._failed(failure) if failure else self._returned()
            # The runtime counts the exception as caught, and must be told that it is done with.
            if self._threw and self._done:
                steps = ("__cxa_current_exception_type", "__cxa_end_catch")
                self._clean_up = [
                    partial(self._enter, at) for at in map(self._function, steps) if at
                ]
                self._naming = len(self._clean_up) == len(steps)
        elif failure:
            self._clean_up = []
        elif self._naming:
            self._naming = False
            self._name_exception()
        if self._clean_up and self._control.observer is not NOBODY:
            self.deadline = monotonic() + self._timeout
            self._clean_up.pop(0)()
            return True
        return False

    def _name_exception(self) -> None:
        target, outcome = self._program.target, self._outcome
        assert isinstance(outcome, RpcError)
        with suppress(RpcError):
            # A std::type_info is a vtable pointer, then its mangled name; `*` marks a local type.
            text = target.word(self._thread.task.context.result + target.word_size)
            name = target.read_some(text, _LONGEST_NAME).partition(b"\0")[0].removeprefix(b"*")
            type = demangle(b"_Z1f" + name, parameters=True).removeprefix("f(").removesuffix(")")
            message = outcome.message.replace("threw an exception", f"threw {type}", 1)
            self._outcome = RpcError(outcome.code, message, **outcome.data, type=type)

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
        if self._control.observer is NOBODY:
            return RpcError(failure.code, message)
        if self._excursion.escaped:
            message += f"; it had jumped out of the call, so thread {thread.id} stays where it is"
            return RpcError(failure.code, message, **failure.data)
        thread.stack = None
        top = stack_of(self._program, thread).top
        if not self._threw:
            message += f", in {top.name}" if top.name else f", at {top.pc:#x}"
            message += f" ({top.file}:{top.line})" if top.file and top.line else ""
        blocked = Blocking(self._program, self._control.threads).describe(thread)
        if owner := blocked.get("waitsFor", {}).get("owner"):
            message += f", waiting for thread {owner}"
        message += (
            f"; thread {thread.id} is back where it was, but the function's work is half done"
        )
        return RpcError(failure.code, message, **failure.data)

    def _back(self) -> None:
        if self._errno and not self._excursion.escaped:
            with suppress(RpcError):
                self._program.sites.write(*self._errno)
        self._program.watchpoints.reread()
        self._control.threads.forget_stacks()
        self._control.scheduler.parking.consider()
        self._release()
        self._answer(self._outcome or RpcError(Code.INTERNAL, "the call's result was lost"))

    def _gone(self, why: RpcError) -> None:
        self._release()
        self._answer(RpcError(why.code, f"{self._signature.name} did not return: {why.message}"))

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


def _refusal(why: str) -> RpcError:
    return RpcError(Code.NOT_AVAILABLE, f"the call cannot be made: {why}")
