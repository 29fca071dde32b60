"""Builds the programs of tests/programs on demand, into a cache that outlasts the run."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from support.cpu import CPU

SOURCES = Path(__file__).parent.parent / "programs"
CACHE = Path(os.environ.get("NCAI_TEST_PROGRAMS", SOURCES.parent.parent / ".cache" / "programs"))

COMPILERS = {
    ".c": ["gcc", "-O0", "-pthread", *CPU.options],
    ".s": ["gcc"],
    ".cpp": ["g++", "-O0", "-pthread", "-std=c++17", *CPU.options],
    ".rs": ["rustc", "--edition=2021"],
}


@cache
def build(source: str, *flags: str, name: str | None = None, compiler: str | None = None) -> str:
    """The path of the compiled program. `source` may leave out `.c`."""
    path = SOURCES / (source if "." in source else f"{source}.c")
    usual, *options = COMPILERS[path.suffix]
    command = [compiler or usual, *options, str(path), *flags]
    digest = hashlib.sha256(repr(command).encode())
    for each in (path, *sorted(SOURCES.glob("*.h")), *sorted(SOURCES.glob("*.map"))):
        digest.update(each.read_bytes())
    output = CACHE / digest.hexdigest()[:16] / (name or path.stem)
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        partial = output.with_name(f"partial{os.urandom(8).hex()}")
        subprocess.run([*command, "-o", partial], check=True)
        partial.rename(output)
    return str(output)


def line_of(source: str, marker: str) -> int:
    """The number of the one line that ends in the comment `// marker` or `/* marker */`."""
    lines = (SOURCES / source).read_text().splitlines()
    endings = (f"// {marker}", f"/* {marker} */")
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(endings)]
    return number


def plugin(factor: int = 2, *flags: str) -> str:
    """A library whose `plugin_work` multiplies by `factor`."""
    script = f"-Wl,--version-script={SOURCES / 'plugin.map'}"
    return build(
        "plugin",
        "-shared",
        "-fPIC",
        f"-DFACTOR={factor}",
        script,
        *flags,
        name=f"libtimes{factor}.so",
    )


def stepping(*flags: str, library: Sequence[str] = (), compiler: str | None = None) -> str:
    """`stepping.c` with lines, calling a lazily bound library that is built with `library`."""
    return build("stepping", "-g", plugin(2, *library), "-Wl,-z,lazy", *flags, compiler=compiler)
