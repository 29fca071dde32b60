"""The tracer's end of one sandbox. Whatever comes from there is checked before it is believed."""

import contextlib
import os
import select
import signal
import socket
import struct
import sys
import time

from ncai_server.linux import clocks
from ncai_server.runtimes.coreclr.dac import allowlist, sandbox
from ncai_server.runtimes.coreclr.dac.library import NAME, Library, RefusedError
from ncai_server.runtimes.coreclr.dac.sandbox import ENTRIES, LENGTH, ORDER, REPORT
from ncai_server.target.view import View

Argument = int | bytes | bytearray
"""Bytes are passed by address, and a bytearray gets what the method leaves in it."""

ENDED = "was ended between two questions"

# For one call. A loop is caught by its CPU time, so that the clock can allow for a busy machine.
_MOST_CPU_SECONDS, _MOST_SECONDS = 2.0, 10.0
_MOST_READS, _MOST_BYTES = 50_000, 256 << 20
_LARGEST_READ = 64 << 20
_LONGEST_EXCUSE = 500
_GLANCE_MS = 100
"""Waking also shows the service that the tracer is not stuck."""
_LONGEST_DEATH = 0.5
# As a module, it is not compiled at each start. Its folder comes last, so as to hide nothing.
_START = "import sys; sys.path.append(sys.argv.pop(1)); import sandbox; sandbox.main()"


class FailedError(Exception):
    """The sandbox is of no more use. The text completes "the library ..."."""


class HungError(FailedError):
    pass


