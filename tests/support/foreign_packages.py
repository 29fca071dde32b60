"""Debian packages and Python wheels for a CPU that need not be this machine's.

They come from wherever this machine's apt and pip get theirs. Nothing is installed on it.
"""

import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"

_WHEEL_CPUS = {"arm64": "aarch64", "amd64": "x86_64"}
_MANYLINUX = ("2014", "_2_17", "_2_26", "_2_27", "_2_28", "_2_34")


class Apt:
    """An apt whose state is in `folder`, for a machine of `architecture` with nothing on it."""

    def __init__(self, folder: Path, architecture: str = "arm64") -> None:
        self._folder = folder
        self._archives = folder / "cache" / "archives"
        for each in (folder / "lists", self._archives):
            (each / "partial").mkdir(parents=True, exist_ok=True)
        (folder / "status").touch()
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",  # apt's own user may not be able to reach the folder.
            "Acquire::Retries": 3,
            "Dir::Cache": folder / "cache",
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
        }
        self._options = [f"--option={name}={value}" for name, value in settings.items()]
        self._apt("apt-get", "update", "--error-on=any")

    def with_dependencies(self, *packages: str) -> list[Path]:
        """The files of `packages` and of all that they need."""
        install = ("apt-get", "install", "--yes", "--no-install-recommends", *packages)
        self._apt(*install, "--download-only")
        planned = [line.split() for line in self._apt(*install, "--simulate").splitlines()]
        return [self._file(words[1]) for words in planned if words[:1] == ["Inst"]]

    def alone(self, *packages: str) -> list[Path]:
        """The files of `packages`, without what they need."""
        self._apt("apt-get", "download", *packages)
        return [self._file(each) for each in packages]

    def behind(self, metapackage: str) -> str:
        """The package that `metapackage` stands for today."""
        return self._apt("apt-cache", "depends", metapackage).split("Depends:")[1].split()[0]

    def _file(self, package: str) -> Path:
        return max(self._archives.glob(f"{package}_*.deb"), key=os.path.getctime)

    def _apt(self, program: str, *arguments: str) -> str:
        return checked(program, *self._options, *arguments, cwd=self._archives)


def unpack(packages: Iterable[Path], root: Path) -> None:
    """Their files, under `root`. Their scripts are not run."""
    root.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda package: checked("dpkg-deb", "--extract", package, root), packages))


def runtime_requirements() -> list[str]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def download_wheels(
    requirements: Iterable[str], folder: Path, python: str, architecture: str = "arm64"
) -> None:
    """The pinned wheels, with what they need, for `pip install --no-index --find-links`."""
    _pip("download", f"--dest={folder}", *requirements, python=python, architecture=architecture)


def install_wheels(
    requirements: Iterable[str], folder: Path, python: str, architecture: str = "arm64"
) -> None:
    """The same, unpacked into a folder for `sys.path`. `python` is a version such as "3.11"."""
    options = ("--no-compile", f"--target={folder}")
    _pip("install", *options, *requirements, python=python, architecture=architecture)


def _pip(verb: str, *arguments: str, python: str, architecture: str) -> None:
    platforms = [f"--platform=manylinux{each}_{_WHEEL_CPUS[architecture]}" for each in _MANYLINUX]
    options = [f"--python-version={python}", "--only-binary=:all:", f"--constraint={CONSTRAINTS}"]
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    checked(*pip, verb, *platforms, *options, *arguments)


def checked(*command: str | Path, cwd: Path | None = None) -> str:
    """Its output. If it fails, the error has all that it said."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
