"""Our reader of assemblies and PDBs against .NET's own, and against damaged files."""

import contextlib
import os
import random
import shutil
import struct
import subprocess
from functools import partial

import pytest

from ncai_server.runtimes.coreclr.metadata import Assembly, BadMetadataError, Pdb, Point
from support import dotnet
from support.debuggee import Debuggee
from support.programs import line_of

SOURCE = "dotnet/Catalogue.cs"


def of_bytes(data, path="", mapped=None):
    def read(offset, size):
        return bytes(data[offset : offset + size])

    return Assembly(read, mapped, str(path), lambda name: os.open(name, os.O_RDONLY))


def of_file(path):
    return of_bytes(path.read_bytes(), path)


@pytest.fixture(scope="module")
def built():
    return dotnet.assembly("Catalogue")


@pytest.fixture(scope="module")
def catalogue(built):
    return of_file(built)


@pytest.fixture(scope="module")
def embedded():
    return dotnet.assembly("Sandwich", "-debug:embedded")


def listed_by_dotnet(release, subject, stride):
    argv = dotnet.command(release, "Catalogue", subject, stride)
    output = subprocess.check_output(argv, env=os.environ | dotnet.environment())
    return [line.split("\t") for line in output.decode().splitlines()]


def listed_by_us(assembly, stride):
    pdb = assembly.pdb
    return [
        [
            str(token),
            assembly.method_name(token),
            assembly.signature(token),
            str(assembly.il_size(token) or 0),
            str((pdb and pdb.kickoff_of(token)) or 0),
            ";".join(",".join(map(str, point)) for point in (pdb.points(token) if pdb else ())),
        ]
        for token in assembly.tokens()[::stride]
    ]


def test_a_program_and_its_pdb_read_as_dotnet_reads_them(catalogue):
    ours = listed_by_us(catalogue, 1)
    assert ours == listed_by_dotnet(10, "self", 1)
    assert catalogue.name == "Catalogue"
    assert any(",0,0,0" in row[5] for row in ours)
    assert any("Catalogue.cs" in row[5] and "Generated.cs,70002" in row[5] for row in ours)


def test_the_core_library_reads_as_dotnet_reads_it(release):
    core = of_file(dotnet.framework(release) / "System.Private.CoreLib.dll")
    ours = listed_by_us(core, 23)
    assert len(ours) > 1000
    assert ours == listed_by_dotnet(release, "core", 23)


def test_one_name_takes_only_a_few_pages_of_the_core_library():
    data = (dotnet.framework(10) / "System.Private.CoreLib.dll").read_bytes()
    sizes = []

    def read(offset, size):
        sizes.append(size)
        return data[offset : offset + size]

    assert Assembly(read).method_name(0x06002000).startswith("System.")
    assert sum(sizes) < len(data) // 100


def test_an_image_reads_the_same_when_its_sections_are_at_their_addresses(embedded):
    flat = embedded.read_bytes()
    [header] = struct.unpack_from("<I", flat, 60)
    count, optional = struct.unpack_from("<6xH12xH", flat, header)
    image = bytearray(flat[:512].ljust(1 << 16, b"\0"))
    for at in range(header + 24 + optional, 512, 40)[:count]:
        rva, size, offset = struct.unpack_from("<12xIII", flat, at)
        image[rva : rva + size] = flat[offset : offset + size]
    expected = listed_by_us(of_bytes(flat), 1)
    assert listed_by_us(of_bytes(image), 1) == expected
    assert listed_by_us(of_bytes(image, mapped=True), 1) == expected
    with pytest.raises(BadMetadataError):
        of_bytes(image, mapped=False)


SHELF, DRAWER = "Library.Shelves.Shelf`1", "Library.Shelves.Drawer"


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Library.Shelves.Reader.Count", ["Library.Shelves.Reader.Count"]),
        ("Reader.Count", ["Library.Shelves.Reader.Count"]),
        ("Borrow", ["Library.Shelves.Reader.Borrow"]),
        ("Shelf.Größe", [f"{SHELF}.Größe"] * 2),
        ("Shelf..ctor", [f"{SHELF}..ctor"]),
        ("Shelf.System.IDisposable.Dispose", [f"{SHELF}.System.IDisposable.Dispose"]),
        ("Shelf.Row.Mark", [f"{SHELF}+Row`1.Mark"]),
        (f"{SHELF}+Row`1.Mark", [f"{SHELF}+Row`1.Mark"]),
        ("Shelf+Row.*", [f"{SHELF}+Row`1.Mark", f"{SHELF}+Row`1..ctor"]),
        ("Drawer.Depth", [f"{DRAWER}.get_Depth", f"{DRAWER}.set_Depth"]),
        ("Drawer.Twice", [f"{DRAWER}.<Pull>g__Twice|3_0"]),
        ("Drawer.Shared", [f"{DRAWER}+<>c__DisplayClass3_0.<Pull>g__Shared|1"]),
        ("Reader.Twice", []),
        ("eader.Count", []),
        ("Reader.ount", []),
        ("Other.Reader.Count", []),
        ("", []),
        (".*", []),
        ("\0.\ud800", []),
    ],
    ids=ascii,
)
def test_methods_are_found_by_any_end_of_their_names(catalogue, name, found):
    assert [catalogue.method_name(token) for token in catalogue.find_methods(name)] == found


