"""Sessions on core files."""

import json
import os
import pwd
import random
import re
import shutil
import struct
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from ncai_protocol.errors import RpcError
from ncai_protocol.schema import contract
from ncai_server.cores import signals
from ncai_server.cores.core import Core
from ncai_server.cores.file import CoreFile
from ncai_server.tracer.cores.blocking import CoreBlocking
from ncai_server.tracer.cores.handlers import CORE_HANDLERS
from ncai_server.tracer.request import READERS
from support import cores, programs
from support.cores import open_core
from support.cpu import x86_only
from support.debuggee import until
from support.programs import line_of
from support.stacks import names, native, own
from support.wire import Wire, WireError, dial

FAULT, RECURSION = (line_of("doomed.c", marker) for marker in ("fault", "recursion"))
IN_MAIN = ["settle", "settle", "main"]

_IN_GDB = """
import gdb, json
threads = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, pcs = gdb.newest_frame(), []
    registers = {name: int(frame.read_register(name)) for name in NAMES}
    while frame:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            pcs.append(frame.pc())
        frame = frame.older()
    threads[thread.ptid[1]] = registers, pcs
print("threads:", json.dumps(threads))
"""


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    """A kernel's core, which is only read."""
    program = cores.install(tmp_path_factory.mktemp("crash"))
    return cores.by_kernel(program, "fault")


def text_of(target, expression, **where):
    return target.call("expression.evaluate", expression=expression, **where)["text"]


def stack_of(target, thread=None):
    return target.call("stack.trace", thread=thread or target.pid)["frames"]


def problems(target):
    return target.description["core"]["problems"]


def build_id(path):
    with open(path, "rb") as file:
        [note] = ELFFile(file).get_section_by_name(".note.gnu.build-id").iter_notes()
    return note["n_desc"]


def segments(path):
    with open(path, "rb") as file:
        return [segment.header for segment in ELFFile(file).iter_segments()]


def cut(core, size, folder):
    with core.open("rb") as file:
        (folder / "cut").write_bytes(file.read(size))
    return folder / "cut"


def check_doomed(target):
    """What holds however it was dumped."""
    threads = {each["thread"]: each for each in target.call("thread.list")["threads"]}
    assert len(threads) == 4
    assert threads[target.pid]["name"] == "doomed"
    numbers = {text_of(target, "own_number", thread=each): each for each in threads}
    assert numbers.keys() == {"1", "2", "3", "100"}
    assert numbers["100"] == target.pid
    for dumped in target.call("stack.dump", variables=True)["threads"]:
        assert not dumped["truncated"]
        if dumped["thread"] != target.pid:
            [frame] = [each for each in dumped["frames"] if each.get("function") == "work"]
            argument = str(frame["variables"][0]["value"])
            assert numbers[argument] == dumped["thread"]
            lock = {"address": target.address("ledger"), "name": "ledger", "kind": "mutex"}
            assert (dumped["syscall"], dumped["waitsFor"]) == (
                "futex",
                lock | {"owner": target.pid},
            )
    where = {"thread": target.pid, "frame": names(stack_of(target)).index("main")}
    assert text_of(target, "first.next->price", **where) == "99.25"
    assert text_of(target, "last->note", **where).endswith('"on the heap"')
    assert text_of(target, "counter") == "42"
    assert text_of(target, "motto") == '"only in the executable"'
    assert "plugin_work" in text_of(target, "library_function")


def check_against_gdb(target, program, core, gdb="gdb", before=()):
    general = target.call("register.read", thread=target.pid)["values"]
    wanted = [name for name in general if re.fullmatch(r"[re]([a-d]x|[sd]i|[sbi]p)|[rx]\d+", name)]
    assert len(wanted) > 8
    script = f"python NAMES = {wanted!r}; exec({_IN_GDB!r})"
    settings = ["-ex", "set backtrace past-main on"]
    output = subprocess.run(
        [gdb, *cores.GDB[1:], *before, program, core, *settings, "-ex", script],
        capture_output=True,
        text=True,
    ).stdout
    theirs = json.loads(re.search(r"^threads: (.*)", output, re.MULTILINE)[1])
    assert sorted(map(int, theirs)) == sorted(t["thread"] for t in target.threads())
    modulus = 1 << 8 * target.description["wordSize"]
    for thread, (registers, pcs) in theirs.items():
        ours = target.call("register.read", thread=int(thread), names=wanted)["values"]
        assert ours == {name: value % modulus for name, value in registers.items()}
        assert [frame["pc"] for frame in native(stack_of(target, int(thread)))] == pcs


