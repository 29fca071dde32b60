"""Two network namespaces with a cable between them, and no other way out. They need root."""

import contextlib
import ctypes
import os
import secrets
import subprocess
from dataclasses import dataclass

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Host:
    name: str
    ip: str

    @property
    def path(self):
        return f"/run/netns/{self.name}"

    def command(self, *argv):
        return ["nsenter", f"--net={self.path}", *map(str, argv)]

    @contextlib.contextmanager
    def entered(self):
        """This thread's new sockets and children are on this host, and stay there."""
        with open("/proc/thread-self/ns/net") as home, open(self.path) as away:
            _enter(away)
            try:
                yield
            finally:
                _enter(home)


@contextlib.contextmanager
def two_hosts():
    near, far = (Host(f"ncai-{secrets.token_hex(6)}", f"192.0.2.{n}") for n in (1, 2))
    with contextlib.ExitStack() as cleanup:
        for host in (near, far):
            _ip(f"netns add {host.name}")
            cleanup.callback(_ip, f"netns delete {host.name}")
        _ip(f"-n {near.name} link add eth0 type veth peer name eth0 netns {far.name}")
        for host in (near, far):
            _ip(f"-n {host.name} address add {host.ip}/24 dev eth0")
            _ip(f"-n {host.name} link set eth0 up")
            _ip(f"-n {host.name} link set lo up")
        yield near, far


def _ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def _enter(namespace):
    if _LIBC.setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
