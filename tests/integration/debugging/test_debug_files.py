"""Finding separate debug files, and doing without them."""

import contextlib
import lzma
import os
import random
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.debuggee import Debuggee
from support.programs import SOURCES, build, line_of
from support.server import PATIENCE, SERVE, environment
from support.wire import Wire, dial

SOURCE = "source_lines.c"
OPENING = line_of(SOURCE, "opening")


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def build_id(path):
    with open(path, "rb") as file:
        section = ELFFile(file).get_section_by_name(".note.gnu.build-id")
        return next(section.iter_notes())["n_desc"]


def section_span(path, name):
    with open(path, "rb") as file:
        section = ELFFile(file).get_section_by_name(name)
        return section["sh_offset"], section["sh_size"]


def separate(folder, *flags, link=True, original=None):
    """A stripped program, and its debug file beside it."""
    program, debug = folder / "program", folder / "program.debug"
    original = original or build(SOURCE, "-g", *flags)
    run("objcopy", "--only-keep-debug", original, debug)
    run("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug}"] * link, original, program)
    return program, debug


def move(file, to):
    to.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(file, to))


def scale_in(target):
    return target.call("symbol.resolve", address=target.address("scale"))


def warnings(target):
    target.call("module.list")
    return [event["message"] for event in target.events("debugOutput")]


def load(target, module="program", **params):
    return target.call("module.loadDebugInfo", module=module, **params)


@pytest.fixture
def serve(start_server, socket_dir):
    """Starts a server of the test's own, and gives a client of it."""
    with contextlib.ExitStack() as wires:

        def serve(*arguments, **env):
            env["DEBUGINFOD_CACHE_PATH"] = str(socket_dir / "cache")
            env["no_proxy"] = "*"
            listen = ("--listen", f"unix:{socket_dir}/own")
            server = start_server(*listen, *map(str, arguments), env=env)
            return wires.enter_context(Wire(dial(server.address)))

        yield serve


def launched(wire, program, *arguments):
    return Debuggee(wire, wire.call("session.launch", argv=[str(program), *arguments]))


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
@pytest.mark.parametrize("place", ["program.debug", ".debug/program.debug"])
def test_a_debug_link_leads_to_the_file(launch, tmp_path, place, flags):
    program, debug = separate(tmp_path, *flags)
    debug = move(debug, tmp_path / place)
    target = launch(str(program))
    assert (scale_in(target)["function"], scale_in(target)["line"]) == ("scale", OPENING)
    assert load(target) == {"loaded": True, "path": str(debug)}


def test_configured_folders_are_searched_by_build_id_and_by_name(serve, tmp_path):
    wire = serve("--debug-dir", tmp_path, "--debug-dir", tmp_path.parent)
    (tmp_path / "bin").mkdir()
    program, debug = separate(tmp_path / "bin", link=False)
    digits = build_id(program)
    for place in (f".build-id/{digits[:2]}/{digits[2:]}.debug", "program.debug", "program"):
        debug = move(debug, tmp_path / place)
        assert load(launched(wire, program)) == {"loaded": True, "path": str(debug)}


@pytest.mark.parametrize(
    ("option", "value"), [("--debug-dir", "/nonexistent"), ("--debuginfod", "file:///")]
)
def test_a_bad_source_of_debug_files_stops_the_server_starting(option, value):
    command = [*SERVE, "--stdio", option, value]
    result = subprocess.run(command, input="", capture_output=True, text=True, env=environment())
    assert result.returncode == 1
    assert value in result.stderr


def test_a_debug_file_that_is_installed_later_is_taken_up_on_request(launch, tmp_path):
    program, debug = separate(tmp_path, "-rdynamic")
    hidden = move(debug, tmp_path / "hidden")
    target = launch(str(program))
    thread = target.run_to("twice")["thread"]
    target.fails("BAD_EXPRESSION", "expression.evaluate", expression="amount", thread=thread)
    target.call("breakpoint.set", file=SOURCE, line=line_of(SOURCE, "inlined body"))
    move(hidden, debug)
    assert load(target)["loaded"]
    assert "line" in target.call("stack.trace", thread=thread)["frames"][0]
    assert target.call("expression.evaluate", expression="amount", thread=thread)["type"] == "int"
    assert target.run()["frame"]["function"] == "accumulate"


def test_sections_compressed_with_zstd_are_read(launch, tmp_path):
    program, debug = separate(tmp_path)
    run("objcopy", "--compress-debug-sections=zstd", debug)
    assert debug.read_bytes()[section_span(debug, ".debug_info")[0]] == 2
    assert scale_in(launch(str(program)))["line"] == OPENING


