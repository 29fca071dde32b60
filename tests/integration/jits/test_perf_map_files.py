"""A perf map is anyone's text in a shared folder. Here the test writes it."""

import contextlib
import os
import random
import time
from pathlib import Path

import pytest

from support import cores
from support.cpython import Python
from support.debuggee import Debuggee, asleep
from support.programs import build, line_of

pytestmark = [pytest.mark.heavy, pytest.mark.only_on("x86_64")]

SIZE, RETURN = 8, 6
STRANGER = 54321


class Listed:
    """The program, suspended in a call from its generated code."""

    def __init__(self, wire, program):
        self.program, self.start = program, int(program.hear(), 16)
        self.copy = int(program.hear(), 16)
        """Of `wait_for_line`, in a second mapping of the program's file."""
        self.map = Path(f"/tmp/perf-{program.pid}.map")
        self.map.unlink(missing_ok=True)
        asleep(program)
        self.target = Debuggee(wire, wire.call("session.attach", pid=program.pid))

    def line(self, name, offset=0, size=SIZE):
        return b"%x %x %s\n" % (self.start + offset, size, name)

    def add(self, *lines):
        with self.map.open("ab") as file:
            file.write(b"".join(lines))

    def resolve(self, offset=RETURN, target=None):
        return (target or self.target).call("symbol.resolve", address=self.start + offset)

    def name(self, offset=RETURN):
        return self.resolve(offset).get("function")

    def frame(self, target=None):
        """Its name in a new stack, which is whole, and the problem."""
        if target is None:
            self.target.call("session.resume")
            asleep(self.program)
        [stack] = (target or self.target).call("stack.dump")["threads"]
        if target is None:
            self.target.call("session.suspend")
        frames = stack["frames"]
        [at] = [n for n, each in enumerate(frames) if each["pc"] == self.start + RETURN]
        assert (frames[at + 1]["function"], stack["truncated"]) == ("main", False)
        assert frames[at]["managedDepth"] == -1
        return frames[at].get("function"), stack.get("runtimeProblem")


@pytest.fixture
def listed(wire):
    with Python([build("jits/listed.c", "-g")]) as program:
        try:
            yield Listed(wire, program)
        finally:
            path = Path(f"/tmp/perf-{program.pid}.map")
            path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)


def test_code_is_named_as_soon_as_its_line_is_whole(listed):
    assert listed.frame() == (None, None)
    line = listed.line(b"made here")
    listed.add(line[:-3])
    assert listed.frame() == (None, None)
    listed.add(line[-3:])
    assert listed.frame() == ("made here", None)
    assert listed.resolve() == {"function": "made here", "offset": RETURN}
    assert [listed.name(at) for at in (-1, 0, SIZE - 1, SIZE)] == [None, *["made here"] * 2, None]
    code = listed.target.call("code.disassemble", address=listed.start, count=6)["instructions"]
    assert [each.get("function") for each in code] == [*["made here"] * 5, None]
    assert listed.target.call("runtime.list")["runtimes"] == []


def test_a_second_mapping_of_a_module_s_code_has_its_symbols(listed):
    found = listed.target.call("symbol.resolve", address=listed.copy + 1)
    assert found == {"function": "wait_for_line", "offset": 1}


def test_named_code_is_stepped_and_trapped_as_native_code_is(listed):
    listed.add(listed.line(b"made"))
    target, thread = listed.target, listed.program.pid
    listed.program.tell()
    assert target.run_to(listed.start + RETURN)["frame"]["function"] == "made"
    frame = target.step(thread, unit="instruction")["frame"]
    assert (frame["function"], frame["pc"]) == ("made", listed.start + RETURN + 1)
    frame = target.step(thread, "out")["frame"]
    assert frame["function"] == "main"
    assert frame["line"] - line_of("jits/listed.c", "call") in (0, 1)


def test_a_later_line_replaces_all_of_any_that_it_touches(listed):
    chance, alive = random.Random(1), {}
    for round in range(12):
        for number in range(chance.randint(1, 4)):
            offset, size, name = (
                chance.randrange(-24, 24),
                chance.randint(1, 12),
                f"{round}.{number}",
            )
            span = range(offset, offset + size)
            alive = {old: each for old, each in alive.items() if not set(old) & set(span)}
            alive[span] = name
            listed.add(listed.line(name.encode(), offset, size))
        names = {at: name for span, name in alive.items() for at in span}
        places = range(-26, 38)
        assert [listed.name(at) for at in places] == [names.get(at) for at in places]


