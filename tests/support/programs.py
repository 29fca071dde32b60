"""Builds the programs of tests/programs on demand, into a cache that outlasts the run."""

import hashlib
import os
import subprocess
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent.parent / "programs"
CACHE = SOURCES.parent.parent / ".cache" / "programs"


@cache
def build(source: str, *flags: str, name: str | None = None) -> str:
    """The path of the compiled program. `source` may leave out `.c`."""
    path = SOURCES / (source if "." in source else f"{source}.c")
    command = ["gcc", "-O0", "-pthread", str(path), *flags]
    digest = hashlib.sha256(repr(command).encode())
    for each in (path, *sorted(SOURCES.glob("*.h")), *sorted(SOURCES.glob("*.map"))):
        digest.update(each.read_bytes())
    output = CACHE / digest.hexdigest()[:16] / (name or path.stem)
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        partial = output.with_name(f"partial-{os.getpid()}")
        subprocess.run([*command, "-o", partial], check=True)
        partial.rename(output)
    return str(output)


def plugin(factor: int = 2) -> str:
    """A library whose `plugin_work` multiplies by `factor`."""
    script = f"-Wl,--version-script={SOURCES / 'plugin.map'}"
    return build(
        "plugin", "-shared", "-fPIC", f"-DFACTOR={factor}", script, name=f"libtimes{factor}.so"
    )
