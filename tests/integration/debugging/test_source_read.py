"""`source.read`."""

import contextlib
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from support.debuggee import Debuggee
from support.server import PATIENCE
from support.sources import FILES, project
from support.wire import Wire, dial

UTIL = FILES["util.c"].encode()


def read(target, file, **params):
    return target.call("source.read", file=str(file), **params)


def refusal(target, name, file, **params):
    return str(target.fails(name, "source.read", file=str(file), **params))


@pytest.mark.parametrize("flags", [(), ("-gdwarf-4",), ("-gsplit-dwarf",)])
def test_a_file_is_found_by_its_path_or_the_end_of_it(launch, tmp_path, flags):
    target = launch(project(tmp_path, *flags))
    assert read(target, tmp_path / "util.c") == {
        "file": f"{tmp_path}/util.c",
        "module": target.call("module.info", module="program")["module"],
        "origin": "target",
        "data": UTIL,
    }
    assert read(target, "twice.h", module="program")["file"] == f"{tmp_path}/include/twice.h"
    assert read(target, "sub/util.c")["data"].decode() == FILES["sub/util.c"]
    both = f"{tmp_path}/sub/util.c, {tmp_path}/util.c"
    assert both in refusal(target, "ILLEGAL_ARGUMENT", "util.c")


def test_no_other_file_can_be_read(launch, tmp_path):
    target = launch(project(tmp_path))
    (tmp_path / "private").mkdir()
    for name in ("secret", "private/main.c", "ain.c"):
        (tmp_path / name).write_text("secret")
        refusal(target, "NOT_FOUND", tmp_path / name, module="program")
    for file in (f"{tmp_path}/main.c/../secret", tmp_path, "/", ".", "..", "main.c\0", "program"):
        refusal(target, "NOT_FOUND", file, module="program")
    refusal(target, "NOT_FOUND", tmp_path / "secret")
    refusal(target, "NOT_FOUND", tmp_path / "main.c", module="[vdso]")
    refusal(target, "INVALID_MODULE", "main.c", module="absent")


def test_a_file_that_is_gone_huge_or_a_fifo_says_so(launch, tmp_path):
    target, file = launch(project(tmp_path)), tmp_path / "main.c"
    os.truncate(file, 16 << 20)
    assert len(read(target, file)["data"]) == 16 << 20
    os.truncate(file, 1 << 40)
    assert "16 MiB" in refusal(target, "LIMIT_EXCEEDED", file)
    file.unlink()
    message = refusal(target, "NOT_AVAILABLE", file)
    assert "No such file" in message
    assert "--debuginfod" in message
    os.mkfifo(file)
    assert "Not a regular file" in refusal(target, "NOT_AVAILABLE", file)


def test_a_relative_path_is_not_guessed_at(launch, tmp_path):
    target = launch(project(tmp_path, built_in="."), cwd=str(tmp_path))
    assert "relative path" in refusal(target, "NOT_AVAILABLE", "main.c", module="program")


def test_a_stripped_program_says_why_it_has_no_sources(launch, tmp_path):
    target = launch(project(tmp_path, "-s"))
    assert "no debug information" in refusal(target, "NOT_FOUND", "twice.h")


def test_names_and_text_need_not_be_utf_8(launch, tmp_path):
    text = "/* caf\udce9 */\r\nint third(void) { return 3; }\r\n"
    target = launch(project(tmp_path, files={"caf\udce9 é.c": text}))
    file = target.call("symbol.resolve", address=target.address("third"))["file"]
    assert file == f"{tmp_path}/caf\\xe9 é.c"
    assert read(target, file)["data"] == os.fsencode(text)
    assert target.call("breakpoint.set", file=file, line=2)["addresses"]


def test_an_edited_file_is_reported_where_the_compiler_gave_a_checksum(launch, tmp_path):
    target = launch(project(tmp_path, "-gdwarf-5", compiler="clang"))
    (tmp_path / "main.c").write_text("edited")
    assert read(target, "twice.h")["matches"] is True
    source = read(target, tmp_path / "main.c")
    assert (source["matches"], source["data"]) == (False, b"edited")


class Debuginfod(ThreadingHTTPServer):
    """Serves `files` by path, once `open` is set, and promises `missing` bytes too many."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.served, self.missing = {}, [], 0
        self.open = threading.Event()
        self.open.set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        prefix, _, path = self.path.partition("/source")
        if (data := self.server.files.get(unquote(path))) is None:
            self.send_error(404)
            return
        self.server.served.append(prefix)
        self.server.open.wait(PATIENCE)
        self.send_response(200)
        self.send_header("Content-Length", str(len(data) + self.server.missing))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def debuginfod(start_server, socket_dir):
    """With `launch`, through a server that asks it."""
    with contextlib.ExitStack() as stack:
        http = stack.enter_context(Debuginfod())
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        for action in (thread.join, http.shutdown, http.open.set):
            stack.callback(action)
        server = start_server(
            *("--listen", f"unix:{socket_dir}/own"),
            *("--debuginfod", f"http://127.0.0.1:{http.server_port}"),
            env={"DEBUGINFOD_CACHE_PATH": str(socket_dir / "cache"), "no_proxy": "*"},
        )
        wire = stack.enter_context(Wire(dial(server.address)))
        http.launch = lambda program: Debuggee(wire, wire.call("session.launch", argv=[program]))
        yield http


def test_what_the_target_lacks_is_downloaded_once(debuginfod, tmp_path):
    program, file = project(tmp_path, built_in="/c++ job #1"), "/c++ job #1/util.c"
    debuginfod.files[file] = UTIL
    for _ in range(2):
        target = debuginfod.launch(program)
        source = read(target, file)
        assert (source["origin"], source["data"]) == ("debuginfod", UTIL)
    build_id = target.call("module.info", module="program")["buildId"]
    assert debuginfod.served == [f"/buildid/{build_id}"]
    assert "no debuginfod server has it" in refusal(target, "NOT_AVAILABLE", "twice.h")


def test_a_slow_download_goes_on_and_a_broken_one_is_not_kept(debuginfod, tmp_path):
    target, file = debuginfod.launch(project(tmp_path, built_in="/job")), "/job/util.c"
    debuginfod.files[file], debuginfod.missing = UTIL, 1
    assert "cut short" in refusal(target, "NOT_AVAILABLE", file)
    debuginfod.missing = 0
    debuginfod.open.clear()
    refusal(target, "TIMEOUT", file, timeout=0)
    assert target.run_to("first")["frame"]["file"] == file
    debuginfod.open.set()
    assert read(target, file)["data"] == UTIL
    assert len(debuginfod.served) == 2


def test_the_text_that_was_compiled_is_preferred_to_an_edited_one(debuginfod, tmp_path):
    target = debuginfod.launch(project(tmp_path, "-gdwarf-5", compiler="clang"))
    file = tmp_path / "util.c"
    debuginfod.files[str(file)] = UTIL
    assert read(target, file)["origin"] == "target"
    shutil.copy(tmp_path / "main.c", file)
    source = read(target, file)
    assert (source["origin"], source["matches"], source["data"]) == ("debuginfod", True, UTIL)
