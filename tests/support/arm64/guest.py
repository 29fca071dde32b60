"""Boots the guest on a copy of the working tree, and runs one command in it."""

import importlib.metadata
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from support.arm64 import host_tools
from support.arm64.image import CACHE, HERE, ROOT, Image, image, make_disk

CPU = "max,pauth-impdef=on,sve512=on"
"""With SVE and pointer authentication. The architected cipher is very slow to emulate."""

SLOWNESS = 10
"""What the tests' time limits are multiplied by."""

_PACKAGES = ("protocol", "server", "clients/python")
_COPIED = (*_PACKAGES, "tests")
_KERNEL_OPTIONS = "console=ttyAMA0 quiet loglevel=2 panic=-1 mitigations=off cryptomgr.notests"


def run_pytest(arguments: Sequence[str], cpu: str = CPU, output: IO[bytes] | None = None) -> int:
    # Rewriting the assertions takes seconds a file there. Done here, it is cached beside them.
    writing = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    common = ["-m", "pytest", "-p", "no:cacheprovider"]
    collect = [sys.executable, *common, "--collect-only", *arguments]
    subprocess.run(collect, cwd=ROOT, env=writing, capture_output=True)
    # Autoloading would rewrite every module of each plugin's distribution.
    plugins = ("pytest_timeout", "pytest_trio.plugin", "ncai._pytest_plugin")
    plugins += ("support.arm64.prompt_failures",)
    options = ["--disable-plugin-autoload", *(f"-p{each}" for each in plugins)]
    options.append(f"--timeout={120 * SLOWNESS}")
    command = shlex.join(["python3", *common, *options, *arguments])
    return run(f'{command} --basetemp="$SHARED/pytest"', cpu, output)


def run(command: str, cpu: str = CPU, output: IO[bytes] | None = None) -> int:
    """The status of a shell command, run as root in the tree. `$SHARED` is a folder of the host."""
    made = image()
    programs = CACHE / "programs"
    programs.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ncai-") as folder:
        scratch, contents, disk = (Path(folder, name) for name in ("shared", "run", "run.ext4"))
        scratch.mkdir()
        _stage(contents, made)
        settings = {"tree": ROOT, "programs": programs, "scratch": scratch, "command": command}
        lines = [f"{name}={shlex.quote(str(value))}" for name, value in settings.items()]
        lines.append(f'export SHARED="$scratch" NCAI_TEST_SLOWNESS={SLOWNESS}')
        lines.append('export NCAI_TEST_GUEST=1 NCAI_TEST_PROGRAMS="$programs"')
        (contents / "settings").write_text("\n".join(lines) + "\n")
        make_disk(contents, disk, "512M")

        ours, theirs = socket.socketpair()
        tools = threading.Thread(target=host_tools.serve, args=(ours, scratch, made.compilers))
        argv = _qemu(made, cpu, disk, theirs.fileno(), {"programs": programs, "scratch": scratch})
        with ours:
            tools.start()
            try:
                with theirs:
                    subprocess.run(
                        argv,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        pass_fds=[theirs.fileno()],
                    )
            finally:
                tools.join()
        # QEMU's own status is 0 after a panic too.
        status = scratch / "status"
        if not status.exists():
            raise RuntimeError("the arm64 guest stopped before its command had ended")
        return int(status.read_text())


def _stage(contents: Path, made: Image) -> None:
    """What the guest sees as /run."""
    compiling = [sys.executable, "-m", "compileall", "-qq", *_PACKAGES, "tests/support"]
    subprocess.run(compiling, cwd=ROOT)
    for name in _COPIED:
        shutil.copytree(ROOT / name, contents / "tree" / name, symlinks=True)
    shutil.copy2(ROOT / "pyproject.toml", contents / "tree")
    shutil.copy(HERE / "init.sh", contents)

    installed = contents / "site" / "ncai-0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text(
        importlib.metadata.distribution("ncai").read_text("METADATA")
    )
    (contents / "site" / "ncai.pth").write_text("".join(f"{ROOT / each}\n" for each in _PACKAGES))

    (contents / "bin").mkdir()
    scripts = dict.fromkeys(
        host_tools.commands(made.compilers), (HERE / "host_tool.sh").read_text()
    )
    scripts["ncai"] = '#!/bin/sh\nexec python3 -m ncai "$@"\n'
    for name, text in scripts.items():
        (contents / "bin" / name).write_text(text)
        (contents / "bin" / name).chmod(0o755)


def _qemu(made: Image, cpu: str, disk: Path, port: int, shared: dict[str, Path]) -> list[str]:
    # QEMU ends with us, however we end.
    argv = ["setpriv", "--pdeathsig=KILL", "qemu-system-aarch64", "-nodefaults", "-no-reboot"]
    # With a second CPU, each TLB flush waits until a busy host has run both.
    argv += ["-machine", "virt", "-cpu", cpu, "-smp", "1", "-m", "2G", "-nic", "none"]
    # Its clock counts instructions, so that it is a 1 GHz machine however busy the host is.
    argv += ["-icount", "shift=0"]
    argv += ["-display", "none", "-serial", "stdio", "-append", _KERNEL_OPTIONS]
    argv += ["-kernel", str(made.kernel), "-initrd", str(made.initramfs)]
    # The guest finds these in reverse order.
    for name, path in (("run", disk), ("system", made.disk)):
        argv += ["-drive", f"if=none,id={name},format=raw,snapshot=on,file={_escaped(path)}"]
        argv += ["-device", f"virtio-blk-device,drive={name}"]
    for name, path in shared.items():
        argv += ["-fsdev", f"local,id={name},security_model=none,path={_escaped(path)}"]
        argv += ["-device", f"virtio-9p-device,fsdev={name},mount_tag={name}"]
    argv += ["-chardev", f"socket,id=tools,fd={port}", "-device", "virtio-serial-device"]
    return [*argv, "-device", "virtserialport,chardev=tools"]


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")