def test_a_crash_is_told_with_its_signal_and_place(wire, crash):
    target = open_core(wire, crash)
    session, event = target.description, target.description["event"]
    assert (session["pid"], session["suspended"]) == (int(crash.stem), True)
    assert session["core"].pop("command") in f"{crash.parent}/doomed fault"
    executable = str(crash.with_name("doomed"))
    about = {"path": str(crash), "executable": executable, "truncated": False, "problems": []}
    assert session["core"] == about
    assert (event["kind"], event["name"], event["thread"]) == ("signal", "SIGSEGV", target.pid)
    assert (event["faultAddress"], event["code"], event["frame"]["line"]) == (0x1230, 1, FAULT)
    assert wire.next_event("signal") == event
    waited = target.call("session.wait", registers=["pc"])["event"]
    assert waited == event | {"registers": {"pc": event["address"]}}
    target.fails("TIMEOUT", "session.wait", after=event["seq"], timeout=0.01)
    frames = own(stack_of(target))
    assert (names(frames), frames[1]["line"]) == (IN_MAIN, RECURSION)
    check_doomed(target)


def test_memory_code_and_source_come_from_the_core_and_its_files(wire, crash):
    target = open_core(wire, crash)
    modules = {each["name"]: each for each in target.call("module.list")["modules"]}
    assert list(modules)[:3] == ["doomed", "libplugin.so", "libc.so.6"]
    assert modules["libplugin.so"]["buildId"] == build_id(crash.with_name("libplugin.so"))
    regions = target.call("memory.map")["regions"]
    assert {"[stack]", "[vdso]"} <= {each.get("path") for each in regions}
    for phrase, address in (
        (b"only in the executable", target.address("motto")),
        (b"on the heap\0", None),
    ):
        found = target.call("memory.search", pattern=phrase)["addresses"]
        assert address in found if address else len(found) > 1
    pc = target.description["event"]["address"]
    [instruction] = target.call("code.disassemble", address=pc, count=1)["instructions"]
    assert (instruction["function"], instruction["line"]) == ("settle", FAULT)
    assert target.call("symbol.resolve", address=pc)["function"] == "settle"
    source = target.call("source.read", file="doomed.c")["data"]
    assert source == (programs.SOURCES / "doomed.c").read_bytes()
    order = target.call("expression.evaluate", expression="*order", thread=target.pid)
    fields = target.call("variable.children", reference=order["reference"])["variables"]
    assert [each["text"] for each in fields[:2]] == ["2", "99.25"]

    secret = target.word(target.address("secret"))
    error = target.fails("INVALID_ADDRESS", "memory.read", address=secret, size=1)
    assert "was not dumped" in error.message
    error = target.fails("INVALID_ADDRESS", "expression.evaluate", expression="*secret + 1")
    assert "was not dumped" in error.message
    error = target.fails("INVALID_ADDRESS", "memory.read", address=0x1230, size=1)
    assert "is not mapped" in error.message
    target.fails("INVALID_THREAD", "stack.trace", thread=1)
    target.fails("STALE", "stack.variables", thread=target.pid, stop=10**9)


@pytest.mark.heavy
@x86_only("it needs gdb")
@pytest.mark.parametrize("flags", [(), ("-m32",)], ids=["x86_64", "i386"])
def test_gcore_and_the_kernel_give_the_same_process(wire, tmp_path, flags):
    program = cores.install(tmp_path, *flags)
    with cores.waiting(program, "handler", folder=tmp_path) as process:
        snapshot = cores.by_gcore(process, tmp_path)
        paused = open_core(wire, snapshot)
        # The core does not stand for the process that has its pid.
        assert not wire.call("session.attach", pid=process.pid)["joined"]
        wire.call("session.detach")
        cores.allow_cores(cores.await_sleep(process).pid)
        process.communicate()
    core = cores.collect(tmp_path, process.pid)
    dead = open_core(wire, core)

    assert paused.description["event"]["reason"] == "core"
    assert paused.call("thread.info", thread=process.pid)["syscall"] == "read"
    event = dead.description["event"]
    assert (event["name"], event["sender"], event["code"]) == ("SIGABRT", process.pid, -6)
    frames = stack_of(dead)
    [handler] = [index for index, frame in enumerate(frames) if frame["kind"] == "signal"]
    assert names(frames)[handler - 1] == "give_up"
    assert frames[handler + 1]["line"] == FAULT
    for target, path in ((paused, snapshot), (dead, core)):
        assert target.description["arch"] == ("i386" if flags else "x86_64")
        assert not problems(target)
        vector = target.call("register.read", thread=target.pid, names=["xmm0"])["values"]
        assert len(vector["xmm0"]) == 16
        check_doomed(target)
        check_against_gdb(target, program, path)
    layouts = [
        [
            (r["address"], r["permissions"])
            for r in each.call("memory.map")["regions"]
            if r.get("path", "").endswith("/doomed")
        ]
        for each in (paused, dead)
    ]
    assert layouts[0] == layouts[1]


