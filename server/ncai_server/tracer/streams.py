"""Carries a launched program's console to and from its session."""

import select
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ncai_protocol import limits
from ncai_protocol.errors import Code, RpcError
from ncai_server.linux.console import Console
from ncai_server.tracer.poller import READABLE, WRITABLE, Poller

# Enough reads to empty the largest pipe. A child of the program may go on writing for ever.
_LAST_READS = 256


class Streams:
    def __init__(
        self, console: Console, poller: Poller, output: Callable[[str, bytes], bool]
    ) -> None:
        """`output` returns False to stop the reading, and so the program, until `listen`."""
        self.console = console
        self._poller = poller
        self._output = output
        self._open = set(console.outputs)
        self._heeded = select.poll()
        self.listen()

    def listen(self) -> None:
        for descriptor in self._open:
            self._heeded.register(descriptor, READABLE)
            self._poller.watch(descriptor, READABLE, partial(self._on_readable, descriptor))

    def catch_up(self) -> None:
        """Reports what has been written so far, unless a slow client has stopped the reading."""
        for _ in range(_LAST_READS):
            if not (ready := self._heeded.poll(0)):
                break
            for descriptor, _ in ready:
                self._on_readable(descriptor)

    def write(self, data: bytes, close: bool) -> None:
        if self.console.input_closed:
            raise RpcError(Code.NOT_AVAILABLE, "the program's standard input is closed")
        if len(self.console.unsent) + len(data) > limits.MEMORY_BYTES:
            raise RpcError(
                Code.LIMIT_EXCEEDED,
                f"over {limits.MEMORY_BYTES} bytes would be waiting for the program to read them",
            )
        self.console.write(data, close)
        self._flush()

    def close(self) -> None:
        """Reports what has been written so far, and lets go."""
        for descriptor in sorted(self._open):
            self._ignore(descriptor)
            for _ in range(_LAST_READS):
                if not (data := self.console.read(descriptor)):
                    break
                self._output(self.console.outputs[descriptor], data)
        self._open.clear()
        if self.console.input is not None:
            self._poller.unwatch(self.console.input)
        self.console.close()

    def _on_readable(self, descriptor: int) -> None:
        data = self.console.read(descriptor)
        if data == b"":
            self._open.remove(descriptor)
            self._ignore(descriptor)
        elif data and not self._output(self.console.outputs[descriptor], data):
            self._ignore(descriptor)

    def _ignore(self, descriptor: int) -> None:
        self._poller.unwatch(descriptor)
        with suppress(KeyError):
            self._heeded.unregister(descriptor)

    def _flush(self) -> None:
        descriptor = self.console.input
        assert descriptor is not None
        self._poller.unwatch(descriptor)
        self.console.flush()
        if self.console.unsent:
            self._poller.watch(descriptor, WRITABLE, self._flush)
