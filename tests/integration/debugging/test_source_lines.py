"""Source lines and names, in what each compiler and linker makes of them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import SOURCES, build, line_of

C, CPP, RUST = "source_lines.c", "names.cpp", "names.rs"

FORMATS = [
    "gcc -gdwarf-5",
    "gcc -gdwarf-4 -O2 -gz=zlib-gnu",
    "gcc -gdwarf-5 -O2 -gz -flto",
    "gcc -g -gdwarf64 -fstack-protector-all",
    "gcc -g -DDISCARDED -ffunction-sections -Wl,--gc-sections",
    "clang -gdwarf-4",
    "clang -gdwarf-5 -O2",
]


def built(source, how):
    compiler, *flags = how.split()
    return build(source, *flags, compiler=compiler)


def break_on(target, source, marker, **params):
    return target.call("breakpoint.set", file=source, line=line_of(source, marker), **params)


def stops(target):
    """Where it stops from here to its end."""
    frames = []
    while (event := target.run())["kind"] != "exit":
        frames.append(event["frame"])
    assert event["exitCode"] == 0
    return frames


def lines(breakpoint):
    return [location["line"] for location in breakpoint["locations"]]


def check_lines_and_inlined_copies(target):
    body = line_of(C, "inlined body")
    by_line = break_on(target, C, "inlined body")
    assert lines(by_line) == [body, body]
    calls = [target.call("symbol.resolve", address=at) for at in by_line["addresses"]]
    assert [(call["function"], call["line"]) for call in calls] == [("twice", body)] * 2
    assert [call["inlined"] for call in calls] == [
        [{"function": "accumulate", "callFile": str(SOURCES / C), "callLine": line_of(C, marker)}]
        for marker in ("first call", "second call")
    ]
    assert len(target.break_at("accumulate", suspend="none")["addresses"]) == 2

    moved = break_on(target, C, "no code")
    assert lines(moved) == [line_of(C, "after the gap")]
    assert f"to line {line_of(C, 'after the gap')}" in moved["message"]
    assert [frame["line"] for frame in stops(target)] == lines(moved) * 3 + [body] * 2


@pytest.mark.parametrize("how", FORMATS)
def test_a_line_breakpoint_covers_each_inlined_copy_and_moves_to_code(launch, how):
    check_lines_and_inlined_copies(launch(built(C, how)))


@pytest.mark.parametrize(
    ("how", "packer"),
    [
        ("gcc -gdwarf-5 -O2", None),
        ("clang -gdwarf-5", None),
        ("gcc -gdwarf-4 -O2", "dwp"),
        ("clang -gdwarf-5 -O2", "llvm-dwp"),
    ],
)
def test_split_dwarf_is_found_beside_a_program_that_has_moved(launch, tmp_path, how, packer):
    home, compiler = tmp_path / "built", how.split()[0]
    home.mkdir()
    for command in (
        [*how.split(), "-gsplit-dwarf", "-c", SOURCES / C],
        [compiler, "-pthread", "source_lines.o", "-o", "program"],
    ):
        subprocess.run(command, cwd=home, check=True)
    if packer:
        subprocess.run([packer, "-o", "program.dwp", "source_lines.dwo"], cwd=home, check=True)
        (home / "source_lines.dwo").unlink()
    shutil.move(home, tmp_path / "moved")
    target = launch(str(tmp_path / "moved" / "program"))
    assert target.call("expression.evaluate", expression="total")["type"] == "volatile int"
    check_lines_and_inlined_copies(target)
    assert not target.events("debugOutput")


def test_a_file_matches_by_whole_components_of_its_path(launch):
    target, line = launch(build(C, "-g")), line_of(C, "loop body")
    spellings = (C, f"programs/{C}", f"./{C}", f"../programs/{C}", str(SOURCES / C))
    placed = [target.call("breakpoint.set", file=file, line=line) for file in spellings]
    assert all(each["locations"] == placed[0]["locations"] for each in placed)
    assert [location["file"] for location in placed[0]["locations"]] == [str(SOURCES / C)]
    assert "message" not in placed[0]
    for file in ("lines.c", f"elsewhere/{C}"):
        pending = target.call("breakpoint.set", file=file, line=line)
        assert pending["addresses"] == []
        assert pending["message"].startswith("pending")
    error = target.fails("INVALID_LOCATION", "breakpoint.set", file=C, line=9999)
    assert f"line {line_of(C, 'end')}" in str(error)


def test_a_line_in_a_library_is_pending_until_that_is_loaded(launch):
    script = f"-Wl,--version-script={SOURCES / 'plugin.map'}"
    library = build("plugin", "-g", "-shared", "-fPIC", "-DFACTOR=2", script, name="libplugin.so")
    target = launch("plugin_host", library, library)
    assert target.call("breakpoint.set", file="plugin.c", line=1)["addresses"] == []
    assert [frame["function"] for frame in stops(target)] == ["plugin_work"] * 2


@pytest.mark.parametrize("how", ["gcc -g", "clang -gdwarf-4", FORMATS[3]])
def test_a_function_and_its_opening_line_stop_where_the_arguments_can_be_read(launch, how):
    target = launch(built(C, how))
    by_name, by_line = target.break_at("scale"), break_on(target, C, "opening")
    assert by_name["addresses"] == by_line["addresses"] != [target.address("scale")]
    assert lines(by_name) == [line_of(C, "first statement")]
    thread = target.run()["thread"]
    assert target.call("expression.evaluate", expression="factor", thread=thread)["value"] == 7


def test_a_call_through_a_fortified_wrapper_is_one_hit(launch):
    target = launch(build(C, "-g", "-O2", "-D_FORTIFY_SOURCE=2"), "wait")
    assert target.break_at("read")["addresses"] == [target.address("read")]


def test_code_that_the_linker_discarded_has_no_lines(launch):
    target = launch(built(C, FORMATS[4]))
    assert target.break_at("discarded")["addresses"] == []
    assert lines(break_on(target, C, "discarded"))[0] > line_of(C, "discarded")
    assert "line" not in target.call("symbol.resolve", address=target.address("_start"))


def test_disassembly_gives_each_instruction_its_line(launch):
    target = launch(build(C, "-g"))
    [symbol] = target.call("symbol.lookup", name="scale")["symbols"]
    listing = target.call("code.disassemble", address=symbol["address"], count=40)["instructions"]
    own = [each for each in listing if each["address"] < symbol["address"] + symbol["size"]]
    assert {each["file"] for each in own} == {str(SOURCES / C)}
    assert list(dict.fromkeys(each["line"] for each in own))[:3] == [
        line_of(C, marker) for marker in ("opening", "first statement", "after the gap")
    ]


def hits_by_name(target, names):
    placed = {name: target.break_at(name, suspend="none")["breakpoint"] for name in names}
    target.finish()
    hit = [number for event in target.events("breakpoint") for number in event["breakpoints"]]
    return {name: hit.count(number) for name, number in placed.items()}


@pytest.mark.parametrize(
    "how", ["g++ -g", "g++ -O2 -gdwarf-4 -fdebug-types-section", "clang++ -O2 -g", "g++ -O2"]
)
def test_a_cpp_name_covers_its_overloads_instances_and_inlined_copies(launch, how):
    wanted = {
        "area": 2,
        "geometry::area": 2,
        "geometry::area(int, int)": 1,
        "_ZN8geometry4areaEi": 1,
        "::area": 0,
        "metry::area": 0,
        "larger": 2,
        "geometry::larger<double>": 1,
        "Shape::Shape": 2,
        "Shape::operator<": 1,
        "hidden": 1,
        "Shape::corners": 2 if "-g" in how else 0,
    }
    assert hits_by_name(launch(built(CPP, how)), wanted) == wanted


def test_an_inlined_call_is_shown_even_where_its_entry_has_no_instruction(launch):
    target = launch(build(CPP, "-g", "-O2"))
    break_on(target, CPP, "inlined method")
    assert [(frame["function"], frame["line"]) for frame in stops(target)] == [
        ("geometry::Shape::corners", line_of(CPP, "inlined method"))
    ] * 2


def test_cpp_names_are_demangled_and_a_template_line_covers_each_instance(launch):
    target = launch(build(CPP, "-g"))
    symbols = target.call("symbol.lookup", name="geometry::area")["symbols"]
    assert {(each["name"], each["linkageName"]) for each in symbols} == {
        ("geometry::area", "_ZN8geometry4areaEi"),
        ("geometry::area", "_ZN8geometry4areaEii"),
    }
    resolved = target.call("symbol.resolve", address=target.address("hidden"))
    assert resolved["function"] == "(anonymous namespace)::hidden"
    break_on(target, CPP, "template")
    assert {frame["function"] for frame in stops(target)} == {
        "geometry::larger<int>",
        "geometry::larger<double>",
    }


@pytest.mark.parametrize("flags", ["-g", "-g -O -Csymbol-mangling-version=v0", "-O"])
def test_a_rust_name_covers_its_instances_and_trait_methods(launch, flags):
    wanted = {
        "names::geometry::larger": 2,
        "geometry::Square::side": 1,
        "Square::area": 1,
        "Shape::area": 1,
        "names::main": 1,
    }
    assert hits_by_name(launch(build(RUST, *flags.split())), wanted) == wanted


def test_rust_frames_have_lines_and_readable_names(launch):
    target = launch(build(RUST, "-g"))
    for marker in ("trait", "generic"):
        break_on(target, RUST, marker)
    assert [(frame["function"], frame["line"]) for frame in stops(target)] == [
        ("<names::geometry::Square as names::geometry::Shape>::area", line_of(RUST, "trait")),
        ("names::geometry::larger<u8>", line_of(RUST, "generic")),
        ("names::geometry::larger<f64>", line_of(RUST, "generic")),
    ]


def test_libc_has_the_lines_that_gdb_finds_in_its_debug_package(launch):
    target = launch(build(C, "-g"))
    libc = target.call("module.info", module="libc.so.6")
    base = libc["segments"][0]["address"]
    listing = [
        instruction
        for name in ("malloc", "qsort_r", "getenv", "strtol", "pthread_create")
        for instruction in target.call("code.disassemble", address=target.address(name), count=300)[
            "instructions"
        ]
        if "line" in instruction
    ]
    commands = [f"-ex=info line *{each['address'] - base}" for each in listing]
    gdb = ["gdb", "-nx", "-batch", "-iex=set debuginfod enabled off", *commands, libc["path"]]
    output = subprocess.run(gdb, capture_output=True, text=True, check=True).stdout
    theirs = re.findall(r'^Line (\d+) of "(.*?)"', output, re.MULTILINE)
    assert len(listing) > 1000
    assert [(each["line"], Path(each["file"]).name) for each in listing] == [
        (int(line), Path(file).name) for line, file in theirs
    ]


def test_a_private_function_of_libc_is_found_if_nothing_else_has_the_name(launch):
    target = launch(sys.executable, "-c", "pass")
    [symbol] = target.call("symbol.lookup", name="_int_malloc")["symbols"]
    assert symbol["moduleName"] == "libc.so.6"
    assert target.call("symbol.resolve", address=symbol["address"])["function"] == "_int_malloc"
    assert target.run_to("tcache_get")["frame"]["function"] == "tcache_get"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_line_that_is_only_an_inlined_call_keeps_its_breakpoint(launch, compiler):
    target = launch(build(C, "-g", compiler=compiler))
    assert "message" not in break_on(target, C, "first call")
    assert [(frame["function"], frame["line"]) for frame in stops(target)] == [
        ("twice", line_of(C, "first call"))
    ]


def test_a_line_that_the_optimiser_duplicated_says_so(launch):
    unrolled = launch(build(C, "-g", "-O3"))
    assert "may be missed" in break_on(unrolled, C, "loop body")["message"]
    assert "message" not in break_on(unrolled, C, "after the gap")
    assert "message" not in break_on(launch(build(C, "-g")), C, "loop")


def test_libcs_stdio_functions_have_their_public_names(launch):
    frame = launch(shutil.which("sort"), __file__).run_to("fclose")["frame"]
    assert (frame["function"], Path(frame["file"]).name) == ("fclose", "iofclose.c")
