"""A launched program's standard streams."""

from typing import Literal

from ncai._core.session_log import ended
from ncai.errors import Timeout

from .session import Session


class Console:
    """`target.console`. With a terminal, all output counts as `stdout`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._output = session.log.output

    @property
    def stdout(self) -> bytes:
        """What has arrived so far, up to the latest 64 MiB. At the exit, all has arrived."""
        return bytes(self._output["stdout"].data)

    @property
    def stderr(self) -> bytes:
        """As `stdout`."""
        return bytes(self._output["stderr"].data)

    @property
    def dropped(self) -> int:
        """How many bytes have made way for later ones."""
        return sum(output.dropped for output in self._output.values())

    async def write(self, data: bytes | str = b"", *, close: bool = False) -> None:
        """Writes to its standard input, and with `close` ends that."""
        await self._session.api.console.write(data=_encoded(data), close=close)

    async def resize(self, rows: int, columns: int) -> None:
        await self._session.api.console.resize(rows=rows, columns=columns)

    async def read_until(
        self,
        text: bytes | str,
        *,
        stream: Literal["stdout", "stderr"] = "stdout",
        timeout: float | None = None,
    ) -> bytes:
        """Waits for `text`, and returns the output from the previous match through this one."""
        output, log, wanted = self._output[stream], self._session.log, _encoded(text)
        searched = 0

        def take() -> bytes | None:
            nonlocal searched
            found = output.take_through(wanted, searched)
            if found is None and log.end is not None:
                raise ended(log.end, f"without writing {text!r}")
            searched = output.total
            return found

        found = await self._session.connection.wait(take, timeout)
        if found is None:
            latest = bytes(output.data[-200:])
            raise Timeout(f"no {text!r} within {timeout} seconds; {stream} ends with {latest!r}")
        return found


def _encoded(text: bytes | str) -> bytes:
    return text.encode() if isinstance(text, str) else text
