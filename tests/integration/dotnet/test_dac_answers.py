"""What the real data-access library answers from its sandbox, against what the program knows."""

import contextlib
import os
import random
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from ncai_server.linux.memory import ProcessMemory
from ncai_server.process.cpus import machine_of
from ncai_server.runtimes.coreclr.dac import EPILOGUE, PROLOGUE, Dac, Tier
from ncai_server.runtimes.coreclr.metadata import Assembly
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.target.live import LiveView
from ncai_server.target.module import Module
from support import dac as sandboxed
from support import dotnet
from support.debuggee import proc_status, until


class Asked(dotnet.Clr):
    def __init__(self, release):
        super().__init__(dotnet.command(release, "Asked"))
        self.sleeper = int(self.hear())
        calls = (each.split() for each in self.hear().split(","))
        self.calls = {(name, int(native), int(il)) for name, native, il in calls}
        self.memory = ProcessMemory(self.pid)
        self.freeze()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

        def is_still():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                threads = os.listdir(f"/proc/{self.pid}/task")
                return all(proc_status(each, "State") == "T" for each in threads)

        until(is_still)

    @contextlib.contextmanager
    def access(self, read=None):
        process = SimpleNamespace(
            machine=machine_of(self.pid), live_tid=self.pid, ask=lambda question: question(self.pid)
        )
        self.view = view = LiveView(process, read or self.memory.read)
        region = next(each for each in view.regions() if each.path.endswith(b"/libcoreclr.so"))
        before = set(sandboxed.children(threading.get_native_id()))
        try:
            with contextlib.closing(Dac(view, Module(view, region, pytest.fail))) as access:
                yield access
        finally:
            # A tracer's loop would do this.
            for pid in set(sandboxed.children(threading.get_native_id())) - before:
                os.waitpid(pid, 0)

    def close(self):
        if hasattr(self, "memory"):
            self.memory.close()
        super().close()


@pytest.fixture(scope="module")
def program(release):
    with Asked(release) as program:
        yield program


@pytest.fixture
def dac(program):
    with program.access() as access:
        yield access


def module_called(dac, name):
    [found] = [each for each in map(dac.module, dac.modules()) if Path(each.path).name == name]
    return found


def methods_called(program, dac, name, file="Asked.dll"):
    module = module_called(dac, file)
    [token] = Assembly.in_memory(program.view, module.base).find_methods(name)
    return dac.instantiations(module.address, token)


def offset_at(ranges, address):
    return next((each.offset for each in ranges if each.start <= address < each.end), None)


def test_modules_are_found_with_their_images(program, dac, release):
    own, core = module_called(dac, "Asked.dll"), module_called(dac, "System.Private.CoreLib.dll")
    assert (Path(own.path), own.flat) == (dotnet.assembly("Asked"), True)
    assert program.memory.read(own.base, own.size) == dotnet.assembly("Asked").read_bytes()
    assert (Path(core.path).parent, core.flat) == (dotnet.framework(release), False)
    assert program.memory.read(core.metadata, 4) == b"BSJB"


@pytest.mark.parametrize("name", ["Hot", "Generic"])
def test_each_version_has_its_own_il_map(program, dac, name):
    calls = {(native, il) for each, native, il in program.calls if each == name}
    explained = []
    for method in methods_called(program, dac, f"Asked.{name}"):
        for version in dac.versions(method):
            code, ranges = dac.code_at(version.address + 1), dac.il_map(version.address)
            assert (code.start, code.method, code.precompiled) == (version.address, method, False)
            assert (ranges[0].start, ranges[0].offset) == (code.start, PROLOGUE)
            # That of another version would have the epilogue elsewhere.
            returns = [each.end - 1 for each in ranges if each.offset == EPILOGUE]
            assert b"\xc3" in [program.memory.read(each, 1) for each in returns]
            agreeing = {
                (at, il) for at, il in calls if offset_at(ranges, code.start + at - 1) == il
            }
            explained.append(agreeing)
    assert set().union(*explained) == calls
    assert len(explained) > 1


