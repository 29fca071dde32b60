"""Whatever stands in the place of the data-access library gets no rights, and costs only names."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import dac, dotnet
from support.debuggee import Debuggee, proc_status, until
from support.ledger import is_free
from support.tenant import attach

RELEASE = 10
NOBODY = 65534
ATTEMPTS = 13
"""Those of `pry`."""


class Program(dotnet.Clr):
    """`Sandwich`, on a copy of the runtime."""

    def __init__(self, home):
        self.library = dac.copy_runtime(RELEASE, home) / dac.LIBRARY
        command = dotnet.command(RELEASE, "Sandwich", dotnet.native_library("sandwich"))
        super().__init__([home / "dotnet", *command[1:]])

    def install(self, data):
        # It is a link, at first, to the one that other tests use.
        self.library.unlink(missing_ok=True)
        if data is not None:
            self.library.write_bytes(data)

    @property
    def tracer(self):
        return int(proc_status(self.pid, "TracerPid"))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    with Program(tmp_path_factory.mktemp("dotnet")) as program:
        dac.await_read(program.pid)
        yield program
        program.hear()
        program.tell()
        assert (program.hear(), program.process.wait()) == ("42", 0)


@pytest.fixture
def attached(wire, program):
    """Attaches with that library in place. Afterwards no sandbox may be left."""

    @contextlib.contextmanager
    def attached(library):
        program.install(library)
        target = attach(wire, program.pid, suspend=False)
        try:
            yield target
            left = dac.sandboxes(program.tracer)
        finally:
            target.call("session.detach")
            until(lambda: is_free(program.pid))
        until(lambda: all(map(has_ended, left)), "the sandboxes to end")

    return attached


def has_ended(pid):
    try:
        return proc_status(pid, "State") == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def genuine(release=RELEASE):
    return (dotnet.framework(release) / dac.LIBRARY).read_bytes()


def stand_in(behaviour, *flags):
    macros = (f"-D{behaviour}", f'-DSTAMP="{dac.stamp(RELEASE)}"')
    return Path(dotnet.native_library("stand_in_dac", "-w", *macros, *flags)).read_bytes()


def needing(soname):
    needed = dotnet.native_library("sandwich", f"-Wl,-soname,{soname}")
    return stand_in("CRASH_AT_LOAD", "-Wl,--no-as-needed", needed)


def problem_of(target):
    """The stack must have its native frames, and no managed name."""
    stack = dac.main_stack(target)
    assert not [each for each in dac.functions(stack) if each and "Sandwich" in each]
    return stack["runtimeProblem"]


def test_the_sandbox_has_nothing(attached, program):
    with attached(genuine()) as target:
        assert dac.sandboxes(program.tracer) == []
        assert dac.is_whole(dac.main_stack(target))
        [sandbox] = dac.sandboxes(program.tracer)
        nothing = {"users": {NOBODY}, "groups": {NOBODY}, "capabilities": {0}, "confined": True}
        assert dac.rights(sandbox) == nothing
        folder = Path(f"/proc/{sandbox}")
        assert [os.readlink(each)[:7] for each in (folder / "fd").iterdir()] == ["socket:"]
        assert (folder / "environ").read_bytes() == b""
        # The files of a process that its own user may not trace are root's.
        assert (folder / "mem").stat().st_uid == 0
        limits = {line[:26].strip(): line[26:].split() for line in read_lines(folder / "limits")}
        for name in ("open files", "processes", "file size", "core file size"):
            assert limits[f"Max {name}"][:2] == ["0", "0"]
        assert limits["Max cpu time"][:2] == ["60", "60"]
        assert dac.is_whole(dac.main_stack(target))
        assert dac.sandboxes(program.tracer) == [sandbox]


def read_lines(path):
    return path.read_text().splitlines()


def test_a_constructor_reaches_no_file_socket_or_process(attached):
    with contextlib.ExitStack() as cleanup:
        # Open to all, so that it is not the change of user that protects them.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ncai-")))
        (folder / "secret").write_text("secret")
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / "socket"))
        listener.listen()
        listener.setblocking(False)
        for each in (folder, *folder.iterdir()):
            each.chmod(0o777)
        nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        bystander = cleanup.enter_context(subprocess.Popen("cat", stdin=subprocess.PIPE, **nobody))
        library = stand_in("PRY")
        for mark, value in ((b"FOLDER-GOES-HERE", folder), (b"PID-GOES-HERE", bystander.pid)):
            text = f"{value}\0".encode()
            at = library.index(mark)
            library = library[:at] + text + library[at + len(text) :]

        with attached(library) as target:
            assert "crashed (exit status 100)" in problem_of(target)
        assert sorted(os.listdir(folder)) == ["secret", "socket"]
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert bystander.poll() is None

        # As the same user without the filter, it does it all.
        (folder / "free.so").write_bytes(library)
        (folder / "free.so").chmod(0o755)
        script = (
            f"import ctypes, os; os.setgid({NOBODY}); os.setuid({NOBODY});"
            f" ctypes.CDLL('{folder}/free.so')"
        )
        assert subprocess.run([sys.executable, "-IS", "-c", script]).returncode == 100 + ATTEMPTS
        assert bystander.wait() == -signal.SIGKILL


@pytest.mark.parametrize(
    ("behaviour", "reasons"),
    [
        ("CRASH_AT_LOAD", ["crashed (Segmentation fault)"]),
        # A kernel without i386's calls raises a fault instead.
        ("I386_CALL", ["crashed (Bad system call)", "crashed (Segmentation fault)"]),
        ("HOARD", ["crashed (exit status 100)"]),
        ("BABBLE", ["sent nonsense"]),
        ("HUGE_ANSWER", ["sent nonsense"]),
        ("DEVOUR", ["reads memory without end", "hangs"]),
        ("SPIN", ["hangs"]),
        ("BLOCK", ["hangs: it gave no answer in 10 s; it is left alone for a minute"]),
    ],
)
def test_a_library_that_fails_costs_only_the_names(attached, program, behaviour, reasons):
    with attached(stand_in(behaviour)) as target:
        problem = problem_of(target)
        assert any(f".NET's data-access library {each}" in problem for each in reasons), problem
        until(lambda: not dac.sandboxes(program.tracer), "the sandbox to be reaped")


def test_answers_that_make_no_sense_are_not_believed(attached):
    with attached(stand_in("LIE")) as target:
        assert "damaged" in problem_of(target)
        [main] = [each for each in target.threads() if each["thread"] == target.pid]
        error = target.fails("NOT_AVAILABLE", "runtime.threadObject", thread=main["thread"])
        assert "the list of threads has no end" in error.message


def test_restarts_are_few(attached, program):
    with attached(stand_in("CRASH")) as target:
        problems = [problem_of(target) for _ in range(3)]
        assert "after 3 failures it is left alone" in problems[-1]
        program.install(genuine())
        assert problem_of(target) == problems[-1]
    with attached(genuine()) as target:
        assert dac.is_whole(dac.main_stack(target))


def test_a_sandbox_that_is_killed_is_replaced(attached, program):
    with attached(genuine()) as target:
        assert dac.is_whole(dac.main_stack(target))
        [first] = dac.sandboxes(program.tracer)
        os.kill(first, signal.SIGKILL)
        until(lambda: first not in dac.children(program.tracer), "the tracer to reap it")
        assert dac.is_whole(dac.main_stack(target))
        assert len(dac.sandboxes(program.tracer)) == 1


def test_the_sandbox_dies_with_its_tracer(wire, program):
    program.install(genuine())
    assert dac.is_whole(dac.main_stack(attach(wire, program.pid, suspend=False)))
    [sandbox] = dac.sandboxes(program.tracer)
    # So that it cannot notice the end of its input.
    os.kill(sandbox, signal.SIGSTOP)
    until(lambda: proc_status(sandbox, "State") == "T")
    os.kill(program.tracer, signal.SIGKILL)
    until(lambda: has_ended(sandbox), "the sandbox to end")
    assert wire.next_event("detach")["reason"] == "tracerLost"
    until(lambda: is_free(program.pid))


@pytest.mark.parametrize(
    ("library", "reason"),
    [
        (lambda: genuine(8), "it is of build 8.0.15"),
        (lambda: b"not a library", "is not used: "),
        (lambda: needing("libc.musl-x86_64.so.1"), "it is built for musl"),
        (lambda: needing("libz.so.1"), "cannot be loaded (libz.so.1: cannot open shared object"),
    ],
    ids=["mismatched", "not-elf", "musl", "needs-more"],
)
def test_an_unfit_library_is_refused(attached, program, library, reason):
    with attached(library()) as target:
        assert reason in problem_of(target)
        assert reason in target.fails("NOT_AVAILABLE", "runtime.findMethods", name="A.b").message
        until(lambda: not dac.sandboxes(program.tracer), "the sandbox to be reaped")


def test_a_missing_library_is_used_once_it_is_there(attached, program):
    with attached(None) as target:
        assert f"{program.library} cannot be opened (No such file" in problem_of(target)
        os.mkfifo(program.library)
        assert "cannot be opened (Not a regular file)" in problem_of(target)
        program.install(genuine())
        assert dac.is_whole(dac.main_stack(target))


def test_a_question_before_the_runtime_has_started_spoils_no_later_one(wire, release):
    argv = dotnet.command(release, "Sandwich", dotnet.native_library("sandwich"))
    target = Debuggee(wire, wire.call("session.launch", argv=argv, env=dotnet.environment()))
    try:
        for function in ("coreclr_initialize", "sandwich_wait"):
            target.call("breakpoint.set", function=function)
        target.run()
        error = target.fails("NOT_AVAILABLE", "runtime.findMethods", name="Sandwich.Inner")
        assert "has not started yet" in error.message
        assert target.call("runtime.list")["runtimes"][0]["problem"] == error.message
        stack = target.call("stack.dump")["threads"][0]
        assert (dac.functions(stack)[0], stack["truncated"]) == ("coreclr_initialize", False)
        target.run()
        assert dac.is_whole(dac.main_stack(target))
    finally:
        target.call("session.kill")