class Child:
    def __init__(self, view: View, library: Library, base: int) -> None:
        self._view = view
        self._orders: list[bytes] = []
        self._received = bytearray()
        self._began = 0.0
        self._cpu_at_first_glance: float | None = None
        self.busy_seconds = 0.0
        """No less than the CPU time that it has had any need of."""
        try:
            self._socket, theirs = socket.socketpair()
        except OSError as error:
            raise FailedError(f"has no socket to answer on: {error.strerror}") from None
        self._socket.setblocking(False)
        with theirs:
            given = (theirs.fileno(), library.file.fileno())
            # Above both, so that moving one does not overwrite the other.
            places = (max(*given, 2) + 1, max(*given, 2) + 2)
            try:
                self._pid = _spawn(given, places, base, library.needs)
            except OSError as error:
                self._socket.close()
                raise FailedError(f"has no process to run in: {error.strerror}") from None
        try:
            entries = self._exchange(allowlist.program(*places), sandbox.READY, ENTRIES.size)[1]
        except BaseException:
            self.close()
            raise
        self.create_instance, self.data_target = ENTRIES.unpack(entries)

    def call(self, subject: int, slot: int, *arguments: Argument) -> int:
        """A COM method's HRESULT."""
        size = self._order(sandbox.CALL, subject, slot, arguments)
        batch, self._orders = b"".join(self._orders), []
        result, data = self._exchange(batch, sandbox.ANSWER, size)
        at = 0
        for each in arguments:
            if isinstance(each, bytearray):
                each[:] = data[at : at + len(each)]
            if not isinstance(each, int):
                at += _padded(len(each))
        return result & 0xFFFFFFFF

    def tell(self, subject: int, slot: int, *arguments: Argument) -> None:
        """A call whose result does not matter. Like those below, it goes with the next `call`."""
        self._order(sandbox.TELL, subject, slot, arguments)

    def forget_memory(self) -> None:
        self._order(sandbox.FORGET, 0, 0, ())

    def pretend(self, address: int, data: bytes) -> None:
        """The library will read this there, until the next pretence. The target is not changed."""
        self._orders.append(ORDER.pack(sandbox.PRETEND, 0, 0, 0, address, len(data)) + data)

    def ration(self, reads: int) -> None:
        """During the next call, any further reads fail."""
        self._order(sandbox.RATION, reads, 0, ())

    def close(self) -> None:
        """The tracer's waitpid collects it, and ignores it as it does any child not traced."""
        if self._socket.fileno() >= 0:
            if self.lives():
                # A security module may forbid it. Then the end of its input ends it, or its limit.
                with contextlib.suppress(PermissionError):
                    os.kill(self._pid, signal.SIGKILL)
            self._socket.close()

    def lives(self) -> bool:
        """If so, the pid is still its own, and stays so until the tracer's loop next runs."""
        return not self._poll(0, 0)

    def _order(self, kind: int, subject: int, slot: int, arguments: tuple[Argument, ...]) -> int:
        words, pointers, data = [], 0, b""
        for n, each in enumerate(arguments):
            if isinstance(each, int):
                words.append(each % (1 << 64))
            else:
                words.append(len(data))
                pointers |= 1 << n
                data += each.ljust(_padded(len(each)), b"\0")
        header = ORDER.pack(kind, len(words), slot, pointers, subject, len(data))
        self._orders.append(header + struct.pack(f"<{len(words)}Q", *words) + data)
        return len(data)

    def _exchange(self, message: bytes, awaited: int, awaited_size: int) -> tuple[int, bytes]:
        starting = awaited == sandbox.READY
        if not starting and not self.lives():
            raise FailedError(ENDED)
        self._began, self._cpu_at_first_glance = time.monotonic(), None
        try:
            self._send(message)
            served = 0
            for _ in range(_MOST_READS):
                kind, size, value = REPORT.unpack(self._receive(REPORT.size))
                if (kind, size) == (awaited, awaited_size):
                    data = self._receive(size)
                    if self._received:
                        break
                    return value, data
                if starting and size <= _LONGEST_EXCUSE:
                    self._heed_excuse(kind, size)
                if kind != sandbox.READ:
                    break
                readable = size <= _LARGEST_READ and 0 < value < (1 << 63) - size
                memory = self._view.read(value, size) if readable else b""
                served += len(memory)
                if served > _MOST_BYTES:
                    raise HungError("reads memory without end")
                self._send(memory)
                self._check_clocks()
            else:
                raise HungError("reads memory without end")
            raise FailedError("sent nonsense")
        finally:
            self.busy_seconds += time.monotonic() - self._began

    def _heed_excuse(self, kind: int, size: int) -> None:
        if kind not in (sandbox.UNCONFINED, sandbox.UNLOADABLE):
            return
        why = "".join(chr(each) if 32 <= each < 127 else "?" for each in self._receive(size))
        if kind == sandbox.UNCONFINED:
            raise RefusedError(
                f".NET's data-access library is not loaded, since it cannot be confined ({why});"
                " the server must be allowed to install a seccomp filter"
            )
        why = why.removeprefix(f"/{NAME}: ")
        raise RefusedError(
            f".NET's data-access library cannot be loaded ({why}); it is given only the server's"
            " own glibc and libstdc++ (package libstdc++6), which must be as new as it needs"
        )

    def _send(self, data: bytes) -> None:
        rest = memoryview(LENGTH.pack(len(data)) + data)
        while rest:
            try:
                rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                self._wait(select.POLLOUT)
            except ConnectionError:
                # It may have said why, and if not, receiving will.
                return

    def _receive(self, size: int) -> bytes:
        while len(self._received) < size:
            self._wait(select.POLLIN)
            try:
                piece = self._socket.recv(1 << 16)
            except ConnectionError:
                piece = b""
            if not piece:
                raise FailedError(self._fate())
            self._received += piece
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def _wait(self, event: int) -> None:
        self._check_clocks()
        while not self._poll(event, _GLANCE_MS):
            self._check_clocks()

    def _poll(self, event: int, milliseconds: int) -> bool:
        """A hang-up counts as any event."""
        poller = select.poll()
        poller.register(self._socket, event)
        return bool(poller.poll(milliseconds))

    def _check_clocks(self) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed > _MOST_SECONDS:
            raise HungError(f"hangs: it gave no answer in {_MOST_SECONDS:g} s")
        if elapsed * 1000 >= _GLANCE_MS:
            used = clocks.cpu_seconds(self._pid)
            if self._cpu_at_first_glance is None:
                self._cpu_at_first_glance = used
            if used - self._cpu_at_first_glance > _MOST_CPU_SECONDS:
                raise HungError(f"hangs: it ran for {_MOST_CPU_SECONDS:g} s with no answer")

    def _fate(self) -> str:
        """A process's descriptors close a moment before its status is to be had."""
        deadline = time.monotonic() + _LONGEST_DEATH
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                pid, status = os.waitpid(self._pid, os.WNOHANG)
                if pid and os.WIFSIGNALED(status):
                    return f"crashed ({signal.strsignal(os.WTERMSIG(status))})"
                if pid:
                    return f"crashed (exit status {os.WEXITSTATUS(status)})"
                time.sleep(0.001)
        return "crashed"


def _padded(size: int) -> int:
    return size + -size % 8


def _spawn(given: tuple[int, int], places: tuple[int, int], base: int, needs: list[str]) -> int:
    folder = os.path.dirname(sandbox.__file__)
    numbers = map(str, (*places, os.getpid(), base))
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", "-B", "-c", _START, folder, *numbers, *needs],
        {},
        file_actions=[
            *((os.POSIX_SPAWN_DUP2, old, new) for old, new in zip(given, places, strict=True)),
            *((os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_RDWR, 0) for each in range(3)),
        ],
        setsid=True,
        setsigmask=(),
    )
