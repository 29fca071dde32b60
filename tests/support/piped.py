"""A program that a test talks to by lines."""

import subprocess

from support.ledger import start_traceable


class Piped:
    """Runs it outside the server, and waits for it to say that it is ready."""

    def __init__(self, argv, ready="ready\n", **popen):
        self.process = start_traceable(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", **popen
        )
        self.pid = self.process.pid
        try:
            assert ready is None or self.process.stdout.readline() == ready
        except BaseException:
            self.close()
            raise

    def tell(self, line=""):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def hear(self):
        return self.process.stdout.readline().removesuffix("\n")

    def close(self):
        with self.process:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