def test_mini_debug_info_names_the_functions_of_a_stripped_program(launch, tmp_path):
    program, debug = separate(tmp_path, link=False)
    run("objcopy", "--strip-debug", debug)
    (tmp_path / "mini.xz").write_bytes(lzma.compress(debug.read_bytes()))
    debug.unlink()
    run("objcopy", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", program)
    assert launch(str(program)).run_to("scale")["frame"]["function"] == "scale"


@pytest.mark.parametrize("options", [(), ("--dwarf-5",)])
def test_what_dwz_has_moved_to_a_shared_file_is_found(launch, tmp_path, options):
    for name in ("program", "twin"):
        shutil.copy(build("names.cpp", "-g", "-O2"), tmp_path / name)
    run("dwz", *options, "-m", "shared.debug", "program", "twin", cwd=tmp_path)
    target = launch(str(tmp_path / "program"))
    assert len(target.break_at("Shape::corners")["addresses"]) == 2
    assert target.run()["frame"]["function"] == "geometry::Shape::corners"
    assert target.call("expression.evaluate", expression="calls")["type"] == "volatile int"

    (tmp_path / "shared.debug").unlink()
    target = launch(str(tmp_path / "program"))
    assert "shared.debug" in load(target)["debugProblem"]
    assert target.run_to("geometry::area")["frame"]["function"] == "geometry::area"


def from_another_build(debug):
    run("objcopy", "--only-keep-debug", build(SOURCE, "-g", "-O1"), debug)


def truncated(debug):
    os.truncate(debug, debug.stat().st_size // 2)


def not_elf(debug):
    debug.write_text("<html>404</html>")


def overwritten(name, compressed=False):
    def spoil(debug):
        if compressed:
            run("objcopy", "--compress-debug-sections=zlib", debug)
        offset, size = section_span(debug, name)
        with debug.open("r+b") as file:
            file.seek(offset + 30 * compressed)
            file.write(b"\xee" * (size - 30 * compressed))

    return spoil


@pytest.mark.parametrize(
    "spoil",
    [
        from_another_build,
        truncated,
        not_elf,
        overwritten(".debug_info"),
        overwritten(".debug_info", compressed=True),
        overwritten(".debug_abbrev"),
        overwritten(".debug_line"),
    ],
)
def test_a_bad_debug_file_costs_only_its_detail_and_is_reported_once(launch, tmp_path, spoil):
    program, debug = separate(tmp_path, "-rdynamic")
    spoil(debug)
    target = launch(str(program))
    assert target.call("breakpoint.set", file=SOURCE, line=OPENING)["addresses"] == []
    event = target.run_to("scale")
    assert (event["frame"]["function"], event["frame"].get("line")) == ("scale", None)
    frames = target.call("stack.trace", thread=event["thread"])["frames"]
    assert frames[1]["function"] == "main"
    assert "line" in frames[2], "libc keeps its lines"
    [warning] = warnings(target)
    assert str(debug) in warning


def test_a_debug_file_with_the_wrong_checksum_is_refused(launch, tmp_path):
    program, debug = separate(tmp_path, "-Wl,--build-id=none")
    from_another_build(debug)
    target = launch(str(program))
    assert "checksum" in load(target)["debugProblem"]
    assert len(warnings(target)) == 1


def test_a_fifo_in_place_of_a_debug_file_is_passed_over(launch, tmp_path):
    program, debug = separate(tmp_path)
    debug.unlink()
    os.mkfifo(debug)
    assert load(launch(str(program))) == {
        "loaded": False,
        "debugProblem": "program has no debug information",
    }


def test_a_debug_file_may_be_truncated_once_it_is_read(launch, tmp_path):
    program, debug = separate(tmp_path)
    target = launch(str(program))
    load(target)
    os.truncate(debug, 0)
    assert target.run_to("accumulate")["frame"]["line"] == line_of(SOURCE, "inlined body")


def test_a_missing_split_unit_leaves_the_lines(launch, tmp_path):

    run("gcc", "-g", "-gsplit-dwarf", "-pthread", SOURCES / SOURCE, "-o", "program", cwd=tmp_path)
    [unit] = tmp_path.glob("*.dwo")
    unit.unlink()
    target = launch(str(tmp_path / "program"))
    assert scale_in(target)["line"] == OPENING
    [warning] = warnings(target)
    assert unit.name in warning


def test_damage_anywhere_in_the_dwarf_never_fails_a_request(wire, tmp_path):
    program, debug = separate(tmp_path, "-O2")
    whole, chance = debug.read_bytes(), random.Random(1)
    names = ("info", "abbrev", "line", "aranges", "rnglists", "loclists")
    for name in names:
        offset, size = section_span(debug, f".debug_{name}")
        damaged = bytearray(whole)
        for _ in range(6):
            damaged[offset + chance.randrange(size)] = chance.randrange(256)
        debug.write_bytes(damaged)
        target = launched(wire, program)
        target.break_at("accumulate", mechanism="hardware", suspend="none")
        assert target.call("code.disassemble", address=target.address("scale"), count=99)
        target.call("session.kill")


def test_without_libdw_each_answer_that_lacks_something_names_the_package(serve, tmp_path):
    (tmp_path / "libdw.so.1").touch()
    target = launched(serve(LD_LIBRARY_PATH=str(tmp_path)), build(SOURCE, "-g"))
    error = target.fails("NOT_AVAILABLE", "breakpoint.set", file=SOURCE, line=OPENING)
    breakpoint = target.break_at("scale")
    event = target.run()
    assert event["frame"]["function"] == "scale"
    thread = event["thread"]
    answers = [
        error,
        breakpoint,
        scale_in(target),
        target.call("code.disassemble", address=event["address"], count=1),
        load(target, "source_lines"),
        *target.wire.batch(
            (method, {"thread": thread, **params})
            for method, params in (
                ("stack.trace", {}),
                ("stack.variables", {}),
                ("expression.evaluate", {"expression": "factor"}),
            )
        ),
    ]
    assert [answer for answer in answers if "install libdw1" not in str(answer)] == []
    trace = target.call("stack.trace", thread=thread)
    assert not trace["truncated"]
    assert (trace["frames"][1]["function"], trace["frames"][1]["foundBy"]) == ("main", "code")
    target.call("breakpoint.clear", breakpoint=breakpoint["breakpoint"])
    assert target.finish() == "between\n"


class Debuginfod(ThreadingHTTPServer):
    """Serves `files` by build id, once `open` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), DebuginfodHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.served = {}, []
        self.open = threading.Event()
        self.open.set()


class DebuginfodHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, _, digits, kind = self.path.split("/")
        data = self.server.files.get(digits) if kind == "debuginfo" else None
        if data is None:
            self.send_error(404)
            return
        self.server.served.append(digits)
        self.server.open.wait(PATIENCE)
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def debuginfod():
    with Debuginfod() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.open.set()
        server.shutdown()
        thread.join()


@pytest.fixture
def published(debuginfod, tmp_path):
    """A program whose debug file only the server has."""
    program, debug = separate(tmp_path, "-rdynamic")
    debuginfod.files[build_id(program)] = debug.read_bytes()
    debug.unlink()
    return program


def test_a_debug_file_is_downloaded_once(serve, debuginfod, published):
    wire = serve(DEBUGINFOD_URLS=f"ima:ignore {debuginfod.url}")
    for _ in range(2):
        assert scale_in(launched(wire, published))["line"] == OPENING
    assert debuginfod.served == [build_id(published)]


def test_a_core_waits_for_its_download(serve, debuginfod, published, launch, tmp_path):
    live = launch(str(published))
    live.run_to("main")
    core = live.call("session.writeCore", path=str(tmp_path / "core"))["path"]
    wire = serve("--debuginfod", debuginfod.url)
    assert wire.call("session.openCore", path=core)["event"]["frame"]["line"]
    assert debuginfod.served == [build_id(published)]


def test_an_empty_url_turns_downloads_off(serve, debuginfod, published):
    wire = serve("--debuginfod", "", DEBUGINFOD_URLS=debuginfod.url)
    assert not load(launched(wire, published))["loaded"]
    assert debuginfod.served == []


def test_a_download_with_the_wrong_build_id_is_not_kept(serve, debuginfod, published, socket_dir):
    debuginfod.files[build_id(published)] = Path(build(SOURCE, "-g", "-O1")).read_bytes()
    target = launched(serve("--debuginfod", debuginfod.url), published)
    assert "build id" in load(target)["debugProblem"]
    [warning] = warnings(target)
    assert debuginfod.url in warning
    assert [path for path in (socket_dir / "cache").rglob("*") if path.is_file()] == []


def test_a_download_does_not_keep_an_attached_process_suspended(
    serve, debuginfod, published, start, attach
):
    debuginfod.open.clear()
    wire = serve("--debuginfod", debuginfod.url)
    target = attach(start(str(published), "wait"), wire)
    assert "being downloaded" in scale_in(target)["debugProblem"]
    assert len(target.call("stack.dump")["threads"]) == 2
    pending = target.call("breakpoint.set", file=SOURCE, line=OPENING)
    assert "being downloaded" in pending["message"]
    target.fails("TIMEOUT", "module.loadDebugInfo", module="program", timeout=0)

    debuginfod.open.set()
    assert wire.next_event("breakpointChanged")["addresses"]
    while not (event := wire.next_event("progress"))["done"] or "program" not in event["title"]:
        pass
    assert scale_in(target)["line"] == OPENING


def test_stops_are_served_and_progress_is_reported_while_a_request_waits_for_a_load(
    serve, debuginfod, published, start, attach
):
    debuginfod.open.clear()
    wire = serve("--debuginfod", debuginfod.url)
    target = attach(start(str(published), "wait"), wire)
    target.break_at("tick", suspend="none")
    target.call("session.resume")
    request = wire.send("module.loadDebugInfo", module="program")
    for _ in range(2):
        assert not wire.next_event("progress")["done"]
    for _ in range(20):
        wire.next_event("breakpoint")
    debuginfod.open.set()
    assert wire.reply(request)["loaded"]
