"""Programs for other CPUs, and their core files.

Debian's cross compilers conflict with gcc-multilib, so they are unpacked into `.cache/`, not
installed. qemu-user runs what they build.
"""

import fcntl
import os
import re
import resource
import shutil
import struct
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from support import programs
from support.debuggee import until

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "cross"


class Port(NamedTuple):
    triplet: str
    debian: str
    emulator: str


PORTS = {
    "arm": Port("arm-linux-gnueabihf", "armhf", "qemu-arm"),
    "ppc64le": Port("powerpc64le-linux-gnu", "ppc64el", "qemu-ppc64le"),
    "s390x": Port("s390x-linux-gnu", "s390x", "qemu-s390x"),
    "mipsel": Port("mipsel-linux-gnu", "mipsel", "qemu-mipsel"),
}


class Core(NamedTuple):
    """Its fields are the parameters of `session.openCore`."""

    path: str
    executable: str
    sysroot: str


def unpacked(name: str, *packages: str) -> Path:
    """A folder that holds the files of these Debian packages."""
    root = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            _download(partial, packages)
            for package in list(partial.glob("*.deb")):
                subprocess.run(["dpkg", "-x", package, partial], check=True)
                package.unlink()
            partial.rename(root)
    return root


def _download(folder: Path, packages: tuple[str, ...]) -> None:
    def apt(*arguments):
        argv = ["apt-get", "-qq", "-o", "Acquire::Retries=3", *arguments]
        return subprocess.run(argv, cwd=folder, capture_output=True, text=True)

    if apt("download", *packages).returncode:
        # The machine's lists are missing or stale. Private ones need no root.
        state = folder / "apt"
        (state / "partial").mkdir(parents=True)
        private = ["-o", f"Dir::State::Lists={state}", "-o", f"Dir::Cache={state}"]
        updated, done = apt(*private, "update"), apt(*private, "download", *packages)
        assert not done.returncode, updated.stderr + done.stderr
        shutil.rmtree(state)


@cache
def _toolchain(cpu: str) -> Path:
    triplet, debian, _ = PORTS[cpu]
    libraries = ("libgcc-12-dev", "libgcc-s1", "libc6", "libc6-dev", "linux-libc-dev")
    root = unpacked(
        cpu,
        *(f"{tool}-{triplet}" for tool in ("gcc-12", "cpp-12", "binutils")),
        *(f"{library}-{debian}-cross" for library in libraries),
    )
    driver = root / "cc"
    if not driver.exists():
        partial = root / f"cc{os.getpid()}"
        partial.write_text(
            '#!/bin/sh\nroot=$(dirname "$0")\n'
            'export LD_LIBRARY_PATH="$root/usr/lib/$(uname -m)-linux-gnu"\n'
            f'exec "$root/usr/bin/{triplet}-gcc-12" --sysroot="$root" "$@"\n'
        )
        partial.chmod(0o755)
        partial.rename(driver)
    return root


def sysroot(cpu: str) -> Path:
    return _toolchain(cpu) / "usr" / PORTS[cpu].triplet


def build(cpu: str, source: str, *flags: str, name: str | None = None) -> str:
    """As `programs.build`, for C."""
    return programs.build(source, *flags, name=name, compiler=str(_toolchain(cpu) / "cc"))


def tool(cpu: str, name: str, *arguments: str | Path) -> str:
    """The output of one of the CPU's binutils."""
    root = _toolchain(cpu)
    libraries = root / "usr" / "lib" / f"{os.uname().machine}-linux-gnu"
    argv = [root / "usr" / "bin" / f"{PORTS[cpu].triplet}-{name}", *arguments]
    return subprocess.check_output(argv, env={"LD_LIBRARY_PATH": str(libraries)}, text=True)


def crash(cpu: str, folder: Path, program: str, *arguments: str) -> Core:
    """Runs a program that says `ready`, and crashes at the end of its input."""
    root = sysroot(cpu)
    argv = [PORTS[cpu].emulator, "-L", str(root), program, *arguments]
    with subprocess.Popen(
        argv,
        cwd=folder,
        env={"PATH": os.environ["PATH"]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=_allow_cores,
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            _await_stillness(process.pid)
            said, _ = process.communicate()
        finally:
            process.kill()
    cores = list(folder.glob("qemu_*.core"))
    assert len(cores) == 1, said
    return Core(str(cores[0]), program, str(root))


def _allow_cores() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (most, most))


def _await_stillness(pid: int) -> None:
    """QEMU dumps a running thread's registers as they were some instructions ago."""

    def states():
        paths = sorted(Path(f"/proc/{pid}/task").glob("*/status"))
        return [re.findall(r"(?:State|switches):\t(\w+)", path.read_text()) for path in paths]

    def still():
        before = states()
        return all(each[0] == "S" for each in before) and states() == before

    until(still, "every thread to block")


def with_notes(core: Core, notes: dict[int, bytes]) -> Core:
    """A copy in which the last thread has these register sets too, as a kernel would write them.

    QEMU dumps only the general registers.
    """
    data = bytearray(Path(core.path).read_bytes())
    order, word = "<>"[data[5] - 1], "IQ"[data[4] - 1]
    size = struct.calcsize(word)
    [header] = struct.unpack_from(order + word, data, 24 + size)
    fields = (header + size, header + 4 * size)
    start, length = (struct.unpack_from(order + word, data, at)[0] for at in fields)
    segment = data[start : start + length]
    for kind, value in notes.items():
        name = b"CORE\0" if kind < 0x100 else b"LINUX\0"
        segment += struct.pack(f"{order}III8s", len(name), len(value), kind, name) + value
    for at, number in zip(fields, (len(data), len(segment)), strict=True):
        struct.pack_into(order + word, data, at, number)
    Path(f"{core.path}.more").write_bytes(data + segment)
    return core._replace(path=f"{core.path}.more")
