"""ELF and DWARF in each word size and byte order, against pyelftools."""

import io
import os
import random
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from ncai_server.symbols import elf, finding
from ncai_server.symbols.dwarf import opening, split
from ncai_server.symbols.dwarf.info import DebugInfo
from ncai_server.symbols.dynamic import DynamicElf
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.go import go_table
from ncai_server.symbols.relocations import read_relocations, relocation_rows
from ncai_server.symbols.table import SymbolTable
from support.programs import CACHE, SOURCES, build

TARGETS = {
    "i386-linux-gnu": (4, "little"),
    "thumbv7-linux-gnueabihf": (4, "little"),
    "mipsel-linux-gnu": (4, "little"),
    "mips-linux-gnu": (4, "big"),
    "powerpc-linux-gnu": (4, "big"),
    "aarch64-linux-gnu": (8, "little"),
    "aarch64_be-linux-gnu": (8, "big"),
}
LINKING = ("-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,--build-id=sha1,-soname=libfree.so")


@pytest.fixture(params=TARGETS)
def triple(request):
    return request.param


def compiling(triple):
    thumb = ["-mthumb"] if "thumb" in triple else []
    return f"--target={triple}", *thumb, "-O2", "-g", "-fPIC", "-Qunused-arguments"


def library(triple, *flags):
    return build("freestanding", *compiling(triple), *LINKING, *flags, compiler="clang")


def ours(path):
    data = Path(path).read_bytes()
    return Elf(lambda offset, size: data[offset : offset + size])


def oracle(path):
    return ELFFile(io.BytesIO(Path(path).read_bytes()))


def debug_info(path, split_units=lambda *_: iter(())):
    image = ours(path)
    dwarf, code = opening.read_image(image), opening.code_range(image)
    return DebugInfo(str(path), dwarf, None, code, split_units, pytest.fail, lambda: None)


def test_headers(triple):
    image, expected = ours(library(triple)), oracle(library(triple))
    assert (image.layout.word_size, image.layout.byte_order) == TARGETS[triple]
    fields = ("flags", "offset", "vaddr", "paddr", "filesz", "memsz", "align")
    assert [each[1:] for each in image.segments] == [
        tuple(each[f"p_{name}"] for name in fields) for each in expected.iter_segments()
    ]
    assert {name.decode(): s.address for name, s in image.named_sections.items()} == {
        each.name: each["sh_addr"] for each in expected.iter_sections()
    }
    [note] = expected.get_section_by_name(".note.gnu.build-id").iter_notes()
    assert image.build_id().hex() == image.noted_build_id().hex() == note["n_desc"]
    assert image.soname == b"libfree.so"


def test_symbols_lose_the_thumb_bit_and_arms_marks_name_nothing(triple):
    table, is_thumb = SymbolTable(ours(library(triple))), "thumb" in triple
    expected = oracle(library(triple)).get_section_by_name(".symtab")
    for name in ("plugin_work", "private_work", "shared_pair"):
        [symbol], [theirs] = table.named(name.encode()), expected.get_symbol_by_name(name)
        thumb = is_thumb and name != "shared_pair"
        assert (symbol.address + thumb, symbol.size) == (theirs["st_value"], theirs["st_size"])
        assert table.is_thumb(symbol) == thumb
        covered = range(symbol.address, symbol.address + symbol.size)
        assert {table.covering(address).name for address in covered} == {name.encode()}
    marks = [each.name for each in expected.iter_symbols() if each.name.startswith("$")]
    assert bool(marks) == (is_thumb or "aarch64" in triple)
    assert not [each for each in table if each.name.startswith(b"$")]


def test_relocations(triple):
    image = ours(library(triple))
    sections = [each for each in image.sections if each.type in (elf.SHT_REL, elf.SHT_RELA)]
    expected = [
        (each["r_offset"], each["r_info_type"], each["r_info_sym"], each.entry.get("r_addend"))
        for section in oracle(library(triple)).iter_sections()
        if isinstance(section, RelocationSection)
        for each in section.iter_relocations()
    ]
    assert expected
    assert [row for section in sections for row in relocation_rows(image, section)] == expected


def test_the_loaders_tables_give_the_exports_and_their_versions(triple, tmp_path):
    script = tmp_path / "versions.map"
    script.write_text("FREE_1 { global: plugin_work; shared_pair; local: *; };")
    for style in ("sysv",) if "mips" in triple else ("sysv", "gnu"):
        options = f"-Wl,--version-script={script},--hash-style={style}"
        command = ["clang", *compiling(triple), *LINKING, options, SOURCES / "freestanding.c"]
        subprocess.run([*command, "-s", "-o", tmp_path / style], check=True)
        whole = ours(tmp_path / style)
        table = SymbolTable(DynamicElf(whole, whole.at_address))
        assert list(table) == list(SymbolTable(whole))
        assert {(each.name, each.version) for each in table} == {
            (b"plugin_work", b"FREE_1"),
            (b"shared_pair", b"FREE_1"),
        }
        assert {b"imported", b"imported_count"} <= table.imports.keys()


