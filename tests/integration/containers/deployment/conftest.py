"""The image of docker/, and applications for it to debug."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

from support import containers, server_image
from support.debuggee import until
from support.hosts import two_hosts
from support.ledger import await_release, code_of
from support.podman import Podman
from support.programs import build


@pytest.fixture(scope="package")
def podman():
    with Podman() as podman:
        yield podman


@pytest.fixture(scope="package")
def image(podman):
    return server_image.load(podman)


@pytest.fixture(scope="package")
def applications(podman, tmp_path_factory):
    """An image with a few programs and their libraries, and nothing of ours."""
    root = tmp_path_factory.mktemp("applications")
    programs = {f"/bin/{name}": shutil.which(name) for name in ("busybox", "redis-server")}
    programs["/bin/ledger"] = build("ledger", "-g", "-mno-red-zone")
    programs["/usr/bin/python3-dbg"] = python = Path(shutil.which("python3-dbg")).resolve()
    containers.image(root, programs).chmod(0o755)
    library = Path("usr/lib", python.name.removesuffix("d"))
    shutil.copytree("/" / library / "encodings", root / library / "encodings")
    for module in ("/" / library).glob("*.py"):
        shutil.copy(module, root / library)
    return podman.import_image(root, "applications", "ENV PATH=/usr/bin:/bin")


@pytest.fixture
def hosts():
    with two_hosts() as both:
        yield both


@pytest.fixture
def run(podman):
    """Starts a container for this test, and waits until it has written `ready`."""
    with contextlib.ExitStack() as cleanup:

        def run(*arguments, ready="listening on "):
            container = podman.run(*arguments)
            cleanup.callback(podman.remove, container)

            def is_ready():
                if ready in podman.logs(container):
                    return True
                assert podman.inspect(container)["State"]["Running"], podman.logs(container)
                return False

            until(is_ready, f"{ready!r} in the log")
            return container

        yield run


@pytest.fixture
def announced(podman):
    """The address that a TLS server has logged, with `host` for the wildcard."""

    def announced(container, host):
        found = until(lambda: re.search(r"connect to '(.*)'", podman.logs(container)))
        return found[1].replace("0.0.0.0", host.ip)

    return announced


class ContainedLedger:
    """`ledger.c` as the first process of a container, and not as root."""

    def __init__(self, podman, run, image, folder):
        self._podman = podman
        os.mkfifo(fifo := folder / "input")
        fifo.chmod(0o666)
        self._fifo = fifo
        command = ["busybox", "sh", "-c", "exec /bin/ledger 3000 <>/input"]
        self.id = run("--user=1000", f"--volume={fifo}:/input", image, *command, ready="ready")
        self.pid = podman.pid(self.id)
        self.code = code_of(self.pid)

    def finish(self):
        """Fails unless it is unharmed."""
        await_release(self.pid, self.code)
        self._fifo.write_text("\n")
        assert self._podman("wait", self.id) == "0"
        until(lambda: "0 wrong, 0 signals" in self._podman.logs(self.id), "the right results")


@pytest.fixture
def ledger(podman, run, applications, tmp_path):
    return ContainedLedger(podman, run, applications, tmp_path)
