"""Builds of CPython, the programs of tests/programs/cpython, and processes that run them."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

from support import conda
from support.piped import Piped
from support.programs import SOURCES, build

PACKAGES = {
    "3.10": "python=3.10.22",
    "3.11": "python=3.11.17",
    "3.12": "python=3.12.15",
    "3.13": "python=3.13.16",
    "3.14": "python=3.14.8",
    "3.13t": "python-freethreading=3.13.12",
    "3.14t": "python-freethreading=3.14.3",
}
"""conda-forge's: linked statically, with symbols and DWARF. A `t` is for free-threaded."""
VERSIONS = tuple(PACKAGES)
UNKNOWN = {"3.9": "python=3.9.23"}
OTHERS = {"debian": "/usr/bin/python3", "debug": "/usr/bin/python3-dbg", "own": sys.executable}
"""Debian's stripped one, its `--with-pydebug` one, and the one that runs the tests."""


def python(version):
    """The path of the interpreter with that key in one of the tables above."""
    if version in OTHERS:
        return OTHERS[version]
    return str(conda.environment((PACKAGES | UNKNOWN)[version]) / "bin/python3")


@cache
def config(version):
    """Its `sysconfig` variables."""
    script = "import json, sysconfig; print(json.dumps(sysconfig.get_config_vars()))"
    return json.loads(subprocess.check_output([python(version), "-I", "-c", script]))


def include_flags(version):
    return (f"-I{config(version)['INCLUDEPY']}",)


def extension(version, name, *flags):
    """The folder that holds `cpython/name.c`, built with DWARF as the module `name`."""
    options = ("-g", "-shared", "-fPIC", *include_flags(version), *flags)
    return str(Path(build(f"cpython/{name}.c", *options, name=f"{name}.so")).parent)


def script(name):
    return str(SOURCES / "cpython" / f"{name}.py")


def line_of(name, marker):
    """The number of the one line of `name`.py that ends in the comment `# marker`."""
    lines = Path(script(name)).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {marker}")]
    return number


def command(version, name, *arguments, options=()):
    """Runs `name`.py, unbuffered and whatever the environment. Pass it an `extension` folder."""
    return [python(version), "-ESBu", *options, script(name), *map(str, arguments)]


class Python(Piped):
    """Runs a `command`."""
