"""Opens a debugger whose helpers work in a thread."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ncai._destination import Destination

from ..connection import Connection
from ..entry import _connect
from .debugger import Debugger


class _Lock:
    """Its holder runs none of the test's callbacks, which might want it too."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._held = ExitStack()

    def __enter__(self) -> None:
        with ExitStack() as held:
            held.enter_context(self._lock)
            held.enter_context(self._connection.without_callbacks())
            self._held = held.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._held.close()


@contextmanager
def opened(where: Destination, timeout: float | None) -> Iterator[Debugger]:
    with _connect(where) as client:
        connection = client._connection
        debugger = Debugger(client, _Lock(connection), timeout, private=where.address is None)

        def serve() -> None:
            with connection.without_callbacks():
                debugger._serve()

        thread = threading.Thread(target=serve, name="ncai helpers", daemon=True)
        thread.start()
        try:
            yield debugger
        finally:
            # An exception from one of the test's callbacks must not cut the cleaning up short.
            with connection.without_callbacks():
                debugger._close()
    thread.join()
