"""What is read from the Java heap: threads' names and objects, and the owners of JNI libraries."""

import contextlib
import os
import re
import shutil
import subprocess
from functools import partial
from typing import NamedTuple

import pytest

from support import java
from support.debuggee import until
from support.wire import Wire, WireError, dial

pytestmark = pytest.mark.heavy

MARK = (0x1122334455667788).to_bytes(8, "little")
COLLECTING = "the JVM is in the middle of a garbage collection"
# More than a loader's map has room for at first, so that it grows and its bins are shared.
PLUGINS = 20

# With each concurrent collector, a function that starts while references are stale: in ZGC no
# object has moved yet, and in Shenandoah all have.
Z, X = "ZRelocate::relocate", "XRelocate::relocate"
SHENANDOAH = "ShenandoahHeap::update_heap_references"
COMPACT = "+UseCompactObjectHeaders"
HEAPS = [
    (17, "+UseSerialGC -UseCompressedOops -UseCompressedClassPointers", None),
    (17, "+UseG1GC -CompactStrings", None),
    (17, "+UseShenandoahGC ShenandoahGCHeuristics=aggressive", SHENANDOAH),
    (17, "+UseZGC", Z),
    (21, "+UseParallelGC HeapBaseMinAddress=64g ObjectAlignmentInBytes=16", None),
    (21, "+UseZGC", X),
    (21, "+UseZGC +ZGenerational", Z),
    (25, f"+UseG1GC {COMPACT}", None),
    (25, f"+UseShenandoahGC ShenandoahGCHeuristics=aggressive {COMPACT}", SHENANDOAH),
    (25, "+UseShenandoahGC ShenandoahGCMode=generational", None),
    (25, "+UseZGC", Z),
]


class Known(NamedTuple):
    """A thread, in the program's own words."""

    inner_id: int
    id: int
    name: str

    @classmethod
    def parse(cls, line):
        inner_id, id, name = line.split(" ", 2)
        return cls(int(inner_id), int(id), name)


class Census(NamedTuple):
    jvm: java.Jvm
    wire: Wire
    known: list[Known]
    mark_in_thread: int
    mark_in_loader: int

    def threads(self):
        return {each["innerId"]: each for each in self.wire.call("thread.list")["threads"]}

    def kinds(self):
        return {each["name"]: each["kind"] for each in self.wire.call("module.list")["modules"]}

    def is_mark(self, address):
        return self.wire.call("memory.read", address=address, size=len(MARK))["data"] == MARK


def order(jvm, command):
    jvm.tell(command)
    return list(iter(jvm.hear, "done"))


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder, library = tmp_path_factory.mktemp("plugins"), java.jni_library("featureless")
    return [shutil.copy(library, folder / f"libplugin{n}.so") for n in range(PLUGINS)]


def command(jdk, plugins, options=()):
    options = ["-XX:-UseDynamicNumberOfCompilerThreads", "-XX:ActiveProcessorCount=2", *options]
    return java.command(jdk, "Census", java.jni_library("census"), *plugins, options=options)


@contextlib.contextmanager
def attached(server, argv, pid_of=lambda jvm: jvm.pid):
    with java.Jvm(argv) as jvm, Wire(dial(server.address)) as wire:
        known = [Known.parse(line) for line in order(jvm, "list")]
        offsets = map(int, order(jvm, "offsets"))
        wire.call("session.attach", pid=pid_of(jvm), suspend=False)
        yield Census(jvm, wire, known, *offsets)
        wire.call("session.detach")


@pytest.fixture(scope="module")
def census(server, jdk, plugins):
    with attached(server, command(jdk, plugins, ["-XX:+UseG1GC"])) as census:
        yield census


def check_threads(census):
    listed = census.threads()
    assert len(census.known) == 6
    for inner_id, id, name in census.known:
        thread = listed[inner_id]
        assert (thread["name"], thread["kind"]) == (name, "managed")
        assert "nameProblem" not in thread
        found = census.wire.call("runtime.threadObject", thread=thread["thread"])
        assert found == {"object": found["object"], "id": id, "name": name}
        assert census.is_mark(found["object"] + census.mark_in_thread)
        assert census.wire.call("runtime.threadHandle", id=id) == {"thread": thread["thread"]}


def check_loaders(census):
    def loader(module):
        return census.wire.call("module.classLoader", module=module)["loader"]

    own = loader("libplugin0.so")
    expected = {"bootstrap": False, "type": "Census$Loader", "name": "plug-ins"}
    assert own == expected | {"object": own["object"]}
    assert census.is_mark(own["object"] + census.mark_in_loader)
    assert loader("libcensus.so")["type"] == "jdk.internal.loader.ClassLoaders$AppClassLoader"
    assert loader("libnio.so") == {"bootstrap": True}
    kinds = census.kinds()
    assert [kinds[f"libplugin{n}.so"] for n in range(PLUGINS)] == ["jniLibrary"] * PLUGINS


