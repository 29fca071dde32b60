"""Keeps a sandbox going, within reason, and the library's interfaces in it."""

import struct
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

from ncai_server.runtimes.coreclr.dac import library, sandbox
from ncai_server.runtimes.coreclr.dac.child import ENDED, Argument, Child, FailedError, HungError
from ncai_server.runtimes.coreclr.dac.library import RefusedError
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.target.module import Module
from ncai_server.target.view import View

QUERY_INTERFACE, _RELEASE = 0, 2
_FLUSH = 3  # Of IXCLRDataProcess.
_GET_THREAD_STORE_DATA = 3  # Of ISOSDacInterface.
_MOST_FAILURES, _FORGIVEN_AFTER = 3, 300.0
_MOST_SECONDS_A_LOOK = sandbox.MOST_CPU_SECONDS / 2
_REST_AFTER_A_HANG = 60.0
"""One request may look several times, the last of them with the target paused."""


def guid(text: str) -> bytes:
    raw = bytes.fromhex(text.replace("-", ""))
    return struct.pack("<IHH8s", *struct.unpack(">IHH8s", raw))


def failed(result: int) -> bool:
    return result >= 1 << 31


def number(data: bytearray) -> int:
    return int.from_bytes(data, "little")


class Interface(Enum):
    PROCESS = guid("5c552ab6-fc09-4cb3-8e36-22fa03c798b7")
    SOS = guid("436f00f2-b42a-4b9f-870c-e73db66ae930")
    SOS5 = guid("127d6abe-6c86-4e48-8e7b-220781c58101")
    SOS7 = guid("c1020dde-fe98-4536-a53b-f35a74c327eb")


class Connection:
    def __init__(self, view: View, runtime: Module) -> None:
        self._view = view
        self._runtime = runtime
        self._child: Child | None = None
        self._interfaces: dict[Interface, int] = {}
        self._used = False
        self.answers: dict[tuple[int, ...], tuple[int, ...]] = {}
        """For what is often asked twice. They last as long as the memory that they are from."""
        self._busy_at_flush = 0.0
        self._failures: deque[float] = deque(maxlen=_MOST_FAILURES)
        self._problem: str | None = None
        self._problem_lasts_until = 0.0
        """And then until a flush, so that one stack never waits for two failures."""

    def start(self) -> Child:
        if self._problem:
            raise UnreadableError(self._problem)
        if self._child and self._interfaces:
            return self._child
        try:
            self._child = self._child or self._new_child()
            self._interfaces = _connect(self._child)
        except FailedError as error:
            raise self._fail(error) from None
        except UnreadableError as error:
            self._problem = error.message
            if isinstance(error, RefusedError):
                self._problem_lasts_until = float("inf")
            raise
        except BaseException:
            self._drop()
            raise
        return self._child

    def call(self, subject: Interface | int, slot: int, *arguments: Argument) -> int:
        """The HRESULT of a method, of one of the process's interfaces or of an object."""
        child = self.start()
        this = self._interfaces[subject] if isinstance(subject, Interface) else subject
        self._used = True
        try:
            if child.busy_seconds > self._busy_at_flush + _MOST_SECONDS_A_LOOK:
                raise HungError(f"is too slow: its answers took over {_MOST_SECONDS_A_LOOK:g} s")
            return child.call(this, slot, *arguments)
        except FailedError as error:
            raise self._fail(error) from None
        except BaseException:
            # It is left in the middle of a call.
            self._drop()
            raise

    def tell(self, subject: Interface | int, slot: int, *arguments: Argument) -> None:
        """For tidying up, which a sandbox that has gone does not need."""
        if self._child and self._interfaces:
            this = self._interfaces[subject] if isinstance(subject, Interface) else subject
            self._child.tell(this, slot, *arguments)

    @contextmanager
    def object(self, subject: Interface | int, slot: int, *arguments: Argument) -> Iterator[int]:
        """What a method returns through one more argument, or 0. It must not outlast a flush."""
        out = bytearray(8)
        found = 0 if self.call(subject, slot, *arguments, out) else number(out)
        try:
            yield found
        finally:
            if found:
                self.tell(found, _RELEASE)

    @contextmanager
    def pretending(self, address: int, word: int) -> Iterator[None]:
        child = self.start()
        child.pretend(address, word.to_bytes(8, "little"))
        self.tell(Interface.PROCESS, _FLUSH)
        try:
            yield
        finally:
            child.pretend(0, b"")
            self.tell(Interface.PROCESS, _FLUSH)

    def flush(self) -> None:
        if self._child and not self._child.lives():
            self._fail(FailedError(ENDED))
        if self._problem and time.monotonic() >= self._problem_lasts_until:
            self._problem = None
        # Its limit is for a library that spins between questions, and must not end one at work.
        if self._child and self._child.busy_seconds > sandbox.MOST_CPU_SECONDS / 3:
            self._drop()
        self._busy_at_flush = self._child.busy_seconds if self._child else 0.0
        self.forget()

    def forget(self) -> None:
        """What has been read of the target."""
        self.answers.clear()
        if self._child and self._used:
            self._child.forget_memory()
            self.tell(Interface.PROCESS, _FLUSH)
        self._used = False

    def close(self) -> None:
        self._drop()
        self._problem, self._problem_lasts_until = ".NET has been unloaded", float("inf")

    def _new_child(self) -> Child:
        found = library.find(self._view, self._runtime)
        with found.file:
            return Child(self._view, found, self._runtime.start)

    def _drop(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._interfaces = None, {}

    def _fail(self, error: FailedError) -> UnreadableError:
        self._drop()
        self._failures.append(now := time.monotonic())
        self._problem = f".NET's data-access library {error}"
        if len(self._failures) == _MOST_FAILURES and now < self._failures[0] + _FORGIVEN_AFTER:
            self._problem_lasts_until = now + _FORGIVEN_AFTER
            self._problem += (
                f"; after {_MOST_FAILURES} failures it is left alone for"
                f" {_FORGIVEN_AFTER / 60:g} minutes, or until the next attach"
            )
        elif isinstance(error, HungError):
            self._problem_lasts_until = now + _REST_AFTER_A_HANG
            self._problem += "; it is left alone for a minute, or until the next attach"
        return UnreadableError(self._problem)


def _connect(child: Child) -> dict[Interface, int]:
    """An instance keeps the runtime's table of globals for good, so one made too early goes."""
    child.forget_memory()
    out, found = bytearray(8), {}
    result = child.call(
        child.create_instance, sandbox.FUNCTION, Interface.PROCESS.value, child.data_target, out
    )
    if not result and (process := number(out)):
        for each in Interface:
            if child.call(process, QUERY_INTERFACE, each.value, out):
                raise RefusedError(".NET's data-access library is too old: .NET 8 and 10 are known")
            found[each] = number(out)
        result = child.call(found[Interface.SOS], _GET_THREAD_STORE_DATA, bytearray(56))
        if not result:
            return found
        for each_object in (process, *found.values()):
            child.tell(each_object, _RELEASE)
    raise UnreadableError(
        f".NET has not started yet, or its data cannot be read (error {result:#010x})"
    )
