"""A private server that several adapters share.

An editor starts one adapter for each child session, and may end them in any order. So the server
listens on a socket, and belongs to a keeper that reads a FIFO, the lifeline, which every adapter
holds open. It ends when the last of them has gone, however that happens.
"""

import os
import subprocess
import sys
import tempfile

import trio

from ncai.cli.health import SOCKET_VARIABLE
from ncai.dap.request import Refusal

_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


class Lifeline:
    path: str
    _descriptor: int

    def __init__(self, path: str) -> None:
        if sys.platform != "linux":
            raise Refusal("a private server runs on Linux alone; set `server`")
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            raise Refusal("the private server of the parent's session has ended") from None

    def release(self) -> None:
        os.close(self._descriptor)


async def start() -> tuple[str, Lifeline]:
    """Returns its address, once it listens."""
    if sys.platform != "linux":
        raise Refusal("a private server runs on Linux alone; set `server`")
    folder = tempfile.mkdtemp(prefix="ncai-dap-")
    fifo, socket = os.path.join(folder, "lifeline"), os.path.join(folder, "socket")
    os.mkfifo(fifo, 0o600)
    serve = [sys.executable, "-P", "-m", "ncai", "serve", "--listen", f"unix:{socket}"]
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: ASYNC230
        os.set_blocking(reader.fileno(), True)
        lifeline = Lifeline(fifo)
        keeper = _spawn([sys.executable, "-I", _KEEPER, folder, *serve], reader.fileno())
    try:
        if not await trio.to_thread.run_sync(_first_line, keeper, abandon_on_cancel=True):
            raise Refusal("the private server did not start; `ncai serve` would say why")
    except BaseException:
        lifeline.release()
        raise
    return f"unix:{socket}", lifeline


def _spawn(argv: list[str], stdin: int) -> subprocess.Popen[bytes]:
    # It may outlive this adapter, and an editor waits for the end of an adapter's pipes.
    return subprocess.Popen(
        argv,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        env={name: value for name, value in os.environ.items() if name != SOCKET_VARIABLE},
    )


def _first_line(keeper: subprocess.Popen[bytes]) -> bytes:
    assert keeper.stdout is not None
    with keeper.stdout:
        line: bytes = keeper.stdout.readline()
        return line