def test_versions_have_tiers_and_one_is_current(program, dac):
    [hot] = methods_called(program, dac, "Asked.Hot")
    versions = dac.versions(hot)
    assert versions[0].tier is Tier.TIER0
    assert {each.tier for each in versions[1:]} <= {Tier.TIER0_INSTRUMENTED, Tier.TIER1}
    assert len(versions) > 1
    assert [each.current for each in versions].count(True) <= 1
    assert not versions[0].current
    [start] = methods_called(
        program, dac, "Threading.Thread.StartCore", "System.Private.CoreLib.dll"
    )
    [version] = dac.versions(start)
    assert (version.tier, version.current) == (Tier.READY_TO_RUN, True)
    assert dac.code_at(version.address).precompiled
    assert any(each.offset >= 0 for each in dac.il_map(version.address))


def test_threads_have_ids_objects_and_names(program, dac):
    threads = {each.id: each for each in dac.threads()}
    assert program.pid in [each.os_id for each in threads.values()]
    assert [each.finalizer for each in threads.values()].count(True) == 1
    sleeper = threads[program.sleeper]
    assert Path(f"/proc/{program.pid}/task/{sleeper.os_id}").exists()
    instance = dac.thread_object(sleeper.address)
    kind = dac.type_of(instance)
    assert dac.type_name(kind) == "System.Threading.Thread"
    name = program.memory.read(instance + dac.field_offset(kind, "_name"), 8)
    assert dac.string(int.from_bytes(name, "little")) == "sleeper é"
    assert dac.field_offset(kind, "_noSuchField") is None
    with pytest.raises(UnreadableError):
        dac.string(instance)


def test_other_addresses_are_nothing(program, dac):
    own = module_called(dac, "Asked.dll")
    for address in (0, 8, own.base, own.address, (1 << 64) - 8):
        assert (dac.code_at(address), dac.il_map(address)) == (None, [])
        with pytest.raises(UnreadableError):
            dac.method(address)
        with pytest.raises(UnreadableError):
            dac.type(address)


def test_precompiled_code_that_was_never_called_is_no_methods(program, dac):
    """Unchecked, the library takes it for an earlier method's, or searches for one without end."""
    module = module_called(dac, "System.Threading.dll")
    [text] = [
        each
        for each in program.view.regions()
        if each.path.endswith(b"/System.Threading.dll") and "x" in each.permissions
    ]
    nameless = [at for at in range(text.start, text.end, 4096) if not dac.code_at(at)]
    assert len(nameless) > 5
    assert not [name for name in map(dac.stub_name, nameless) if name and "System." in name]
    assert dac.module(module.address) == module


def test_damaged_memory_raises_nothing_but_unreadable(program):
    chance, outcomes = random.Random(1), []
    damage = SimpleNamespace(words=0)

    def read(address, size):
        data = bytearray(program.memory.read(address, size))
        for _ in range(damage.words if len(data) >= 8 else 0):
            at = chance.randrange(len(data) // 8) * 8
            data[at : at + 8] = chance.randbytes(8)
        return bytes(data)

    with program.access(read) as dac:
        [hot] = methods_called(program, dac, "Asked.Hot")
        address = dac.versions(hot)[-1].address
        questions = [
            lambda: [dac.thread_object(each.address) for each in dac.threads()],
            lambda: [dac.module(each) for each in dac.modules()],
            lambda: dac.versions(hot),
            lambda: dac.il_map(address),
        ]
        for damage.words in (0, 10, 100, 1000):
            for question in questions:
                dac.flush()
                try:
                    outcomes.append(bool(question()))
                except UnreadableError:
                    outcomes.append(False)
    assert all(outcomes[:4])
    assert not all(outcomes[-4:])


def test_what_has_changed_is_seen_after_a_flush(release):
    with Asked(release) as program, program.access() as dac:

        def arguments():
            names = map(dac.method_name, methods_called(program, dac, "Asked.Generic"))
            return sorted(each.rpartition("(")[2][:-1] for each in names)

        assert arguments() == ["Double", "Int32", "System.__Canon"]
        program.process.send_signal(signal.SIGCONT)
        program.tell("abc")
        assert program.hear() == "33"
        program.freeze()
        dac.flush()
        assert arguments() == ["Double", "Int32", "Int64", "System.__Canon"]
