import os
import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.debuggee import raw_memory
from support.programs import build, plugin

IFUNCS = ["strlen", "memcpy", "strstr", "floor", "sin", "time", "indirect"]


@pytest.fixture
def linked():
    return build("linked", plugin(), "-lm", "-fno-builtin", "-Wl,-z,lazy")


def modules(target):
    return {each["name"]: each for each in target.call("module.list")["modules"]}


def test_modules_have_the_segments_and_build_ids_of_their_files(launch):
    target = launch("calls", 1, 1)
    found = modules(target)
    assert [*found] == ["calls", "libc.so.6", "ld-linux-x86-64.so.2", "[vdso]"]
    for module in list(found.values())[:3]:
        with open(module["path"], "rb") as file:
            elf = ELFFile(file)
            note = next(elf.get_section_by_name(".note.gnu.build-id").iter_notes())
            loads = [
                (s["p_vaddr"], s["p_memsz"], s["p_flags"] & 1) for s in elf.iter_segments("PT_LOAD")
            ]
        base = module["segments"][0]["address"]
        assert module["buildId"] == note["n_desc"]
        assert [
            (s["address"] - base, s["size"], s["kind"] == "code") for s in module["segments"]
        ] == loads
        for given in ("module", "name", "path"):
            assert target.call("module.info", module=module[given]) == module
    target.fails("INVALID_MODULE", "module.info", module=999)
    target.fails("INVALID_MODULE", "symbol.lookup", name="main", module="libnone.so")


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-static",), ("-static-pie",)])
def test_names_and_addresses_lead_to_each_other(launch, flags):
    program = build("calls", *flags)
    target = launch(program, 1, 1)
    with open(program, "rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        oracle = {
            name: table.get_symbol_by_name(name)[0].entry for name in ("main", "worker", "total")
        }
    bias = target.address("main") - oracle["main"].st_value
    assert bias % 4096 == 0
    for name, entry in oracle.items():
        symbol = target.call("symbol.lookup", name=name)["symbols"][0]
        assert (symbol["address"], symbol["size"]) == (bias + entry.st_value, entry.st_size)
        assert symbol["kind"] == ("object" if name == "total" else "function")
        place = target.call("symbol.resolve", address=symbol["address"] + 3)
        assert (place["function"], place["offset"], place["module"]) == (name, 3, symbol["module"])
    assert target.call("symbol.lookup", name="no_such_thing")["symbols"] == []


def test_an_address_without_a_symbol_is_not_given_a_neighbours(launch):
    target = launch(build("calls", "-s"), 1, 1)
    stop = target.description["event"]
    assert "function" not in stop["frame"]
    assert target.call("symbol.resolve", address=stop["address"])["moduleName"] == "calls"
    assert target.call("symbol.resolve", address=stop["frame"]["stackAddress"]) == {}
    target.fails("INVALID_ADDRESS", "symbol.resolve", address=8)


def test_an_alias_resolves_to_its_public_name(launch):
    target = launch("calls", 1, 1)
    for name in ("malloc", "write", "puts"):
        assert target.call("symbol.resolve", address=target.address(name))["function"] == name


def test_an_ifunc_resolves_to_what_the_loader_picks_before_it_is_bound(launch, linked):
    target = launch(linked, *IFUNCS)
    before = target.call("register.read", thread=target.pid)
    found = [f"{name} {target.address(name):#x}" for name in IFUNCS]
    assert target.call("register.read", thread=target.pid) == before
    assert target.finish().splitlines() == ["1 3 8", *found]


def test_an_ifunc_is_resolved_in_a_running_process_without_harm(start, attach):
    process = start("blocked")
    target = attach(process, suspend=False)
    assert target.call("symbol.lookup", name="strstr")["symbols"][0]["kind"] == "function"
    assert process.communicate("\n")[0] == "read 1, epoll 1, signal 10\n"


def test_an_observer_is_told_that_an_ifunc_is_unresolved(launch, linked):
    target = launch(linked)
    target.call("capability.relinquish", capabilities=["control"])
    assert target.call("symbol.lookup", name="floor")["symbols"][0]["kind"] == "resolver"


@pytest.mark.parametrize("stop_at", ["entry", "exec"])
@pytest.mark.parametrize(("name", "function"), [("indirect", "chosen"), ("edition", "edition")])
def test_a_breakpoint_is_on_the_code_that_the_program_calls(
    launch, linked, stop_at, name, function
):
    target = launch(linked, stopAt=stop_at)
    target.break_at(name)
    event = target.run()
    assert (event["frame"]["function"], event["address"]) == (function, target.address(name))
    assert target.finish() == "1 3 1\n"


def test_the_version_that_the_program_uses_comes_first(launch, linked):
    target = launch(linked)
    symbols = target.call("symbol.lookup", name="edition")["symbols"]
    assert [(each["version"], each["address"]) for each in symbols] == [
        ("V1", target.address("old_edition")),
        ("V2", target.address("new_edition")),
    ]
    assert target.address("edition@V2") == target.address("new_edition")


