"""What the guest is made of, and the compilers for it. Built once, into `.cache/arm64/`."""

import fcntl
import hashlib
import re
import shutil
import stat
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support import foreign_packages
from support.foreign_packages import CONSTRAINTS, ROOT, Apt, checked, unpack

CACHE = ROOT / ".cache" / "arm64"
HERE = Path(__file__).resolve().parent

_PACKAGES = ("bash", "busybox-static", "coreutils", "dash", "libc6-dbg", "libdw1", "libstdc++6")
_PACKAGES += ("libc-bin", "python3", "xz-utils")
_TEST_WHEELS = ("hypothesis", "pyelftools", "pytest", "pytest-timeout", "pytest-trio")
# Debian's cloud kernel is smaller, but has no 9p.
_KERNEL = "linux-image-arm64"
_MODULES = ("virtio_mmio", "virtio_blk", "virtio_console", "crc32c_generic", "ext4")
_MODULES += ("9pnet_virtio", "9p")
# They conflict with gcc-multilib, so they cannot be installed.
_COMPILERS = (
    "binutils-aarch64-linux-gnu",
    *(f"{name}-12-aarch64-linux-gnu" for name in ("cpp", "gcc", "g++")),
    *(f"{name}-arm64-cross" for name in ("libc6", "libc6-dev", "linux-libc-dev", "libatomic1")),
    *(f"{name}-arm64-cross" for name in ("libgcc-s1", "libgcc-12-dev")),
    *(f"{name}-arm64-cross" for name in ("libstdc++6", "libstdc++-12-dev")),
)
# The guest's Python comes from the same Debian, so this one writes bytecode that it can use.
_DEBIAN_PYTHON = "/usr/bin/python3"
_UNUSED = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")


@dataclass(frozen=True)
class Image:
    folder: Path

    @property
    def kernel(self) -> Path:
        return self.folder / "kernel"

    @property
    def initramfs(self) -> Path:
        return self.folder / "initramfs"

    @property
    def disk(self) -> Path:
        return self.folder / "root.ext4"

    @property
    def compilers(self) -> Path:
        return self.folder / "compilers"


def image() -> Image:
    wheels = [*foreign_packages.runtime_requirements(), *_TEST_WHEELS]
    recipe = (Path(__file__), HERE / "initramfs.sh", CONSTRAINTS)
    digest = hashlib.sha256(repr([wheels, *map(Path.read_bytes, recipe)]).encode()).hexdigest()
    folder = CACHE / f"image-{digest[:16]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print("Building the arm64 guest", file=sys.stderr)
            # The newest stays, for a guest that is running.
            for old in sorted(CACHE.glob("image-*"), key=lambda each: each.stat().st_mtime)[:-1]:
                shutil.rmtree(old)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _build(Image(Path(scratch, "image")), Path(scratch), wheels)
                Path(scratch, "image").rename(folder)
    return Image(folder)


def make_disk(contents: Path, disk: Path, size: str) -> None:
    options = ("-q", "-t", "ext4", "-b", "4096", "-O", "^has_journal,^metadata_csum")
    checked("/usr/sbin/mke2fs", *options, "-d", contents, disk, size)


def _build(made: Image, scratch: Path, wheels: list[str]) -> None:
    made.folder.mkdir()
    root, kernel = scratch / "root", scratch / "kernel"
    with ThreadPoolExecutor(1) as pool:
        compilers = pool.submit(_unpack_compilers, scratch / "host-apt", made.compilers)
        apt = Apt(scratch / "apt")
        unpack(apt.with_dependencies(*_PACKAGES), root)
        unpack(apt.alone(apt.behind(_KERNEL)), kernel)
        _furnish(root, wheels)
        make_disk(root, made.disk, "2G")
        [vmlinuz] = kernel.glob("boot/vmlinuz-*")
        vmlinuz.rename(made.kernel)
        made.initramfs.write_bytes(_initramfs(root, kernel))
        compilers.result()


def _unpack_compilers(state: Path, folder: Path) -> None:
    apt = Apt(state, checked("dpkg", "--print-architecture").strip())
    unpack(apt.alone(*_COMPILERS), folder)


def _furnish(root: Path, wheels: list[str]) -> None:
    """Adds the wheels, and does what the packages' own scripts would have."""
    for folder in _UNUSED:
        shutil.rmtree(root / folder, ignore_errors=True)
    for folder in ("dev", "proc", "root", "run", "sys", "tmp", "usr/local/bin"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    python = (root / "usr/bin/python3").readlink().name
    site = root / "usr/local/lib" / python / "dist-packages"
    foreign_packages.install_wheels(wheels, site, python.removeprefix("python"))
    libraries = (root / "usr/lib" / python, site)
    options = ("-q", "-j2", "-x", "/_?tests?/", "-s", root, "-p", "/")
    checked(_DEBIAN_PYTHON, "-m", "compileall", *options, *libraries)


def _initramfs(root: Path, kernel: Path) -> bytes:
    """Just enough to mount the disks."""
    available = {path.stem.replace("-", "_"): path for path in kernel.rglob("*.ko")}
    modules: dict[str, bytes] = {}

    def add(name: str) -> None:
        code = available[name].read_bytes()
        needs = re.search(rb"\0depends=([^\0]*)", code)[1].decode().replace("-", "_")
        for each in filter(None, needs.split(",")):
            add(each)
        modules.setdefault(name, code)

    for name in _MODULES:
        add(name)
    files = {f"{n:02}-{name}.ko": code for n, (name, code) in enumerate(modules.items())}
    files["busybox"] = (root / "bin/busybox").read_bytes()
    files["init"] = (HERE / "initramfs.sh").read_bytes()
    return b"".join(_cpio_entry(*each) for each in (*files.items(), ("TRAILER!!!", b"")))


def _cpio_entry(name: str, data: bytes) -> bytes:
    """An executable file, in the "newc" format."""
    fields = (0, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % each for each in fields) + name.encode() + b"\0"
    return b"".join(part + bytes(-len(part) % 4) for part in (header, data))