@pytest.mark.parametrize(
    ("asked", "given", "methods"),
    [
        ("spread", "spread", ["Count"]),
        ("within", "spread", ["Count"]),
        ("before a statement", "with a lambda", ["Count", "<Count>b__2_0"]),
        ("within a lambda", "of the lambda", ["<Count>b__2_1"]),
        ("awaits", "awaits", ["MoveNext"]),
        ("initialiser", "initialiser", ["ctor"]),
    ],
)
def test_a_line_leads_to_the_code_that_is_nearest(catalogue, asked, given, methods):
    line = line_of(SOURCE, given)
    places = catalogue.pdb.find_line("Catalogue.cs", line_of(SOURCE, asked))
    assert [catalogue.method_name(place.token).rpartition(".")[2] for place in places] == methods
    for place in places:
        assert place.line == catalogue.point_at(place.token, place.offset).line == line


def test_a_file_is_named_by_whole_parts_of_its_path(catalogue):
    def lines(file):
        return [place.line for place in catalogue.pdb.find_line(file, 70002)]

    assert lines("Library/Generated.cs") == lines(r"C:\src\Library\Generated.cs") == [70002]
    assert lines("erated.cs") == lines("Other/Generated.cs") == lines("Catalogue.cs") == []


def test_hidden_code_has_the_line_of_the_statement_before(catalogue):
    [kickoff] = catalogue.find_methods("Reader.Borrow")
    body = catalogue.pdb.move_next_of(kickoff)
    start, _, statement, hidden, *_ = catalogue.pdb.points(body)
    assert (start.line, statement.line, hidden.line) == (0, line_of(SOURCE, "awaits"), 0)
    assert catalogue.point_at(body, start.offset) is None
    assert catalogue.point_at(body, hidden.offset + 1) == statement
    assert catalogue.pdb.is_hidden(body, hidden.offset)
    assert not catalogue.pdb.is_hidden(body, hidden.offset - 1)
    assert catalogue.file_of(kickoff) == statement.file


def test_an_embedded_pdb_needs_no_file(embedded):
    assembly = of_bytes(embedded.read_bytes())
    [token] = assembly.find_methods("Sandwich.Outer")
    assert assembly.point_at(token, 0).line == line_of("dotnet/Sandwich.cs", "outer")


def test_only_the_pdb_of_the_same_build_is_used(built, tmp_path):
    # The folder that it records is changed, or the PDB would be found there.
    data = built.read_bytes().replace(b"/Catalogue-dotnet-", b"/Catalogue-absent-")
    path, pdb = tmp_path / "Renamed.dll", tmp_path / "Catalogue.pdb"
    assert "Catalogue.pdb was not found" in of_bytes(data, path).pdb_problem
    shutil.copy(dotnet.assembly("Sandwich").with_suffix(".pdb"), pdb)
    assert f"{pdb} is from another build" in of_bytes(data, path).pdb_problem
    pdb.write_bytes(b"Microsoft C/C++ MSF 7.00\r\n")
    assert f"{pdb} is not a valid portable PDB" in of_bytes(data, path).pdb_problem
    os.truncate(pdb, 1 << 30)
    assert f"{pdb} is larger than" in of_bytes(data, path).pdb_problem
    assert of_bytes(data, path).point_at(0x06000001, 0) is None
    shutil.copy(built.with_suffix(".pdb"), path.with_suffix(".pdb"))
    assert of_bytes(data, path).pdb_problem is None


def test_a_pdb_that_was_loaded_from_memory_gives_lines(release, wire, tmp_path):
    built, copy = dotnet.assembly("Sandwich"), tmp_path / "Sandwich.dll"
    copy.write_bytes(built.read_bytes().replace(b"/Sandwich-dotnet-", b"/Sandwich-absent-"))
    arguments = copy, built.with_suffix(".pdb"), dotnet.native_library("sandwich")
    with dotnet.Clr(dotnet.command(release, "Plugins", *arguments)) as clr:
        target = Debuggee(wire, wire.call("session.attach", pid=clr.pid))
        frames = target.call("stack.trace", thread=clr.pid)["frames"]
    lines = {frame.get("function"): frame.get("line") for frame in frames}
    assert lines["Deli.Sandwich.Outer"] == line_of("dotnet/Sandwich.cs", "outer")