def test_modules_are_tracked_through_dlopen_and_dlclose(launch):
    target = launch("plugin_host", plugin(2), plugin(3))
    target.call("event.setMode", kind="moduleLoad", enabled=True, suspend="all")
    target.call("event.setMode", kind="moduleUnload", enabled=True)
    numbers = []
    for factor in (2, 3):
        event = target.run()
        assert (event["kind"], event["path"]) == ("moduleLoad", plugin(factor))
        assert [name for name in modules(target) if "times" in name] == [f"libtimes{factor}.so"]
        numbers.append(event["module"])
    assert target.finish() == "20 3\n30 3\n"
    assert [event["module"] for event in target.events("moduleUnload")] == numbers
    assert numbers[0] != numbers[1]


def test_a_breakpoint_is_pending_until_its_library_loads_and_again_after(launch):
    target = launch("plugin_host", plugin(2), plugin(3))
    for name in ("plugin_start", "plugin_work", "indirect"):
        pending = target.break_at(name)
        assert (pending["addresses"], pending["message"].startswith("pending")) == ([], True)
    target.break_at("between")
    for factor in (2, 3):
        for function in ("plugin_start", "plugin_work", "chosen"):
            frame = target.run()["frame"]
            assert (frame["function"], frame["moduleName"]) == (function, f"libtimes{factor}.so")
        assert target.run()["frame"]["function"] == "between"
        assert [b["addresses"] for b in target.call("breakpoint.list")["breakpoints"][:3]] == [
            []
        ] * 3
    changes = [
        len(e["addresses"]) for e in target.events("breakpointChanged") if e["breakpoint"] == 2
    ]
    assert changes == [1, 0, 1, 0]
    assert target.finish() == "20 3\n30 3\n"


def test_a_breakpoint_by_address_follows_its_library_and_spares_the_next_tenant(launch):
    target = launch("plugin_host", plugin(2), plugin(3), plugin(2))
    target.break_at(target.run_to("plugin_work")["address"])
    assert target.run()["frame"]["moduleName"] == "libtimes2.so"
    assert target.finish() == "20 3\n30 3\n20 3\n"


def test_a_breakpoint_can_be_kept_to_one_module(launch):
    target = launch("plugin_host", plugin(2), plugin(3))
    target.break_at("plugin_work", module="libtimes3.so")
    assert target.run()["frame"]["moduleName"] == "libtimes3.so"


def test_a_session_that_sets_nothing_patches_nothing(start, attach):
    process = start("spinners", 1)
    target = attach(process, suspend=False)
    hook = target.address("_dl_debug_state")
    assert raw_memory(process.pid, hook, 1) != b"\xcc"


def test_a_program_with_an_odd_name_that_has_been_replaced_keeps_its_symbols(
    start, attach, tmp_path
):
    path = os.fsdecode(bytes(tmp_path) + b"/a b\n\xff")
    shutil.copy(build("spinners"), path)
    process = start(path, 1)
    os.unlink(path)
    shutil.copy(build("calls"), path)
    target = attach(process)
    assert target.run_to("tick")["frame"]["moduleName"] == "a b\n\\xff"


def test_a_corrupt_symbol_table_costs_only_that_modules_names(launch, tmp_path):
    image = bytearray(Path(build("calls")).read_bytes())
    image[0x28:0x30] = (1 << 40).to_bytes(8, "little")  # e_shoff
    (path := tmp_path / "corrupt").write_bytes(image)
    path.chmod(0o755)
    target = launch(str(path), 1, 1)
    assert target.call("symbol.lookup", name="work")["symbols"] == []
    assert target.address("malloc")
    assert [str(path) in event["message"] for event in target.events("debugOutput")] == [True]
    assert target.finish() == "total 1\n"


def test_disassembly_agrees_with_objdump(launch):
    target = launch("calls", 1, 1)
    listing = ["objdump", "--disassemble=main", "--insn-width=16", build("calls")]
    text = subprocess.run(listing, capture_output=True, text=True, check=True).stdout
    rows = [line.split("\t") for line in text.splitlines() if line.count("\t") == 2]
    found = target.call(
        "code.disassemble", address=target.address("main"), count=len(rows), syntax="att"
    )
    instructions = found["instructions"]
    assert [each["bytes"] for each in instructions] == [bytes.fromhex(row[1]) for row in rows]
    assert instructions[0]["text"] == "pushq %rbp"
    callees = [row[2].split("<")[1].rstrip(">") for row in rows if row[2].startswith("call")]
    assert [i["targetFunction"] for i in instructions if i["text"].startswith("call")] == callees
    assert "pthread_create@plt" in callees


def test_disassembly_goes_on_past_a_bad_byte_and_ends_with_the_memory(launch):
    target = launch("data")
    target.run_to("ready")
    edge = target.word(target.address("edge"))
    target.call("memory.write", address=edge, data=b"\x90\x06\xc3")
    found = target.call("code.disassemble", address=edge, count=3)["instructions"]
    assert [each["text"] for each in found] == ["nop", "(bad)", "ret"]
    last = target.call("code.disassemble", address=edge + 8190, count=9)["instructions"]
    assert sum(each["size"] for each in last) == 2
    target.fails("INVALID_ADDRESS", "code.disassemble", address=edge + 8192, count=1)
