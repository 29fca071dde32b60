"""A fresh Node project that has installed the packed client, with our tests and examples compiled.

Run as a program, it prints the client's public surface, for `tests/released/`.
"""

import fcntl
import hashlib
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from support import node
from support.server import environment

SCENARIOS = node.ROOT / "tests/integration/typescript/scenarios"
PAGES = ("typescript-client.md", "guide-ide.md")
CACHE = node.ROOT / ".cache/typescript"

_PUBLIC = ("index.d.ts", "api.d.ts", "client.d.ts", "errors.d.ts", "generated/types.d.ts")
_STRICTEST = {"strict": True, "exactOptionalPropertyTypes": True, "noUncheckedIndexedAccess": True}


def blocks(page: str, language: str) -> list[str]:
    text = (node.ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def examples() -> dict[str, str]:
    """The docs' TypeScript, by the stem of its file in the project."""
    return {
        f"{Path(page).stem}-{number}": code
        for page in PAGES
        for number, code in enumerate(blocks(page, "ts"))
    }


@cache
def project() -> Path:
    client = node.project("clients/typescript")
    sources = {path.name: path.read_text() for path in sorted(SCENARIOS.iterdir())}
    sources |= {f"{stem}.mts": code for stem, code in examples().items()}
    digest = hashlib.sha256(repr(sources).encode())
    for path in (Path(__file__), *sorted([*client.glob("*.json"), *client.glob("src/**/*.ts")])):
        digest.update(path.read_bytes())
    folder = CACHE / digest.hexdigest()[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _make(folder, client, sources)
            (folder / "ready").touch()
    return folder


def _make(folder: Path, client: Path, sources: dict[str, str]) -> None:
    _run(["npm", "pack", "--silent", f"--pack-destination={folder}"], client)
    [tarball] = folder.glob("*.tgz")
    (folder / "package.json").write_text('{"private": true}')
    _run(
        ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", f"./{tarball.name}"],
        folder,
    )
    for name, code in sources.items():
        (folder / name).write_text(code)
    options = {"module": "node16", "target": "es2022", "lib": ["es2022"], "types": ["node"]}
    options |= {"typeRoots": [str(client / "node_modules/@types")], **_STRICTEST}
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    _run([str(client / "node_modules/.bin/tsc")], folder)


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment())
    assert done.returncode == 0, f"{' '.join(command)}:\n{done.stdout}{done.stderr}"


def surface() -> dict[str, str]:
    """Each declaration and member of the package as it is installed, by name."""
    folder = project() / "node_modules/ncai/dist"
    return {
        f"{file.removesuffix('.d.ts')} {name}": declaration
        for file in _PUBLIC
        for name, declaration in _declarations((folder / file).read_text())
    }


def _declarations(text: str) -> Iterator[tuple[str, str]]:
    """tsc indents what it writes by depth, whatever the source looked like."""
    text = re.sub(r"/\*\*.*?\*/|^(///|import).*?$", "", text, flags=re.S | re.M)
    owner = ""
    for entry in re.split(r"\n(?=(?:    )?[^\s}])", text):
        line = " ".join(entry.split()).removesuffix("; }").removesuffix(";").removesuffix(" {")
        if listed := re.fullmatch(
            r"export (?:type )?\{(.*)\}( from .*)?|export \* as (\w+) .*", line
        ):
            yield from (
                (name, "exported") for name in re.findall(r"\w+", listed[1] or listed[3] or "")
            )
        elif line.startswith("export"):
            owner = re.search(r"(?:class|function|interface|type) (\w+)", line)[1]
            yield owner, line
        elif line:
            yield f"{owner}.{re.match(r'(?:readonly )?([^?:(<]+)', line)[1]}", line


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