@pytest.mark.parametrize("flags", ["-gdwarf-4 -gdwarf-aranges", "-gdwarf-5 -gz=zlib"])
def test_lines_and_functions(triple, flags):
    path = library(triple, *flags.split())
    debug, dwarf = debug_info(path), oracle(path).get_dwarf_info()
    [unit] = dwarf.iter_CUs()
    rows = [each.state for each in dwarf.line_program_for_CU(unit).get_entries() if each.state]
    lines = {}
    for row in rows:
        if not row.end_sequence:
            lines.setdefault(row.address, set()).add(row.line)
    lines = {address: some for address, some in lines.items() if 0 not in some}
    assert len(lines) > 10
    assert [at for at, some in lines.items() if debug.line_at(at).line not in some] == []
    assert debug.positions.statements_in("freestanding.c")
    assert_functions(debug, path)
    listed = [(low, high - low) for low, high, _ in debug.file.listed_ranges() if high]
    aranges = dwarf.get_aranges().entries if "aranges" in flags else []
    assert sorted(listed) == [(each.begin_addr, each.length) for each in aranges]


def assert_functions(debug, path):
    table = SymbolTable(ours(path))
    for name in ("plugin_work", "private_work"):
        [function], [symbol] = debug.functions_named(name), table.named(name.encode())
        assert function.entry == symbol.address
    copies = debug.functions_named("squared")
    callers = {debug.functions_at(each.entry)[-1].name for each in copies}
    assert callers == {"plugin_work", "private_work"}
    assert len(debug.types_named("pair")) == 1


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("triple", ["i386-linux-gnu", "powerpc-linux-gnu", "aarch64_be-linux-gnu"])
def test_split_units_alone_and_in_a_package(triple, version, tmp_path):
    options = (*compiling(triple), f"-gdwarf-{version}", "-gsplit-dwarf")
    for command in (
        ["clang", *options, "-c", SOURCES / "freestanding.c", "-o", "free.o"],
        ["clang", *options, *LINKING, "free.o", "-o", "free.so"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    # llvm-dwp reads only little-endian files.
    if TARGETS[triple][1] == "little":
        subprocess.run(["llvm-dwp", "free.dwo", "-o", "free.dwp"], cwd=tmp_path, check=True)
    for name in ["free.dwo", *(each.name for each in tmp_path.glob("*.dwp"))]:

        def units(_name, _folder, unit_id, name=name):
            yield split.split_unit(ours(tmp_path / name), unit_id)

        assert_functions(debug_info(tmp_path / "free.so", units), tmp_path / "free.so")


def test_a_debug_link_has_its_checksum_in_the_files_order(triple, tmp_path):
    for command in (
        ["--only-keep-debug", library(triple), "free.debug"],
        ["--strip-all", "--add-gnu-debuglink=free.debug", library(triple), "free.so"],
    ):
        subprocess.run(["llvm-objcopy", *command], cwd=tmp_path, check=True)
    link, complaints = finding.debug_link(ours(tmp_path / "free.so")), []
    path = bytes(tmp_path / "free.so")
    finder = finding.Finder(path, lambda: None, [bytes(tmp_path)], complaints.append)
    with closing(finder):
        assert finder.debug_file(None, link).path == bytes(tmp_path / "free.debug")
    assert not complaints


@pytest.mark.heavy
@pytest.mark.parametrize("cpu", ["386", "s390x"])
def test_gos_own_table_has_the_functions_that_the_symbols_have(cpu, tmp_path):
    settings = {"GOCACHE": str(CACHE / "go"), "GOPATH": str(tmp_path), "CGO_ENABLED": "0"}
    command = ["go", "build", "-o", tmp_path / "sleeper", SOURCES / "sleeper.go"]
    subprocess.run(command, env=os.environ | settings | {"GOARCH": cpu}, check=True)
    image = ours(tmp_path / "sleeper")
    table = go_table(image, image.at_address, 0)
    symbols = oracle(tmp_path / "sleeper").get_section_by_name(".symtab")
    for name in ("main.main", "runtime.main", "runtime.mallocgc"):
        [found], [expected] = (
            SymbolTable(table.as_symbols()).named(name.encode()),
            symbols.get_symbol_by_name(name),
        )
        assert found.address == expected["st_value"]
        assert table.frame_at(found.address).size == 0
        assert any(table.frame_at(found.address + n).size for n in range(expected["st_size"]))


@pytest.mark.parametrize("triple", ["thumbv7-linux-gnueabihf", "aarch64_be-linux-gnu"])
def test_damage_is_refused_or_read_but_never_crashes_the_reader(triple):
    data, chance, survived = Path(library(triple, "-gz=zlib")).read_bytes(), random.Random(3), 0
    for _ in range(400):
        damaged = bytearray(data)
        for _ in range(12):
            damaged[chance.randrange(len(data))] = chance.randrange(256)
        with suppress(BadElfError):
            whole = Elf(lambda at, size, damaged=damaged: bytes(damaged[at : at + size]))
            for image in (whole, DynamicElf(whole, whole.at_address)):
                read_relocations(image, frozenset({21, 22}), 23)
                survived += bool(list(SymbolTable(image)))
            opening.read_image(whole)
    assert 0 < survived < 800


@pytest.mark.parametrize("ident", [b"\x7fELF\x03\x01", b"\x7fELF\x01\x00", b"#!/bin"])
def test_other_classes_are_refused(ident):
    with pytest.raises(BadElfError, match="not an ELF file"):
        Elf(lambda offset, size: ident.ljust(size, b"\0"))
