"""Programs from conda-forge, installed once into `.cache/` by micromamba."""

import fcntl
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "conda"


@cache
def environment(*packages: str) -> Path:
    """The prefix that holds `packages`, each `NAME=VERSION`. Its programs are in `bin/`."""
    assert all(re.fullmatch(r"[\w.-]+=\d[\w.]*", each) for each in packages), "pin every version"
    prefix = CACHE / "+".join(sorted(packages)).replace("=", "-")
    # A prefix has its own path written into it, so it cannot be made aside and renamed, and one
    # that has moved with the checkout is made again.
    stamp = prefix / "installed-at"
    CACHE.mkdir(parents=True, exist_ok=True)
    # One lock for all: prefixes share their downloads.
    with (CACHE / "lock").open("w") as lock:
        if not _holds(stamp, prefix):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not _holds(stamp, prefix):
            _install(prefix, packages)
            stamp.write_text(str(prefix))
    return prefix


def _holds(stamp: Path, prefix: Path) -> bool:
    return stamp.exists() and stamp.read_text() == str(prefix)


def _install(prefix: Path, packages: tuple[str, ...]) -> None:
    wanted = " ".join(packages)
    if not shutil.which("micromamba"):
        pytest.fail(f"micromamba is not on PATH; it is needed to install {wanted}", pytrace=False)
    shutil.rmtree(prefix, ignore_errors=True)
    command = ["micromamba", "create", "--yes", "--quiet", "--no-pyc", "--override-channels"]
    command += ["--channel=conda-forge", f"--root-prefix={CACHE / 'root'}", f"--prefix={prefix}"]
    done = subprocess.run(
        [*command, *packages], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        said = done.stdout + done.stderr
        pytest.fail(f"micromamba could not install {wanted}:\n{said}", pytrace=False)
