"""Starts each debugger's server and client for one round, and returns the round's seconds."""

import os
import re
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.drivers import MARK

ROUND_SECONDS = 300


class Contenders:
    def __init__(self, peers: Path, program: Path):
        self.gdb_program = peers / "gdb/bin/gdb"
        self.gdbserver = peers / "gdb/bin/gdbserver"
        self._libdebug_python = peers / "libdebug/bin/python"
        self._program = str(program)
        self.token = secrets.token_hex(16)
        self._env = os.environ | {
            "NCAI_TOKEN": self.token,
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }

    def versions(self):
        gdb = subprocess.check_output([self.gdb_program, "--version"], text=True).partition("\n")[0]
        code = "from importlib.metadata import version; print(version('libdebug'))"
        libdebug = subprocess.check_output([self._libdebug_python, "-c", code], text=True)
        return f"{gdb}, libdebug {libdebug.strip()}"

    def ncai(self, workload):
        serve = [sys.executable, "-m", "ncai", "serve", "--listen", "tcp://127.0.0.1:0"]
        with self.server(serve, r"listening on (\S+)") as address:
            return self._client([sys.executable, "-c", self._code("ncai", workload, address)])

    def gdb(self, workload):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        serve = [self.gdbserver, "--once", address, self._program, workload.START]
        with self.server(serve, r"Listening on port (\d+)"):
            code = self._code("gdb", workload, address)
            return self._client([self.gdb_program, "-nx", "-batch", "-ex", f"python {code}"])

    def libdebug(self, workload):
        return self._client([self._libdebug_python, "-c", self._code("libdebug", workload, None)])

    def _code(self, debugger, workload, address):
        arguments = (debugger, workload.__name__.rpartition(".")[2], self._program, address)
        return f"from benchmarks.drivers import run; run{arguments!r}"

    @contextmanager
    def server(self, argv, ready):
        with subprocess.Popen(
            argv, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as server:
            try:
                said = ""
                while not (found := re.search(ready, said)):
                    if not (line := server.stdout.readline()):
                        raise SystemExit(f"{argv[0]} did not start:\n{said}")
                    said += line
                yield found[1]
            finally:
                server.terminate()

    def _client(self, argv):
        done = subprocess.run(
            argv, env=self._env, capture_output=True, text=True, timeout=ROUND_SECONDS
        )
        if not (found := re.search(rf"^{MARK} (\S+)$", done.stdout, re.MULTILINE)):
            raise SystemExit(f"{argv[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return float(found[1])
