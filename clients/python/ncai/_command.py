"""A child process that serves on its standard input and output."""

import io
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Self

_EXIT_SECONDS = 10.0
_CHUNK = 1 << 20


class Command:
    def __init__(self, argv: Sequence[str], *, new_session: bool = False) -> None:
        self.socket, theirs = socket.socketpair()
        try:
            if sys.platform == "win32":
                self._process = spawn_behind_pipes(argv, theirs)
            else:
                with theirs:
                    self._process = subprocess.Popen(
                        argv,
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        start_new_session=new_session,
                    )
        except BaseException:
            self.socket.close()
            raise

    @classmethod
    def private_server(cls) -> Self:
        if sys.platform != "linux":
            raise OSError("it runs on Linux alone; give the address of a server")
        # In its own session it does not get the terminal's Ctrl-C, which should only cancel a
        # call. -P keeps a file in the user's directory from standing in for one of its modules.
        return cls([sys.executable, "-P", "-m", "ncai", "serve", "--stdio"], new_session=True)

    @classmethod
    def run(cls, argv: Sequence[str]) -> Self:
        program = shutil.which(argv[0])
        if program is None:
            raise OSError(f"there is no command {argv[0]!r}")
        if sys.platform == "win32":
            return cls([program, *argv[1:]])
        # ssh needs the terminal to ask for a password, so it stays there and ignores Ctrl-C.
        return cls(["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", program, *argv[1:]])

    def reap(self) -> None:
        """Waits for it to end by itself, as a server does at end-of-file, and then insists."""
        for insist in (self._process.terminate, self._process.kill):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
                return
            insist()
        self._process.wait()


def spawn_behind_pipes(argv: Sequence[str], sock: socket.socket) -> subprocess.Popen[bytes]:
    """Windows neither gives a socket as standard input nor waits on a pipe, so threads relay."""
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for relay, pipe in ((_to_pipe, process.stdin), (_from_pipe, process.stdout)):
        threading.Thread(target=relay, args=(sock.dup(), pipe), daemon=True).start()
    sock.close()
    return process


def _to_pipe(sock: socket.socket, pipe: IO[bytes]) -> None:
    with suppress(OSError), sock, pipe:
        while data := sock.recv(_CHUNK):
            pipe.write(data)
            pipe.flush()


def _from_pipe(sock: socket.socket, pipe: io.BufferedReader) -> None:
    with suppress(OSError), sock, pipe:
        while data := pipe.read1(_CHUNK):
            sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