def test_a_breakpoint_says_that_the_pdb_is_of_another_build(built, wire, tmp_path):
    original = dotnet.assembly("Sandwich")
    copy = tmp_path / original.name
    copy.write_bytes(original.read_bytes().replace(b"/Sandwich-dotnet-", b"/Sandwich-absent-"))
    shutil.copy(original.with_suffix(".runtimeconfig.json"), tmp_path)
    shutil.copy(built.with_suffix(".pdb"), copy.with_suffix(".pdb"))
    with dotnet.Clr([dotnet.home(10) / "dotnet", copy, dotnet.native_library("sandwich")]) as clr:
        target = Debuggee(wire, wire.call("session.attach", pid=clr.pid))
        frames = target.call("stack.trace", thread=clr.pid)["frames"]
        line = line_of("dotnet/Sandwich.cs", "outer")
        pending = target.call("breakpoint.set", file="Sandwich.cs", line=line)
    [outer] = [frame for frame in frames if frame.get("function") == "Deli.Sandwich.Outer"]
    assert "line" not in outer
    assert f"Sandwich has no source lines: {tmp_path}/Sandwich.pdb is from" in pending["message"]
    assert "CoreLib" not in pending["message"]


def damaged(data, chance, start=0):
    copy = bytearray(data)
    for _ in range(chance.choice((1, 3, 20))):
        # Half of the damage goes to the headers, on which all else depends.
        at = chance.randrange(start, chance.choice((start + 400, len(copy))))
        patch = chance.choice((chance.randbytes(1), chance.randbytes(4), b"\xff" * 4, bytes(4)))
        copy[at : at + len(patch)] = patch
    return bytes(copy[: chance.randrange(len(copy))] if chance.random() < 0.05 else copy)


def outcomes(*questions):
    """Whether each was answered. Any error but ours fails the test."""
    for question in questions:
        try:
            answer = question()
        except BadMetadataError:
            yield False
        else:
            assert not isinstance(answer, str) or not set(answer) & set("\0\n\x1b")
            yield True


def test_a_damaged_assembly_gives_only_our_own_error(built, embedded):
    chance, seen = random.Random(1), []
    images = [built.read_bytes(), embedded.read_bytes()]
    for _ in range(400):
        data = chance.choice(images)
        data = damaged(data, chance, chance.choice((0, data.index(b"BSJB"))))
        with contextlib.suppress(BadMetadataError):
            seen.append(False)
            assembly = of_bytes(data)
            seen += ask_about(assembly, chance)
    assert 400 < seen.count(False) < seen.count(True)


def ask_about(assembly, chance):
    tokens = [*chance.sample(assembly.tokens(), min(4, len(assembly.tokens()))), 0x06000004]
    for token in tokens:
        for question in (assembly.method_name, assembly.signature, assembly.il_size):
            yield from outcomes(partial(question, token))
    yield from outcomes(
        lambda: assembly.find_methods("Main"), lambda: assembly.find_methods("Reader.*")
    )


def test_a_damaged_pdb_gives_only_our_own_error(built):
    chance, seen = random.Random(2), []
    data = built.with_suffix(".pdb").read_bytes()
    for _ in range(400):
        try:
            pdb = Pdb(damaged(data, chance))
        except BadMetadataError:
            continue
        seen += ask_pdb(pdb, 0x06000000 + chance.randrange(1, 60))
    assert 50 < seen.count(False) < seen.count(True)


def ask_pdb(pdb, token):
    return outcomes(
        lambda: pdb.find_line("Catalogue.cs", 30),
        lambda: pdb.point_at(token, 10),
        lambda: pdb.file_of(token),
        lambda: pdb.kickoff_of(token),
    )


def test_documents_that_share_one_long_name_are_not_all_spelt_out():
    count, name = 60_000, b"/" + b"\1" * 40
    blobs = b"\0\x64" + b"x" * 100 + bytes([len(name)]) + name
    tables = struct.pack("<8xQ8xI", 1 << 0x30, count) + struct.pack("<H6x", 102) * count
    root = struct.pack("<4s8xI2xH", b"BSJB", 0, 2)
    root += struct.pack("<II4s", 48, len(tables), b"#~")
    root += struct.pack("<II8s", 48 + len(tables), len(blobs), b"#Blob")
    with pytest.raises(BadMetadataError, match="paths take more than"):
        Pdb(root + tables + blobs).find_line("x", 1)


def test_a_damaged_embedded_pdb_costs_only_the_lines(embedded):
    data = embedded.read_bytes()
    start, chance = data.index(b"MPDB"), random.Random(3)
    found = []
    for at in [*range(start - 250, start + 16), *(chance.sample(range(start, start + 900), 60))]:
        with contextlib.suppress(BadMetadataError):
            found.append(of_bytes(data[:at] + bytes([data[at] ^ 0xA5]) + data[at + 1 :]))
    points = [assembly.point_at(0x06000004, 0) for assembly in found]
    assert {type(point) for point in points} == {Point, type(None)}
    assert any("cannot be decompressed" in (each.pdb_problem or "") for each in found)


@pytest.mark.parametrize(
    ("size", "problem"), [(1 << 31, "no valid header"), (0, "no valid header"), (64, "not a valid")]
)
def test_an_embedded_pdb_is_inflated_only_to_a_stated_and_modest_size(embedded, size, problem):
    data = bytearray(embedded.read_bytes())
    struct.pack_into("<I", data, data.index(b"MPDB") + 4, size)
    assert problem in of_bytes(data).pdb_problem
