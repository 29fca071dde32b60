"""Real containers, started by runc from a folder. They need root."""

import contextlib
import json
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support.debuggee import await_settled, until
from support.server import PATIENCE

DEFAULT_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
"""What Docker gives to root."""

FIRST_MAPPED_ID = 100_000
"""Who root is outside a container that has a user namespace."""

_PROJECT = Path(__file__).resolve().parents[2]


def image(root, files, libraries=True):
    """Lays out `files`, {path inside: path here}, and the libraries that they need. No more."""
    files = dict(files)
    for source in list(files.values()) if libraries else ():
        needed = subprocess.run(["ldd", source], capture_output=True, text=True).stdout
        files = {path: path for path in re.findall(r"(/\S+) \(0x", needed)} | files
    for inside, source in files.items():
        copy = Path(root, str(inside).lstrip("/"))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    return Path(root)


def bind(source, destination=None, writable=False):
    """An entry for `mounts`."""
    options = ["rbind", "rw" if writable else "ro"]
    return {"source": str(source), "destination": str(destination or source), "options": options}


class Container:
    """Runs `argv` in a copy of `rootfs`, which is `.root` here. `.pid` is as we see it.

    `.process` is runc, whose pipes are the program's. `cgroup` is below our own, and `{id}` in
    it is the container's. `edit` may change the OCI configuration in any other way.
    """

    def __init__(
        self,
        rootfs,
        argv,
        *,
        uid=0,
        capabilities=None,
        env=(),
        cwd="/",
        user_namespace=False,
        overlay=False,
        cgroup="ncai-test-{id}",
        mounts=(),
        pid_namespace_of=None,
        edit=None,
        ready="ready\n",
    ):
        self.id = secrets.token_hex(32)
        self._cleanup = contextlib.ExitStack()
        try:
            bundle = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ncai-"))
            self._bundle = Path(bundle)
            self._bundle.chmod(0o755)
            self.root = self._lay_out(rootfs, overlay, user_namespace)
            if capabilities is None:
                capabilities = () if uid else DEFAULT_CAPABILITIES
            config = _config(self.root, argv, uid, capabilities, dict(env), cwd)
            config["mounts"] += mounts
            linux = config["linux"]
            linux["cgroupsPath"] = cgroup.format(id=self.id)
            if pid_namespace_of is not None:
                linux["namespaces"][0]["path"] = f"/proc/{pid_namespace_of.pid}/ns/pid"
            if user_namespace:
                linux["namespaces"].append({"type": "user"})
                mapping = [{"containerID": 0, "hostID": FIRST_MAPPED_ID, "size": 65536}]
                linux["uidMappings"] = linux["gidMappings"] = mapping
            if edit is not None:
                edit(config)
            self._start(config, ready)
        except BaseException:
            self.close()
            raise

    @property
    def log(self):
        """Its standard error."""
        return (self._bundle / "log").read_text(errors="replace")

    def runc(self, *arguments):
        """The command for `arguments`, such as `"exec", container.id, "/app"`."""
        return ["runc", "--root", str(self._bundle / "state"), *arguments]

    def stop(self, number=signal.SIGTERM):
        """Signals its main process, and returns the exit status."""
        subprocess.run(self.runc("kill", self.id, str(int(number))), capture_output=True)
        return self.process.wait(PATIENCE)

    def close(self):
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _lay_out(self, rootfs, overlay, user_namespace):
        root, lower = self._bundle / "root", self._bundle / "lower"
        copy = lower if overlay else root
        subprocess.run(["cp", "-aT", rootfs, copy], check=True)
        copy.chmod(0o755)
        if overlay:
            upper, work = self._bundle / "upper", self._bundle / "work"
            for folder in (root, upper, work):
                folder.mkdir()
            layers = f"lowerdir={lower},upperdir={upper},workdir={work}"
            subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", root], check=True)
            self._cleanup.callback(subprocess.run, ["umount", "--lazy", root], check=True)
        if user_namespace:
            owner = f"{FIRST_MAPPED_ID}:{FIRST_MAPPED_ID}"
            subprocess.run(["chown", "-hR", owner, copy, root], check=True)
        return root

    def _start(self, config, ready):
        (self._bundle / "config.json").write_text(json.dumps(config))
        pid_file = self._bundle / "pid"
        command = self.runc("run", "--bundle", self._bundle, "--pid-file", pid_file, self.id)
        with (self._bundle / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._cleanup.enter_context(self.process)
        self._cleanup.callback(self.process.kill)
        self._cleanup.callback(self._delete)
        until(lambda: pid_file.exists() or self.process.poll() is not None, "runc")
        assert pid_file.exists(), f"the container did not start:\n{self.log}"
        self.pid = int(pid_file.read_text())
        if ready is not None:
            self.first_line = self.process.stdout.readline()
            assert self.first_line.startswith(ready), f"{self.first_line!r}\n{self.log}"
            await_settled(self.pid)

    def _delete(self):
        subprocess.run(self.runc("delete", "--force", self.id), capture_output=True)


@contextlib.contextmanager
def sidecar(target, capabilities=None, uid=0, arguments=(), mounts=(), **options):
    """Our server, made of this machine's files, sharing only the PID namespace of `target`.

    The container has an `address`. By default it is root with Docker's capabilities and SYS_PTRACE.
    """
    if capabilities is None and uid == 0:
        capabilities = (*DEFAULT_CAPABILITIES, "SYS_PTRACE")
    with tempfile.TemporaryDirectory(prefix="ncai-") as scratch:
        root, sockets = Path(scratch, "root"), Path(scratch, "sockets")
        (root / "tmp").mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        sockets.mkdir(0o700)
        shutil.chown(sockets, uid)
        wanted = {"/usr", "/etc", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix, _PROJECT}
        ours = [bind(path) for path in sorted(map(str, wanted)) if Path(path).exists()]
        with Container(
            root,
            [sys.executable, "-m", "ncai", "serve", "--listen", "unix:/sockets/ncai", *arguments],
            uid=uid,
            capabilities=capabilities,
            mounts=[*ours, bind(sockets, "/sockets", writable=True), *mounts],
            pid_namespace_of=target,
            ready="listening on ",
            **options,
        ) as server:
            server.address = f"unix:{sockets}/ncai"
            yield server
            assert "Traceback" not in server.log, server.log


def _config(root, argv, uid, capabilities, env, cwd):
    granted = [f"CAP_{name}" for name in capabilities]
    kinds = ["bounding", "effective", "permitted", *(["inheritable", "ambient"] if uid else [])]
    env = {"PATH": "/usr/bin:/bin"} | env
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(root)},
        "hostname": "container",
        "process": {
            "args": list(map(str, argv)),
            "cwd": cwd,
            "env": [f"{name}={value}" for name, value in env.items()],
            "user": {"uid": uid, "gid": uid},
            "capabilities": dict.fromkeys(kinds, granted),
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
            {
                "destination": "/dev/pts",
                "type": "devpts",
                "source": "devpts",
                "options": ["newinstance", "ptmxmode=0666"],
            },
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "mount", "network", "ipc", "uts")]
        },
    }