def test_nothing_runs_or_writes(wire, crash):
    target = open_core(wire, crash)
    assert target.call("capability.potential")["capabilities"] == ["inspect"]
    target.fails("NOT_AVAILABLE", "capability.add", capabilities=["control"])
    refusals = {
        "session.resume": {},
        "session.kill": {},
        "breakpoint.set": {"function": "main"},
        "memory.write": {"address": target.address("counter"), "data": b"x"},
        "variable.set": {"expression": "counter", "value": "1"},
        "thread.step": {"thread": target.pid, "mode": "into"},
        "event.setMode": {"kind": "exception", "enabled": True, "suspend": "all"},
        "signal.list": {},
        "profile.start": {},
    }
    for method, params in refusals.items():
        error = target.fails("MUST_POSSESS_CAPABILITY", method, **params)
        assert "core file" in error.message, method
    assert target.call("breakpoint.list") == {"breakpoints": []}
    assert text_of(target, "counter") == "42"


def test_every_method_that_only_reads_is_served():
    methods = contract().methods.values()
    reading = {m.name for m in methods if m.scope == "session" and m.capability == "inspect"}
    assert reading - CORE_HANDLERS.keys() - READERS.keys() == {"probe.list", "signal.list"}


def test_clients_share_it_until_the_last_has_left(wire, connect, crash):
    target, other = open_core(wire, crash), connect()
    [listed] = [s for s in other.call("session.list")["sessions"] if s["session"] == target.session]
    assert listed["core"] == target.description["core"]
    other.call("capability.relinquish", capabilities=["control"])
    other.fails("MUST_POSSESS_CAPABILITY", "session.openCore", path=str(crash))
    assert other.call("session.attach", session=target.session)["joined"]
    other.fails("MUST_POSSESS_CAPABILITY", "session.detach", all=True)
    waiting = other.send("session.wait", kinds=["exit"])
    assert names(own(other.call("stack.trace", thread=target.pid)["frames"])) == IN_MAIN
    target.call("session.detach", all=True)
    assert other.reply(waiting)["event"]["kind"] == "detach"
    other.fails("TARGET_EXITED", "thread.list")
    other.call("session.detach")
    assert target.session not in [each["session"] for each in wire.call("session.list")["sessions"]]


def test_a_server_that_launches_nothing_opens_no_core(start_server, socket_dir, crash):
    log = socket_dir / "audit"
    server = start_server(
        "--listen", f"unix:{socket_dir}/s", "--no-launch", "--audit-log", str(log)
    )
    with Wire(dial(server.address)) as wire:
        error = wire.fails("ACCESS_DENIED", "session.openCore", path=str(crash))
    assert "--no-launch" in error.message
    *_, asked, refused = (r for r in map(json.loads, log.read_text().splitlines()) if "method" in r)
    assert (asked["path"], refused["event"]) == (str(crash), "refused")


def test_the_wrong_files_are_named_by_build_id_and_never_used(wire, tmp_path):
    program = cores.install(tmp_path / "app")
    library = program.with_name("libplugin.so")
    core = cores.by_kernel(program, "fault", folder=tmp_path)
    ids = {path: build_id(path) for path in (program, library)}
    sysroot = tmp_path / "sysroot"
    kept = Path(shutil.copytree(program.parent, f"{sysroot}{program.parent}"))
    cores.install(program.parent, "-O1", factor=3)

    error = wire.fails(
        "ILLEGAL_ARGUMENT", "session.openCore", path=str(core), executable=str(program)
    )
    assert error.data["buildId"] == ids[program]
    assert ids[program] in error.message
    assert build_id(program) in error.message

    target = open_core(wire, core)
    assert "executable" not in target.description["core"]
    for problem, path in zip(problems(target), ids, strict=True):
        assert all(each in problem for each in (str(path), ids[path], build_id(path)))
    event = target.description["event"]
    assert "function" not in event["frame"]
    error = target.fails("INVALID_ADDRESS", "memory.read", address=event["address"], size=1)
    assert ids[program] in error.message

    # A library is looked for beside the executable too.
    for files in ({"sysroot": sysroot}, {"executable": kept / "doomed"}):
        target = open_core(wire, core, **files)
        assert not problems(target)
        check_doomed(target)

    shutil.rmtree(program.parent)
    assert f"build id {ids[program]}, is not to be found" in problems(open_core(wire, core))[0]