def test_odd_lines_are_survived(listed):
    rows = [
        (b"0x%X 0X8 as Java's agents spell it\r\n" % listed.start, "as Java's agents spell it"),
        (listed.line("\x1b[2J\0\u202eé".encode() + b"\xff"), "\\x1b[2J\\x00\\u202eé\\xff"),
        (listed.line(b"kept") + listed.line(b"empty", size=0) + listed.line(b""), "kept"),
        (listed.line(b"vast", size=1 << 40) + b"ffffffffffffffff ff round\n", "kept"),
        (random.Random(2).randbytes(200_000) + b"\n-1 8 x\n" + b"f" * 99 + b" 8 x\n", "kept"),
        (b"x" * 65536 + listed.line(b"in the middle of a line"), "kept"),
        (listed.line(b"y" * 300_000) + listed.line(b"after a long one"), "after a long one"),
    ]
    for text, name in rows:
        listed.add(text)
        assert listed.name() == name
    listed.add(listed.line(b"z" * 3_000_000))
    assert listed.name().strip("z") == "..."
    assert 900 < len(listed.name()) < 1100


def test_a_file_that_is_rewritten_replaced_or_removed_is_followed(listed):
    listed.add(listed.line(b"first"), listed.line(b"beside", 64))
    assert listed.name() == "first"
    listed.map.write_bytes(listed.line(b"second") + b"\n" * 200)
    assert (listed.name(), listed.name(64)) == ("second", None)
    listed.map.unlink()
    with listed.map.open("wb", buffering=0) as file:
        file.write(listed.line(b"third"))
        assert listed.name() == "third"
        listed.map.unlink()
        file.write(listed.line(b"fourth"))
        assert listed.name() == "fourth"


def test_only_the_end_of_a_huge_file_is_read(listed):
    listed.add(listed.line(b"early"))
    assert listed.name() == "early"
    os.truncate(listed.map, 1 << 36)
    name, problem = listed.frame()
    assert name is None
    assert "only its last 32 MiB" in problem
    listed.add(b"\n", listed.line(b"late"))
    assert listed.frame() == ("late", None)


def test_a_list_of_absurdly_much_code_is_dropped(listed):
    listed.add(listed.line(b"real"), *(b"%x 1 x\n" % (n << 20) for n in range(20_000)))
    assert listed.frame() == (
        None,
        f"{listed.map} is not used: it lists more code than any JIT has",
    )


def test_a_file_that_may_be_another_s_is_refused(listed):
    path, other = listed.map, listed.map.with_suffix(".other")

    def written(then):
        listed.add(listed.line(b"wrong"))
        then()

    long_ago = (time.time() - 3600,) * 2
    rows = [
        (lambda: written(lambda: os.chown(path, STRANGER, 0)), f"belongs to user {STRANGER}"),
        (lambda: written(lambda: os.utime(path, long_ago)), "older than the process"),
        (lambda: path.symlink_to(other), "a link, or not a regular file"),
        (lambda: path.hardlink_to(other), "has a second name"),
        (lambda: os.mkfifo(path), "not a regular file"),
        (path.mkdir, "not a regular file"),
    ]
    with contextlib.ExitStack() as undo:
        undo.callback(other.unlink)
        other.write_bytes(listed.line(b"wrong"))
        for plant, why in rows:
            plant()
            name, problem = listed.frame()
            assert (name, listed.resolve()) == (None, {"debugProblem": problem})
            assert problem.startswith(f"{path} is not used: ")
            assert why in problem
            path.rmdir() if path.is_dir() else path.unlink()
    listed.add(listed.line(b"right"))
    assert listed.frame() == ("right", None)


def test_a_core_has_no_name_that_may_be_from_after_it(listed, wire, tmp_path):
    listed.add(listed.line(b"old"), listed.line(b"then"), listed.line(b"beside", 64))
    core = Path(listed.target.call("session.writeCore", path=str(tmp_path / "core"))["path"])
    assert listed.frame(cores.open_core(wire, core)) == ("then", None)

    listed.add(listed.line(b"since"))
    os.utime(listed.map, (core.stat().st_mtime + 1,) * 2)
    dead = cores.open_core(wire, core)
    name, problem = listed.frame(dead)
    assert name is None
    assert "newer than the core" in problem
    assert listed.resolve(64, dead)["function"] == "beside"

    # The host's file of that name is not the one in the core's root.
    assert listed.resolve(64, cores.open_core(wire, core, sysroot=str(tmp_path))) == {}
