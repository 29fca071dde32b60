"""Each client sees source files under its own paths."""

import json

import pytest

from ncai_protocol.schema import contract
from support.debuggee import Debuggee
from support.sources import FILES, project
from support.wire import Wire, dial


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return project(tmp_path_factory.mktemp("absolute"), built_in="/ci/job")


def map_paths(wire, *pairs):
    mappings = [{"build": build, "client": client} for build, client in pairs]
    wire.call("source.setMappings", mappings=mappings)


def files_at(target, file, line=2):
    found = target.call("breakpoint.set", file=file, line=line)
    target.call("breakpoint.clear", breakpoint=found["breakpoint"])
    return [location["file"] for location in found["locations"]]


def file_of(target, function):
    return target.call("symbol.resolve", address=target.address(function))["file"]


@pytest.mark.parametrize("framing", ["msgpack", "lines"])
def test_a_client_never_sees_or_needs_the_builds_paths(connect, program, framing):
    wire = connect(framing)
    map_paths(wire, ("/ci/job", "/home/me/app"))
    target = Debuggee(wire, wire.call("session.launch", argv=[program], followForks=True))
    target.call("event.subscribe", kinds=["fork", "exit"], batch=True)
    wanted = target.call("breakpoint.set", file="/home/me/app/include/twice.h", line=2)
    header = "/home/me/app/include/twice.h"
    assert (wanted["file"], wanted["locations"][0]["file"]) == (header, header)
    event = target.run()
    thread, pc = event["thread"], event["frame"]["pc"]
    assert event["frame"]["file"] == target.events("breakpoint")[0]["frame"]["file"] == header
    [trace, dump, resolved, code, listed] = wire.batch(
        [
            ("stack.trace", {"thread": thread}),
            ("stack.dump", {}),
            ("symbol.resolve", {"address": pc}),
            ("code.disassemble", {"address": pc, "count": 1}),
            ("breakpoint.list", {}),
        ]
    )
    assert [frame["file"] for frame in trace["frames"][:2]] == [header, "/home/me/app/main.c"]
    assert dump["threads"][0]["frames"][0]["file"] == header
    assert (resolved["file"], resolved["inlined"][0]["callFile"]) == (header, "/home/me/app/main.c")
    assert code["instructions"][0]["file"] == listed["breakpoints"][0]["file"] == header
    sessions = wire.call("session.list")["sessions"]
    [own] = [each for each in sessions if each["session"] == target.session]
    assert own["event"]["frame"]["file"] == header

    place = {"file": "/home/me/app/sub/util.c", "line": 2}
    frame = target.call("thread.runTo", thread=thread, wait=True, **place)["event"]["frame"]
    assert (frame["function"], frame["file"]) == ("second", place["file"])
    child = wire.next_event("fork")["childSession"]
    [forked] = wire.call("stack.dump", session=child)["threads"]
    assert "/home/me/app/main.c" in [frame.get("file") for frame in forked["frames"]]
    assert "/ci/job" not in json.dumps(wire.log, default=repr)


def test_clients_of_one_session_each_have_their_own(wire, connect, launch, program):
    plain, windows = connect(), connect()
    map_paths(wire, ("/ci/job", "/home/me/app"))
    map_paths(windows, ("/ci/job", "C:\\Users\\Me\\app"))
    target = launch(program)
    for other in (plain, windows):
        other.call("session.attach", session=target.session)
    windows.call("breakpoint.set", file="c:/users/me/APP\\sub\\util.c", line=2)
    assert target.run()["frame"]["function"] == "second"
    for client, file in (
        (wire, "/home/me/app/sub/util.c"),
        (plain, "/ci/job/sub/util.c"),
        (windows, "C:\\Users\\Me\\app\\sub\\util.c"),
    ):
        assert client.next_event("breakpoint")["frame"]["file"] == file
        assert client.call("breakpoint.list")["breakpoints"][0]["file"] == file


