"""Stock .NET runtimes, the programs of tests/programs/dotnet, and processes that run them."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from functools import cache

from support import conda
from support.piped import Piped
from support.programs import CACHE, SOURCES, build

SDK = "10.0.401"
RELEASES = {8: "8.0.15", 10: "10.0.12"}
_PACKAGES = {8: f"dotnet-runtime={RELEASES[8]}", 10: f"dotnet-sdk={SDK}"}

# Without the diagnostics server, a killed process leaves no socket or FIFO in /tmp.
QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_NOLOGO": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "DOTNET_EnableDiagnostics_IPC": "0",
    "DOTNET_EnableDiagnostics_Debugger": "0",
}


def home(release):
    """The folder of the `dotnet` program."""
    return conda.environment(_PACKAGES[release]) / "lib" / "dotnet"


def framework(release):
    """The folder of libcoreclr.so and System.Private.CoreLib.dll."""
    return home(release) / "shared" / "Microsoft.NETCore.App" / RELEASES[release]


def environment(**settings):
    """What to add to a program's environment. `TieredCompilation=0` gets its `DOTNET_` here."""
    return QUIET | {f"DOTNET_{name}": str(value) for name, value in settings.items()}


@cache
def assembly(name, *flags):
    """The path of `name`.dll, made from `name`.cs, with `name`.pdb beside it.

    It is built against the oldest release and runs on all. It is optimised, so it passes through
    the tiers. `flags` go to the compiler last: `-optimize-`, `-debug:embedded`, `-target:library`.
    """
    source = SOURCES / "dotnet" / f"{name}.cs"
    options = ["-nologo", "-unsafe", "-optimize+", "-debug:portable", "-deterministic", *flags]
    digest = hashlib.sha256(repr((SDK, source, options)).encode() + source.read_bytes())
    folder = CACHE / f"{name}-dotnet-{digest.hexdigest()[:16]}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / f"{name}-dotnet.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                _compile(source, options, folder)
    return folder / f"{name}.dll"


def _compile(source, options, folder):
    partial = folder.with_name(f"partial-{folder.name}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    oldest = min(RELEASES)
    compiler = [home(10) / "dotnet", home(10) / "sdk" / SDK / "Roslyn/bincore/csc.dll"]
    references = [f"-r:{each}" for each in sorted(framework(oldest).glob("System*.dll"))]
    # The assembly records its PDB's path, which is to hold once the folder has its name.
    output = [f"-out:{partial / source.stem}.dll", f"-pathmap:{partial}={folder}"]
    done = subprocess.run(
        [*compiler, "-noconfig", *references, *output, *options, source],
        env=os.environ | environment(TC_CallCounting=0, gcServer=0, EnableWriteXorExecute=0),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    wanted = {"name": "Microsoft.NETCore.App", "version": f"{oldest}.0.0"}
    settings = {"System.Globalization.Invariant": True}
    config = {"framework": wanted, "rollForward": "Major", "configProperties": settings}
    (partial / f"{source.stem}.runtimeconfig.json").write_text(
        json.dumps({"runtimeOptions": config})
    )
    partial.rename(folder)


def native_library(name, *flags):
    """The path of `dotnet/name.c`, built for `NativeLibrary.Load`."""
    return build(f"dotnet/{name}.c", "-g", "-shared", "-fPIC", *flags, name=f"lib{name}.so")


def command(release, name, *arguments, flags=()):
    """Run it with `environment()`. `flags` are those of `assembly`."""
    return [str(home(release) / "dotnet"), str(assembly(name, *flags)), *map(str, arguments)]


class Clr(Piped):
    """Runs a `command`. `env` is added to ours, after `environment()`."""

    def __init__(self, argv, ready="ready\n", env=None, **popen):
        super().__init__(argv, ready, env=os.environ | environment() | (env or {}), **popen)
