"""The repository's Node projects: any folder with a `package.json` and a `package-lock.json`."""

import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@cache
def project(folder: str | Path) -> Path:
    """The folder, given from the repository's root, once its `node_modules` match its lock file."""
    path = ROOT / folder
    subprocess.run([ROOT / "scripts/node-packages", path], check=True)
    return path