@pytest.mark.parametrize(
    ("pairs", "shown"),
    [
        ([("/ci/job/", "/src/")], "/src/sub/util.c"),
        ([("/", "/sysroot")], "/sysroot/ci/job/sub/util.c"),
        ([("/ci//x/../job", "/")], "/sub/util.c"),
        ([("/ci/jo", "/src")], "/ci/job/sub/util.c"),
        ([("/ci/job/sub/util.c", "/src")], "/ci/job/sub/util.c"),
        ([(".", "/src")], "/ci/job/sub/util.c"),
        ([("/ci", "/a"), ("/ci/job/sub", "/b"), ("/ci/job", "/c")], "/b/util.c"),
        ([("/elsewhere", "/src"), ("/ci/job", "/src")], "/src/sub/util.c"),
        ([("/elsewhere", "/ci/job")], "/ci/job/sub/util.c"),
        ([("/ci/job", "/src"), ("/generated", "/src/sub")], "/src/sub/util.c"),
        ([("/ci/job", "/ci/job/copy")], "/ci/job/copy/sub/util.c"),
        ([("/ci/job", "D:\\")], "D:\\sub\\util.c"),
        ([("/ci/job", "D:/My Code/é")], "D:/My Code/é/sub/util.c"),
        ([("/ci/job", "\\\\wsl$\\Debian\\app")], "\\\\wsl$\\Debian\\app\\sub\\util.c"),
        ([], "/ci/job/sub/util.c"),
    ],
)
def test_the_path_that_a_client_is_shown_leads_back_to_the_file(suspended, pairs, shown):
    map_paths(suspended.wire, ("/ci/job", "/replaced"))
    map_paths(suspended.wire, *pairs)
    assert file_of(suspended, "second") == shown
    assert files_at(suspended, shown) == [shown]


@pytest.fixture(scope="module")
def suspended(shared_server, program):
    with Wire(dial(shared_server.address)) as wire:
        yield Debuggee(wire, wire.call("session.launch", argv=[program]))


def test_a_folder_that_is_mapped_elsewhere_is_not_found_under_its_parent(suspended):
    map_paths(suspended.wire, ("/ci/job", "/src"), ("/ci/job/sub", "/other"))
    assert files_at(suspended, "/src/sub/util.c") == []
    assert sorted(files_at(suspended, "util.c")) == ["/other/util.c", "/src/util.c"]


def test_relative_paths_are_matched_whole(wire, launch, tmp_path):
    target = launch(project(tmp_path, built_in="."))
    assert file_of(target, "first") == "util.c"
    map_paths(wire, (".", "/src"))
    assert files_at(target, "/src/util.c") == ["/src/util.c"]
    assert files_at(target, "/src/sub/util.c") == ["/src/sub/util.c"]
    for file in ("/src/util.c", "twice.h"):
        assert target.call("breakpoint.set", file=file, line=2)["file"] == file


def test_sources_are_read_by_the_clients_path(wire, launch, tmp_path):
    map_paths(wire, (str(tmp_path), "C:\\app"))
    target = launch(project(tmp_path))
    source = target.call("source.read", file="C:\\app\\util.c")
    assert (source["file"], source["data"].decode()) == ("C:\\app\\util.c", FILES["util.c"])
    map_paths(wire, ("/etc", "/src"))
    target.fails("NOT_FOUND", "source.read", file="/src/passwd")


def test_a_client_that_resumes_keeps_its_mappings(connect, program):
    first, second = connect(), connect()
    token = first.call("server.hello", grace=600)["resumeToken"]
    map_paths(first, ("/ci/job", "/src"))
    session = first.call("session.launch", argv=[program])
    second.call("server.hello", resume=token, grace=0)
    assert file_of(Debuggee(second, session), "first") == "/src/util.c"


def test_bad_mappings_are_refused_and_change_nothing(suspended):
    wire = suspended.wire
    map_paths(wire, ("/ci/job", "/src"))
    good = {"build": "/ci/job", "client": "/new"}
    for name, field, bad in (
        ("ILLEGAL_ARGUMENT", "client", {"build": "/a", "client": "relative"}),
        ("ILLEGAL_ARGUMENT", "client", {"build": "/a", "client": "C:relative"}),
        ("ILLEGAL_ARGUMENT", "build", {"build": "/ci/job/", "client": "/other"}),
        ("INVALID_PARAMS", "build", {"build": "", "client": "/b"}),
    ):
        error = wire.fails(name, "source.setMappings", mappings=[good, bad])
        assert error.data["path"] == ["mappings", 1, field]
    assert file_of(suspended, "first") == "/src/util.c"


def test_every_field_that_names_a_source_file_is_marked_for_mapping():
    def fields(schema):
        for name, field in schema.get("properties", {}).items():
            yield name, field
            yield from fields(field.get("items", field))

    methods = contract().methods.values()
    schemas = [*contract().types.values(), *(s for m in methods for s in (m.params, m.result))]
    files = [f for s in schemas for name, f in fields(s) if name == "file" or "File" in name]
    assert len(files) >= 10
    assert [field for field in files if field.get("x-source") not in ("path", "ending")] == []