def test_without_build_ids_it_says_that_it_could_not_check(wire, tmp_path):
    program = cores.install(tmp_path)
    core = cores.by_kernel(program, "fault", dump_filter=0x3)
    target = open_core(wire, core)
    own, libraries = problems(target)
    assert re.search(f"no build id .* layout .*{re.escape(str(program))}", own)
    assert re.search("no build id .* only their CPU .*libc.so", libraries)
    check_doomed(target)
    wrong = programs.build("subject", "-g")
    wire.fails("ILLEGAL_ARGUMENT", "session.openCore", path=str(core), executable=wrong)


def test_modules_are_found_without_the_note_that_lists_them(wire, crash, tmp_path):
    data = crash.read_bytes()
    (tmp_path / "core").write_bytes(data.replace(b"ELIFCORE\0", b"????CORE\0", 1))
    target, usual = open_core(wire, tmp_path / "core"), open_core(wire, crash)
    found, listed = (
        [(m.get("buildId"), m["segments"]) for m in each.call("module.list")["modules"]]
        for each in (target, usual)
    )
    assert found == listed
    check_doomed(target)


def test_a_mapped_data_file_is_used_unless_it_has_changed_or_is_not_the_owners(wire, tmp_path):
    data = tmp_path / "data"
    data.write_bytes(b"as it was")
    os.utime(data, (0, 0))
    core = cores.by_kernel(cores.install(tmp_path), "fault", data)
    target = open_core(wire, core)
    address = target.word(target.address("mapped"))
    assert target.read(address, 11) == b"as it was\0\0"

    def refusal():
        return open_core(wire, core).fails(
            "INVALID_ADDRESS", "memory.read", address=address, size=1
        )

    os.utime(data, (0, core.stat().st_mtime + 10))
    assert "has been changed since" in refusal().message


@pytest.mark.heavy
def test_a_core_does_not_lend_its_owner_the_servers_rights(wire, tmp_path):
    data = tmp_path / "data"
    data.write_bytes(b"private")
    data.chmod(0o600)
    os.utime(data, (0, 0))
    program = cores.install(tmp_path)
    core = cores.by_kernel(program, "fault", data)
    os.chown(core, 54321, 54321)
    target = open_core(wire, core, executable=program)
    address = target.word(target.address("mapped"))
    error = target.fails("INVALID_ADDRESS", "memory.read", address=address, size=1)
    assert "may not be read by the core file's owner" in error.message


@pytest.mark.heavy
def test_a_cores_group_counts_only_if_its_owner_is_in_it(wire, tmp_path):
    nobody, program = pwd.getpwnam("nobody"), cores.install(tmp_path)
    # Only their owner may search pytest's folders.
    with tempfile.NamedTemporaryFile(dir="/tmp", buffering=0) as data:
        data.write(b"private")
        os.chmod(data.name, 0o640)
        os.utime(data.name, (0, 0))
        core = cores.by_kernel(program, "fault", data.name)

        def in_group(group):
            os.chown(data.name, 0, group)
            os.chown(core, nobody.pw_uid, group)
            target = open_core(wire, core, executable=program)
            return target, target.word(target.address("mapped"))

        target, address = in_group(nobody.pw_gid)
        assert target.read(address, 7) == b"private"
        target, address = in_group(54321)
        target.fails("INVALID_ADDRESS", "memory.read", address=address, size=1)


