"""Runs aarch64 programs as if they were native, in namespaces where the host is not affected.

Since Linux 6.7 each user namespace may have its own binfmt_misc.
"""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

_RULE = Path("/usr/lib/binfmt.d/qemu-aarch64.conf")
_BINFMT = "/proc/sys/fs/binfmt_misc"


@contextlib.contextmanager
def emulating() -> Iterator[list[str]]:
    """Gives the words to put before a command. Users and the network are the host's."""
    assert _RULE.exists(), "qemu-user-static is missing; run scripts/setup --all"
    keep = ["unshare", "--user", "--mount", "sh", "-c", "echo; read _"]
    with subprocess.Popen(keep, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline(), "user namespaces are not available"
        for kind in ("uid", "gid"):
            Path(f"/proc/{keeper.pid}/{kind}_map").write_text("0 0 65536\n")
        inside = ["nsenter", f"--target={keeper.pid}", "--user", "--mount", f"--wdns={Path.cwd()}"]
        register = f"mount -t binfmt_misc none {_BINFMT} && cat {_RULE} > {_BINFMT}/register"
        subprocess.run([*inside, "sh", "-c", register], check=True)
        yield inside
