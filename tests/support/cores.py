"""Core files of this machine's own programs, from the kernel and from gcore."""

import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from support import programs
from support.debuggee import Debuggee
from support.ledger import start_traceable
from support.stacks import await_sleep

USUAL_FILTER = 0x33
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]


def allow_cores(pid, dump_filter=USUAL_FILTER):
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    assert pattern.startswith("core"), f"kernel.core_pattern must be `core`, not {pattern}"
    _, most = resource.prlimit(pid, resource.RLIMIT_CORE)
    resource.prlimit(pid, resource.RLIMIT_CORE, (most, most))
    if dump_filter is not None:
        Path(f"/proc/{pid}/coredump_filter").write_text(hex(dump_filter))


def install(folder, *flags, factor=2):
    """Copies `doomed` and its library into the folder, where a test may do things to them."""
    soname = "-Wl,-soname,libplugin.so"
    library = programs.plugin(factor, "-g", soname, *flags)
    program = programs.build("doomed", "-g", library, "-Wl,-rpath,$ORIGIN", *flags)
    folder.mkdir(exist_ok=True)
    shutil.copy(library, folder / "libplugin.so")
    return Path(shutil.copy(program, folder / "doomed"))


@contextmanager
def waiting(program, *arguments, folder):
    """Its threads are all blocked. It dies once its input is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start_traceable([program, *map(str, arguments)], cwd=folder, **pipes) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield await_sleep(process)
        finally:
            process.kill()


def by_kernel(program, *arguments, folder=None, dump_filter=USUAL_FILTER):
    folder = folder or Path(program).parent
    with waiting(program, *arguments, folder=folder) as process:
        allow_cores(process.pid, dump_filter)
        process.communicate()
    return collect(folder, process.pid)


def collect(folder, pid):
    [core] = folder.glob("core*")
    return core.rename(folder / f"{pid}.core")


def by_gcore(process, folder):
    path = folder / f"{process.pid}.gcore"
    argv = [*GDB, "-p", str(process.pid), "-ex", f"gcore {path}"]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert path.exists(), done.stdout + done.stderr
    return path


def open_core(wire, path, **files):
    given = {name: str(each) for name, each in files.items()}
    return Debuggee(wire, wire.call("session.openCore", path=str(path), **given))


def all_asleep(pid, names):
    """Whether the threads with those names are blocked."""
    states = {}
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
            states[name] = rest.split()[0]
    return all(states.get(name) == "S" for name in names)
