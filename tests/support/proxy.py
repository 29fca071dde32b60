"""A link that can fail without a word: its ends go on acknowledging what it does not forward."""

import socket
import threading
from contextlib import suppress

from support.wire import dial


class Proxy:
    def __init__(self, upstream):
        self._upstream = upstream
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.swallowed = 0
        """The bytes from the server that went nowhere."""
        self._sockets, self._silent, self._threads = [], set(), []
        self._start(self._accept)

    def go_silent(self):
        """For the connections so far. Later ones work."""
        self._silent |= set(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for sock in (self._listener, *self._sockets):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for sock in (self._listener, *self._sockets):
            sock.close()

    def _start(self, work, *arguments):
        self._threads.append(thread := threading.Thread(target=work, args=arguments, daemon=True))
        thread.start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], dial(self._upstream)
                far.settimeout(None)
                self._sockets += (near, far)
                self._start(self._forward, near, far, False)
                self._start(self._forward, far, near, True)

    def _forward(self, source, sink, from_server):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self._silent:
                    sink.sendall(data)
                elif from_server:
                    self.swallowed += len(data)
        if source not in self._silent:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)
