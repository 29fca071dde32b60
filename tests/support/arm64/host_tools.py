"""The compilers and binutils that the host runs for the guest, which has none."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

_BINUTILS = ("addr2line", "nm", "objcopy", "objdump", "readelf", "strip")


def commands(compilers: Path) -> dict[str, list[str]]:
    """By the name that each has in the guest."""
    prefix = f"{compilers}/usr/bin/aarch64-linux-gnu-"
    clang = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-Wno-unused-command-line-argument"]
    return {
        **{name: [f"{prefix}{name}-12", f"--sysroot={compilers}"] for name in ("gcc", "g++")},
        **{name: [name, *clang] for name in ("clang", "clang++")},
        **{name: [prefix + name] for name in _BINUTILS},
    }


def serve(port: socket.socket, scratch: Path, compilers: Path) -> None:
    """Answers host_tool.sh until the guest is gone."""
    known = commands(compilers)
    libraries = ":".join(map(str, compilers.glob("usr/lib/*-linux-gnu")))
    environment = os.environ | {"LD_LIBRARY_PATH": libraries}
    with contextlib.suppress(ConnectionError):
        while port.recv(1):
            request = os.fsdecode((scratch / "request").read_bytes())
            folder, tool, *arguments = request.split("\0")[:-1]
            with (scratch / "stdout").open("w") as out, (scratch / "stderr").open("w") as errors:
                try:
                    status = subprocess.call(
                        [*known[tool], *arguments],
                        cwd=folder,
                        env=environment,
                        stdin=subprocess.DEVNULL,
                        stdout=out,
                        stderr=errors,
                    )
                except OSError as error:
                    print(f"the host could not run {tool} in {folder}: {error}", file=errors)
                    status = 127
            port.sendall(b"%d\n" % (status % 256))