def check_kinds_against_jcmd(census):
    before = census.threads()
    dump = census.jvm.jcmd("Thread.print")
    listed = census.threads()
    found = re.findall(r'^"([ -~]*)" (#\d+)?.* nid=(\w+)', dump, re.MULTILINE)
    printed = {int(nid, 0): (name, number) for name, number, nid in found if int(nid, 0) in before}
    workers = [inner_id for inner_id, (_, number) in printed.items() if not number]
    assert len(workers) >= 4
    assert {listed[inner_id]["kind"] for inner_id in workers} == {"vmInternal"}
    for inner_id, (name, number) in printed.items():
        if number and "?" not in name:
            assert listed[inner_id]["name"] == name

    def others():
        return {each["name"] for each in census.threads().values() if each["kind"] == "other"}

    # So is any of the JVM's own for a moment, as it starts or ends.
    until(lambda: others() == {"java", "GC Thread#99"})


def test_threads_have_their_java_names_and_objects(census):
    check_threads(census)


def test_kinds_and_names_agree_with_jcmd(census):
    check_kinds_against_jcmd(census)
    kinds = {each["name"]: each["kind"] for each in census.threads().values()}
    for name in ("main", "Reference Handler", "Finalizer", "a guest that came in from C"):
        assert kinds[name] == "managed"
    for name in ("C1 CompilerThread0", "Service Thread", "Monitor Deflation Thread", "G1 Service"):
        assert kinds[name] == "vmInternal"


def test_info_and_dump_say_what_the_list_says(census):
    def identity(thread):
        return thread["name"], thread["kind"]

    listed = census.threads()
    dumped = {each["thread"]: each for each in census.wire.call("stack.dump")["threads"]}
    for inner_id in (census.jvm.pid, *(each.inner_id for each in census.known)):
        info = census.wire.call("thread.info", thread=inner_id)
        assert identity(info) == identity(dumped[inner_id]) == identity(listed[inner_id])


def test_threads_that_java_does_not_know_or_has_lost(census):
    wire = census.wire
    for thread in census.threads().values():
        if thread["name"] in ("java", "GC Thread#99", "G1 Service"):
            wire.fails("UNATTACHED_THREAD", "runtime.threadObject", thread=thread["thread"])
    wire.fails("INVALID_THREAD", "runtime.threadObject", thread=os.getpid())
    wire.fails("INVALID_THREAD", "runtime.threadHandle", id=1 << 40)

    extra = Known.parse(*order(census.jvm, "start"))
    assert wire.call("runtime.threadHandle", id=extra.id) == {"thread": extra.inner_id}
    order(census.jvm, "end")
    until(lambda: extra.inner_id not in census.threads())
    wire.fails("THREAD_NOT_ALIVE", "runtime.threadHandle", id=extra.id)
    wire.fails("THREAD_NOT_ALIVE", "runtime.threadObject", thread=extra.inner_id)


def test_modules_have_kinds_and_loaders(census):
    check_loaders(census)
    kinds = census.kinds()
    assert {kinds[name] for name in ("java", "libjli.so", "libjvm.so", "libjava.so")} == {
        "vmInternal"
    }
    assert {kinds[name] for name in ("libcensus.so", "libnio.so")} == {"jniLibrary"}
    assert {kinds[name] for name in ("libc.so.6", "[vdso]")} == {"other"}
    assert census.wire.call("module.info", module="libplugin3.so")["kind"] == "jniLibrary"
    census.wire.fails("NOT_FOUND", "module.classLoader", module="libc.so.6")
    census.wire.fails("INVALID_MODULE", "module.classLoader", module="libabsent.so")


def test_in_mid_collection_it_says_why_it_cannot_answer(census):
    wire, thread = census.wire, census.known[0]
    place = wire.call("breakpoint.set", function="G1FullCollector::phase4_do_compaction")
    census.jvm.tell("collect")
    wire.next_event("breakpoint")
    try:
        listed = census.threads()[thread.inner_id]
        assert (listed["name"], listed["kind"]) == (thread.name[:15], "managed")
        assert listed["nameProblem"] == COLLECTING
        for method, params in [
            ("runtime.threadObject", {"thread": thread.inner_id}),
            ("runtime.threadHandle", {"id": thread.id}),
            ("module.classLoader", {"module": "libcensus.so"}),
        ]:
            assert COLLECTING in wire.fails("NOT_AVAILABLE", method, **params).message
        assert census.kinds()["libcensus.so"] == "jniLibrary"
    finally:
        wire.call("breakpoint.clear", breakpoint=place["breakpoint"])
        wire.call("session.resume")
    assert census.jvm.hear() == "done"
    check_threads(census)


