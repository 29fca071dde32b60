"""A real podman whose configuration, storage and locks are the test's own.

It pulls nothing, and gives containers no network but their own loopback.
"""

import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any, Self

from support.debuggee import until
from support.server import environment

PATIENCE = 300.0

_CONTAINERS = """
[containers]
default_ulimits = []  # Its default is above what a sandbox may allow, and then nothing starts.
netns = "none"  # Otherwise it makes a bridge on the host.
log_driver = "k8s-file"
[network]
network_config_dir = "{folder}/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
pull_policy = "never"
runtime = "runc"
tmp_dir = "{folder}/tmp"
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/storage"
runroot = "{folder}/run"
"""


class Podman:
    """As a context manager, it leaves no container, mount or file behind."""

    def __init__(self) -> None:
        assert shutil.which("podman"), "podman is missing; run scripts/setup --all"
        # Podman refuses a run root of more than 50 characters, which pytest's folders exceed.
        self.folder = Path(tempfile.mkdtemp(prefix="ncai-podman-", dir="/tmp"))
        # Health is checked when a test asks, and never by a timer of the host's systemd.
        self.env = {"DISABLE_HC_SYSTEMD": "true"}
        """What another process, a server say, needs in its environment to use this podman."""
        for variable, text in (
            ("CONTAINERS_CONF", _CONTAINERS),
            ("CONTAINERS_STORAGE_CONF", _STORAGE),
            ("CONTAINERS_REGISTRIES_CONF", ""),
        ):
            path = self.folder / variable.lower()
            path.write_text(text.format(folder=self.folder))
            self.env[variable] = str(path)

    def attempt(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs `podman ARGUMENTS`, which may fail."""
        return subprocess.run(
            ["podman", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment(PATH=os.environ["PATH"], **self.env),
            **{"timeout": PATIENCE, **options},
        )

    def __call__(self, *arguments: object, **options: Any) -> str:
        """The output of `podman ARGUMENTS`, which must succeed."""
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, f"{done.args}:\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def import_image(self, root: Path, name: str, *instructions: str) -> str:
        """Makes an image of a folder or a tar file, and returns its full name."""
        changes = [f"--change={each}" for each in instructions]
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".tar") as packed:
            if root.is_dir():
                with tarfile.open(packed.name, "w") as archive:
                    archive.add(root, ".")
                root = Path(packed.name)
            self("import", "--quiet", *changes, root, f"localhost/{name}")
        return f"localhost/{name}"

    def run(self, *arguments: object) -> str:
        """`podman run --detach ARGUMENTS`. Returns the container's id."""
        return self("run", "--detach", *arguments)

    def inspect(self, container: str) -> dict[str, Any]:
        return json.loads(self("container", "inspect", container))[0]

    def pid(self, container: str) -> int:
        """Of its main process, on the host."""
        return self.inspect(container)["State"]["Pid"]

    def logs(self, container: str) -> str:
        """Its standard output, and then its standard error."""
        done = self.attempt("logs", container)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def remove(self, *containers: str) -> None:
        """Kills them, and with them those that share their namespaces."""
        for container in containers:
            monitor = self.attempt(
                "container", "inspect", "--format={{.State.ConmonPid}}", container
            )
            self("rm", "--force", "--depend", "--ignore", "--time=0", container)
            # The monitor runs podman once more as it ends, which would remake a removed folder.
            if pid := monitor.stdout.strip():
                until(lambda pid=pid: not Path(f"/proc/{pid}/exe").exists(), "the monitor's end")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.remove(*self("ps", "--all", "--quiet", "--no-trunc").split())
        finally:
            mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
            for mount in reversed(mounts):
                if mount.startswith(f"{self.folder}/"):
                    subprocess.run(["umount", "--lazy", mount], check=False)
            shutil.rmtree(self.folder, ignore_errors=True)
