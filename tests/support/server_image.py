"""The image of docker/, built by podman on a Debian that debootstrap makes.

Both are kept in .cache/, the image under a digest of what it is made from.
"""

import fcntl
import hashlib
import ssl
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from support.podman import Podman

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "images"
NAME = "localhost/ncai"
PATIENCE = 1500.0

_SUITE = "bookworm"
# As in Debian's slim images, for later packages too.
_LEFT_OUT = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")


def load(podman: Podman) -> str:
    """Gives `podman` the image of the working tree, and returns its name."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        podman("load", "--quiet", "--input", _cached("ncai", _digest(_inputs()), _build))
    return NAME


def _inputs() -> list[Path]:
    """What the ignore file lets the build see, and how it is built."""
    rules = (ROOT / "docker/Dockerfile.dockerignore").read_text().splitlines()
    allowed = [ROOT / rule[1:] for rule in rules if rule.startswith("!")]
    found = (path for top in allowed for path in (top, *top.rglob("*")))
    sources = [path for path in found if path.is_file() and "__pycache__" not in path.parts]
    return sorted([*sources, *ROOT.glob("docker/Dockerfile*"), Path(__file__)])


def _digest(files: list[Path]) -> str:
    contents = [(str(path.relative_to(ROOT)), path.read_bytes()) for path in files]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


def _cached(kind: str, digest: str, make: Callable[[Path], None]) -> Path:
    archive = CACHE / f"{kind}-{digest}.tar"
    if not archive.exists():
        for outdated in CACHE.glob(f"{kind}-*"):
            outdated.unlink()
        make(partial := archive.with_suffix(".partial"))
        partial.rename(archive)
    return archive


def build_for_arm64(buildah: list[str], emulated: list[str]) -> str:
    """Builds it afresh in that buildah's storage, and returns its name."""
    CACHE.mkdir(parents=True, exist_ok=True)
    # In a user namespace debootstrap cannot make devices, and this tells it not to try.
    before = [*emulated, "env", "container=lxc"]
    base = _cached("arm64", _SUITE, lambda archive: _bootstrap(archive, before, "--arch=arm64"))

    def run(*arguments: object) -> str:
        done = subprocess.run([*buildah, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    empty = run("from", "scratch")
    run("add", empty, base, "/")
    run("config", "--arch=arm64", empty)
    run("commit", "--rm", empty, "localhost/base")
    run(
        *("build", "--isolation=chroot", "--platform=linux/arm64", "--pull-never"),
        *_build_options("localhost/base"),
    )
    return NAME


def _bootstrap(archive: Path, before: Sequence[str] = (), *options: str) -> None:
    with tempfile.TemporaryDirectory(prefix="ncai-base-") as root:
        # In a mount namespace of its own, it cannot leave its /proc mounted.
        command = [*before, "unshare", "--mount", "/usr/sbin/debootstrap", "--variant=minbase"]
        command += [*options, _SUITE, root]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        Path(root).chmod(0o755)
        rules = ["force-unsafe-io", *(f"path-exclude /{folder}/*" for folder in _LEFT_OUT)]
        Path(root, "etc/dpkg/dpkg.cfg.d/slim").write_text("\n".join(rules) + "\n")
        emptied = (*_LEFT_OUT, "dev", "var/cache/apt", "var/lib/apt/lists")
        excluded = [f"--exclude=./{folder}/*" for folder in emptied]
        subprocess.run(["tar", "-C", root, *excluded, "-cf", archive, "."], check=True)


def _build(archive: Path) -> None:
    with Podman() as podman:
        base = podman.import_image(_cached("base", _SUITE, _bootstrap), "base")
        podman("build", "--network=host", *_build_options(base), timeout=PATIENCE)
        podman("save", "--quiet", "--output", archive, NAME)


def _build_options(base: str) -> list[str]:
    # A package mirror may have an authority of its own, which this machine trusts.
    authorities = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    return [
        f"--file={ROOT}/docker/Dockerfile",
        f"--build-arg=BASE={base}",
        "--format=docker",  # OCI's format has no health check.
        "--layers=false",
        f"--volume={authorities}:/usr/local/share/ca-certificates/host.crt:ro",
        f"--tag={NAME}",
        str(ROOT),
    ]
