"""`tenant.c` in a container, a sidecar beside it, and a client of that."""

import contextlib
import os
import tempfile
from pathlib import Path

from support.containers import Container, image, sidecar
from support.debuggee import Debuggee, await_settled
from support.programs import build
from support.wire import Wire, dial


class Tenant(Container):
    """`inner` is the application's pid in the container, and `outer` here."""

    def __init__(self, mode=0o755, uid=1000, **options):
        with tempfile.TemporaryDirectory(prefix="ncai-") as scratch:
            root = image(scratch, {"/app": build("tenant", "-g")})
            (root / "app").chmod(mode)
            if mode != 0o755:
                os.chown(root / "app", uid, uid)
            super().__init__(root, ["/app"], uid=uid, ready="ready ", **options)
        self.inner = int(self.first_line.split()[1])
        self.outer = int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())
        await_settled(self.outer)

    def tell(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def hear(self):
        return self.process.stdout.readline().removesuffix("\n")

    def ask(self, line):
        self.tell(line)
        return self.hear()


@contextlib.contextmanager
def client_beside(target, capabilities=None, uid=0, **options):
    with (
        sidecar(target, capabilities, uid, **options) as server,
        Wire(dial(server.address)) as wire,
    ):
        yield wire


def attach(wire, pid, **params):
    return Debuggee(wire, wire.call("session.attach", pid=pid, **params))


def diagnose(wire, **params):
    """The findings by their checks."""
    findings = wire.call("server.diagnose", **params)["findings"]
    by_check = {finding["check"]: finding for finding in findings}
    assert len(by_check) == len(findings)
    assert all(("remedy" in finding) == (finding["status"] != "ok") for finding in findings)
    return by_check


def troubles(findings):
    return {check: each["status"] for check, each in findings.items() if each["status"] != "ok"}


def refusal(wire, name, check, **params):
    """Attach must fail, and the doctor must have said so in the same words. Returns those."""
    findings = diagnose(wire, **params)
    assert [each for each, status in troubles(findings).items() if status == "error"] == [check]
    error = wire.fails(name, "session.attach", **params)
    assert findings[check]["message"] in error.message
    if check not in ("server", "container"):
        assert findings[check]["remedy"] in error.message
    return error.message