def test_a_truncated_core_gives_what_it_has(wire, crash, tmp_path):
    sp = open_core(wire, crash).description["event"]["frame"]["stackAddress"]
    notes, *loads = segments(crash)
    [stack] = [each for each in loads if 0 <= sp - each.p_vaddr < each.p_memsz]

    target = open_core(wire, cut(crash, stack.p_offset, tmp_path))
    assert target.description["core"]["truncated"]
    [problem] = problems(target)
    assert f"{stack.p_offset:,} of {crash.stat().st_size:,} bytes" in problem
    assert f"{stack.p_vaddr:#x}" in problem
    assert target.description["event"]["frame"]["line"] == FAULT
    main, *workers = target.call("stack.dump")["threads"]
    assert (names(main["frames"]), main["truncated"]) == (["settle"], True)
    assert all("work" in names(each["frames"]) and not each["truncated"] for each in workers)
    assert "truncated" in target.fails("INVALID_ADDRESS", "memory.read", address=sp, size=1).message
    for variable in target.call("stack.variables", thread=target.pid)["variables"]:
        assert "truncated" in variable["unavailable"]

    # A variable's first value is in the executable, and must not pass for its last.
    target = open_core(wire, cut(crash, loads[0].p_offset + loads[0].p_filesz, tmp_path))
    assert text_of(target, "motto") == '"only in the executable"'
    error = target.fails("INVALID_ADDRESS", "expression.evaluate", expression="counter")
    assert "truncated" in error.message
    assert len(target.threads()) == 4

    target = open_core(wire, cut(crash, notes.p_offset + notes.p_filesz // 2, tmp_path))
    assert 0 < len(target.threads()) < 4
    assert any("some threads may be missing" in each for each in problems(target))


@pytest.mark.heavy
@x86_only("it needs gdb")
def test_gcores_core_without_its_notes_still_has_variables(wire, tmp_path):
    with cores.waiting(cores.install(tmp_path), "fault", folder=tmp_path) as process:
        core = cores.by_gcore(process, tmp_path)
    notes, *loads = segments(core)
    assert notes.p_offset > loads[0].p_offset
    target = open_core(wire, cut(core, notes.p_offset, tmp_path), executable=tmp_path / "doomed")
    assert any("no notes on its threads" in each for each in problems(target))
    assert (target.threads(), text_of(target, "counter")) == ([], "42")
    assert "plugin_work" in text_of(target, "library_function")


def test_what_is_no_core_is_refused_with_a_remedy(wire, crash, tmp_path):
    start = crash.read_bytes()[:4096]
    cases = {
        b"": "is empty",
        b"text" * 50: "not a core file",
        b"\x1f\x8b" + start: "gzip -dk",
        start[:70]: "truncated or corrupt",
        crash.with_name("doomed").read_bytes(): "is a program",
        start[:18] + struct.pack("H", 243) + start[20:]: "machine 243",
        b"\x28\xb5\x2f\xfd" + start: "zstd -dk",
    }
    path = tmp_path / "file"
    for data, words in cases.items():
        path.write_bytes(data)
        with pytest.raises(RpcError, match=words):
            read_all_of(path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(RpcError, match="Not a regular file"):
        read_all_of(tmp_path / "pipe")
    with pytest.raises(RpcError, match="is not a folder"):
        read_all_of(crash, sysroot=bytes(path))
    assert "zstd" in wire.fails("ILLEGAL_ARGUMENT", "session.openCore", path=str(path)).message
    wire.fails("NOT_FOUND", "session.openCore", path=str(tmp_path / "absent"))
    wire.fails("INVALID_ENVIRONMENT", "thread.list")


def read_all_of(path, sysroot=None):
    """In this process, which saves starting a tracer for each."""
    with ExitStack() as opened:
        core = Core(bytes(path), None, sysroot, lambda warning: None, opened)
        core.problems()
        for region in core.view.regions():
            core.view.read(region.start, 8)
        for thread in core.threads.values():
            signals.describe(core.file, thread.notes)
            CoreBlocking(core).describe(thread)
            core.stack_of(thread).unwind(2)


def test_a_corrupt_core_is_read_or_refused(crash, tmp_path):
    notes, program, *_ = segments(crash)
    path = Path(shutil.copy(crash, tmp_path))
    start = crash.read_bytes()[: program.p_offset + 1024]
    files = start.index(b"ELIFCORE")
    spans = [
        (16, notes.p_offset + 1024),
        (files - 512, files + 1024),
        (program.p_offset, len(start)),
    ]
    opened, rounds = 0, int(os.environ.get("NCAI_CORRUPT_CORES", "60"))
    for seed in range(rounds):
        chance = random.Random(seed)
        data = bytearray(start.replace(b"ELIFCORE", b"????CORE", seed % 2))
        for _ in range(chance.choice((3, 30))):
            at = chance.randrange(*chance.choice(spans)) & ~3
            data[at : at + 4] = chance.choice((bytes(4), b"\xff" * 4, chance.randbytes(4)))
        with path.open("r+b") as file:
            file.write(data)
        with suppress(RpcError):
            read_all_of(path)
            opened += 1
    assert opened > rounds / 2


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_count_of_segments_may_be_in_a_section_at_the_end(crash, tmp_path, is_whole):
    """As the kernel has it for 65,535 mappings or more."""
    data, count = bytearray(crash.read_bytes()), len(segments(crash))
    struct.pack_into("Q", data, 40, len(data))
    struct.pack_into("HHH", data, 56, 0xFFFF, 64, 1)
    (tmp_path / "core").write_bytes(data + struct.pack("44xI16x", count) * is_whole)
    with ExitStack() as opened:
        ours, usual = (CoreFile(bytes(path), opened) for path in (tmp_path / "core", crash))
        assert ours.segments == usual.segments
        assert len(ours.segments) == count


@pytest.mark.heavy
@x86_only("it builds a source of its own")
def test_an_observer_gets_only_public_sources_and_a_lost_client_closes_it(wire, connect, tmp_path):
    source = tmp_path / "private.c"
    source.write_text(
        '#include <stdio.h>\nint main() { puts("ready"); fflush(0); getchar(); *(int *)8 = 1; }'
    )
    source.chmod(0o600)
    program = tmp_path / "private"
    subprocess.run(["gcc", "-g", source, "-o", program], check=True)
    owner = connect()
    target = open_core(owner, cores.by_kernel(program))
    assert target.call("source.read", file="private.c")["data"] == source.read_bytes()
    wire.call("capability.relinquish", capabilities=["control"])
    wire.call("session.attach", session=target.session)
    with pytest.raises(WireError, match="every user may read"):
        wire.call("source.read", file="private.c")
    wire.call("session.detach")
    owner.close()
    until(
        lambda: target.session not in [s["session"] for s in wire.call("session.list")["sessions"]]
    )


def test_a_core_of_our_own_opens(wire, attach, tmp_path):
    with cores.waiting(cores.install(tmp_path), "fault", folder=tmp_path) as process:
        live = attach(process)
        live.call("session.writeCore", path=str(tmp_path / "core"))
        dump = live.call("stack.dump")
        live.call("session.detach")
    target = open_core(wire, tmp_path / "core")
    check_doomed(target)
    for thread in dump["threads"]:
        assert stack_of(target, thread["thread"]) == thread["frames"]


@pytest.mark.heavy
@x86_only("it needs QEMU")
@pytest.mark.parametrize("linker", ["-Wl,--rosegment", "-Wl,--no-rosegment"])
def test_an_aarch64_core_of_qemus(wire, tmp_path, linker):
    """QEMU lists no files, and leaves out a first page that has code in it."""
    sysroot = "/usr/aarch64-linux-gnu"
    flags = ("--target=aarch64-linux-gnu", "-fuse-ld=lld", linker, "-DFACTOR=2")
    script = f"-Wl,--version-script={programs.SOURCES / 'plugin.map'}"
    library = programs.build("plugin", "-shared", "-fPIC", script, *flags, compiler="clang")
    program = programs.build("doomed", "-g", library, *flags, compiler="clang")
    with cores.waiting("qemu-aarch64", "-L", sysroot, program, "fault", folder=tmp_path) as process:
        cores.allow_cores(process.pid)
        process.communicate()
    [core] = tmp_path.glob("qemu_*.core")

    assert any("`sysroot`" in each for each in problems(open_core(wire, core)))
    target = open_core(wire, core, sysroot=sysroot)
    assert (target.description["arch"], target.description["core"]["executable"]) == (
        "aarch64",
        program,
    )
    event = target.description["event"]
    assert (event["name"], event["frame"]["line"]) == ("SIGSEGV", FAULT)
    assert names(own(stack_of(target, event["thread"]))) == IN_MAIN
    assert text_of(target, "order->price", thread=event["thread"]) == "99.25"
    assert text_of(target, "motto") == '"only in the executable"'
    assert "plugin_work" in text_of(target, "library_function")
    assert [each["truncated"] for each in target.call("stack.dump")["threads"]] == [False] * 4
    if linker == "-Wl,--rosegment":  # Without that page gdb finds no module.
        settings = ("-iex", f"set sysroot {sysroot}")
        check_against_gdb(target, program, core, "gdb-multiarch", settings)
    wrong = programs.build("subject", "-g", *flags, compiler="clang")
    wire.fails("ILLEGAL_ARGUMENT", "session.openCore", path=str(core), executable=wrong)