def check_or_refusal(census):
    """Whether it got answers. Nothing but a collection may keep it from them."""
    listed = census.threads()
    for inner_id, _, name in census.known:
        thread = listed[inner_id]
        assert thread["kind"] == "managed"
        assert thread.get("nameProblem") == COLLECTING or thread["name"] == name, thread
    try:
        loader = census.wire.call("module.classLoader", module="libplugin7.so")["loader"]
    except WireError as error:
        if COLLECTING not in error.message:
            raise
        return False
    assert loader["name"] == "plug-ins"
    return True


def check_at_a_stop(census, stop):
    """Whether the stop was outside the collector's pauses, where all must be readable."""
    stop()
    if readable := check_or_refusal(census):
        check_threads(census)
        check_loaders(census)
    census.wire.call("session.resume")
    return readable


@pytest.mark.parametrize(("release", "flags", "moving"), HEAPS)
def test_every_kind_of_heap_is_read_right_while_its_objects_move(
    server, plugins, release, flags, moving
):
    options = [f"-XX:{flag}" for flag in ("+UnlockDiagnosticVMOptions", *flags.split())]
    with attached(server, command(release, plugins, options)) as census:
        wire, suspend = census.wire, partial(census.wire.call, "session.suspend")
        order(census.jvm, "churn")
        for _ in range(8):
            until(lambda: check_or_refusal(census))
            until(lambda: check_at_a_stop(census, suspend))
        if moving:

            def stop_in_the_middle():
                wire.call("breakpoint.set", function=moving, temporary=True)
                wire.next_event("breakpoint")

            for _ in range(3):
                until(lambda: check_at_a_stop(census, stop_in_the_middle))
        order(census.jvm, "rest")
        # ZGC leaves the references to what this moves stale until they are next used.
        order(census.jvm, "collect")
        until(lambda: check_at_a_stop(census, suspend))


def test_a_starting_jvm_is_listed_at_every_step(server, jdk, plugins):
    with Wire(dial(server.address)) as wire:
        pid = wire.call("session.launch", argv=command(jdk, plugins[:1]))["pid"]
        try:
            for kind in ("moduleLoad", "threadStart"):
                wire.call("event.setMode", kind=kind, enabled=True, suspend="all")
            wire.call("signal.setPolicy", signal="SIGSEGV", report=False)
            mains, kinds = [], {}
            while "libplugin0.so" not in kinds:
                wire.call("session.resume", wait=True)
                threads = wire.call("thread.list")["threads"]
                kinds = {each["name"]: each["kind"] for each in wire.call("module.list")["modules"]}
                assert kinds.get("libjvm.so", "vmInternal") == "vmInternal"
                # Its class loader has not recorded it yet when it is first seen.
                assert kinds.get("libcensus.so", "jniLibrary") == "jniLibrary"
                assert (threads[0]["thread"], threads[0]["kind"]) == (pid, "other")
                mains += [(each["name"], "nameProblem" in each) for each in threads[1:2]]
            assert mains[0] == ("java", False)
            assert mains[-1] == ("main", False)
            assert set(mains) == {("java", False), ("java", True), ("main", False)}
            wire.fails("NOT_FOUND", "module.classLoader", module="libplugin0.so")
        finally:
            wire.call("session.kill")


def test_a_jvm_in_a_pid_namespace_of_its_own(server, plugins):
    def child(jvm):
        with open(f"/proc/{jvm.pid}/task/{jvm.pid}/children") as children:
            return int(children.read())

    unshare = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    with attached(server, [*unshare, *command(21, plugins)], child) as census:
        listed = census.threads()
        assert all(each["thread"] != inner_id for inner_id, each in listed.items())
        check_threads(census)
        dumped = {each["name"] for each in census.wire.call("stack.dump")["threads"]}
        assert dumped >= {each.name for each in census.known}


def test_a_stripped_jvm_still_tells_its_workers_from_other_threads(server, plugins, tmp_path):
    home = java.home(21)
    (tmp_path / "server").mkdir()
    stripped = tmp_path / "server/libjvm.so"
    subprocess.run(["strip", "-o", stripped, home / "lib/server/libjvm.so"], check=True)
    options = [f"-XXaltjvm={stripped.parent}", "-Dsun.java.launcher.is_altjvm=true", "-XX:+UseG1GC"]
    argv = command(21, plugins, options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_HOME", str(home))
        with attached(server, argv) as census:
            assert census.wire.call("module.info", module="libjvm.so")["path"] == str(stripped)
            check_kinds_against_jcmd(census)


def test_a_process_with_no_runtime_says_so(server):
    with Wire(dial(server.address)) as wire:
        pid = wire.call("session.launch", argv=[shutil.which("true")])["pid"]
        wire.fails("NOT_AVAILABLE", "runtime.threadObject", thread=pid)
        wire.fails("NOT_AVAILABLE", "runtime.threadHandle", id=1)
        wire.fails("NOT_AVAILABLE", "module.classLoader", module="libc.so.6")
        wire.call("session.kill")
