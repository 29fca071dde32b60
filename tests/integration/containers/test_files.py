"""A target's modules and debug files come from its own view, whatever has become of them."""

import contextlib
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.containers import Container, image, sidecar
from support.debuggee import Debuggee, until
from support.programs import SOURCES, build, line_of
from support.stacks import names
from support.wire import Wire, dial

pytestmark = pytest.mark.heavy

CHAIN = ["waiting", "private_part", "exported", "main"]
LINES = [line_of("hosted.c", marker) for marker in ("waiting", "private", "exported")]
NO_ID = "-Wl,--build-id=none"
LIBRARY = "/lib/libhosted.so"
SYS_READ = "0"


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def library(*flags, compiler=None):
    flags = ("-g", "-shared", "-fPIC", "-DLIBRARY", "-Wl,-soname,libhosted.so.1", *flags)
    return build("hosted", *flags, name="libhosted.so", compiler=compiler)


def lay_out(root, *flags, path=LIBRARY):
    return image(root, {"/app": build("hosted", "-g", *flags), path: library(*flags)})


def inside(root, path):
    place = Path(root, str(path).lstrip("/"))
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def strip(file, debug, link=False):
    run("objcopy", "--only-keep-debug", file, debug)
    run("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug}"] * link, file)


def by_id(file):
    with open(file, "rb") as stream:
        notes = ELFFile(stream).get_section_by_name(".note.gnu.build-id").iter_notes()
        digits = next(notes)["n_desc"]
    return f".build-id/{digits[:2]}/{digits[2:]}.debug"


def replace(file, new):
    file.unlink()
    shutil.copy(new, file)


def attached(wire, container, pid=None):
    call = Path(f"/proc/{container.pid}/syscall")
    until(lambda: call.read_text().split()[0] == SYS_READ, "the program to block")
    return Debuggee(wire, wire.call("session.attach", pid=pid or container.pid))


def stack(target):
    """From `waiting` to `main`, out of a stack that must be whole."""
    result = target.call("stack.trace", thread=target.pid)
    assert not result["truncated"], result
    found = names(result["frames"])
    return result["frames"][found.index("waiting") : found.index("main") + 1]


def assert_complete(target):
    frames = stack(target)
    assert names(frames) == CHAIN
    assert [frame.get("line") for frame in frames[:3]] == LINES
    assert warnings(target) == []


def warnings(target):
    target.call("module.list")
    return [event["message"] for event in target.events("debugOutput")]


def load(target, module="libhosted.so"):
    return target.call("module.loadDebugInfo", module=module)


@pytest.fixture
def contain():
    with contextlib.ExitStack() as containers:

        def contain(root, *argv, **options):
            return containers.enter_context(Container(root, argv or ["/app", LIBRARY], **options))

        yield contain


@pytest.fixture
def from_sidecar(contain):
    """Attaches from where `map_files` cannot be opened, as in nearly every sidecar."""
    with contextlib.ExitStack() as cleanup:

        def attach(container, **options):
            server = cleanup.enter_context(sidecar(container, **options))
            wire = cleanup.enter_context(Wire(dial(server.address)))
            return attached(wire, container, 1)

        yield attach


@pytest.mark.parametrize(
    "options", [{}, {"overlay": True}, {"user_namespace": True, "overlay": True, "uid": 1000}]
)
def test_a_distroless_target_has_its_lines_from_the_host_and_from_a_sidecar(
    tmp_path, contain, wire, from_sidecar, options
):
    container = contain(lay_out(tmp_path, NO_ID), **options)
    target = attached(wire, container)
    assert_complete(target)
    # Its libc has no debug file, but ours has the same build id.
    assert load(target, "libc.so.6")["path"].startswith("/usr/lib/debug/.build-id/")
    target.call("session.detach")
    assert_complete(from_sidecar(container))


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_static_program_alone_in_its_image(tmp_path, contain, wire, compiler):
    program = build("hosted", "-g", "-static", "-DWHOLE", compiler=compiler)
    assert_complete(attached(wire, contain(image(tmp_path, {"/app": program}), "/app")))


def test_a_musl_image_whose_libraries_are_deleted(tmp_path, contain, from_sidecar):
    loader = "/lib/ld-musl-x86_64.so.1"
    files = {"/app": build("hosted", "-g", compiler="musl-gcc"), loader: loader}
    container = contain(image(tmp_path, files | {LIBRARY: library(compiler="musl-gcc")}, False))
    for path in (loader, LIBRARY):
        inside(container.root, path).unlink()
    target = from_sidecar(container)
    assert names(stack(target)) == ["waiting", None, "exported", "main"]
    assert "read" in names(target.call("stack.trace", thread=1)["frames"])


def test_links_in_the_targets_debug_folder_are_resolved_in_its_root(tmp_path, contain, wire):
    root = lay_out(tmp_path / "root")
    elsewhere = tmp_path / "symbols/library.debug"
    strip(inside(root, LIBRARY), inside(root, elsewhere))
    name = f"/usr/lib/debug/{by_id(library())}"
    inside(root, name).symlink_to(elsewhere)
    shutil.copy(library("-O1"), inside("/", elsewhere))
    target = attached(wire, contain(root))
    assert_complete(target)
    assert load(target) == {"loaded": True, "path": name}


@pytest.mark.parametrize("flags", [(), (NO_ID,)])
def test_a_debug_link_is_not_followed_on_the_host(tmp_path, contain, wire, flags):
    path, debug = tmp_path / "libhosted.so", tmp_path / "library.debug"
    root = lay_out(tmp_path / "root", *flags, path=path)
    strip(inside(root, path), debug, link=True)
    container = contain(root, "/app", path)
    target = attached(wire, container)
    assert not load(target)["loaded"]
    shutil.copy(debug, inside(container.root, debug))
    assert load(target) == {"loaded": True, "path": str(debug)}


def test_the_servers_debug_folder_serves_by_build_id(tmp_path, contain, start_server, socket_dir):
    root = lay_out(tmp_path / "root")
    strip(inside(root, LIBRARY), inside(tmp_path / "debug", by_id(library())))
    server = start_server("--listen", f"unix:{socket_dir}/own", "--debug-dir", f"{tmp_path}/debug")
    with Wire(dial(server.address)) as wire:
        assert_complete(attached(wire, contain(root)))


def test_a_split_unit_is_taken_from_the_target_and_not_from_the_host(tmp_path, contain, wire):
    flags = ("-g", "-gsplit-dwarf", "-static", "-DWHOLE")
    run("gcc", *flags, SOURCES / "hosted.c", "-o", "app", cwd=tmp_path)
    [unit] = tmp_path.glob("*.dwo")
    container = contain(image(tmp_path / "root", {"/app": tmp_path / "app"}), "/app")
    target = attached(wire, container)
    stack(target)
    [warning] = warnings(target)
    assert unit.name in warning
    target.call("session.detach")

    shutil.move(unit, inside(container.root, unit))
    os.mkfifo(unit)
    target = attached(wire, container)
    frame = names(target.call("stack.trace", thread=target.pid)["frames"]).index("private_part")
    mark = target.call("expression.evaluate", expression="mark", thread=target.pid, frame=frame)
    assert mark["type"] == "volatile int"


@pytest.mark.parametrize("relative", [False, True])
def test_a_shared_file_of_dwz_is_taken_from_the_target_and_not_from_the_host(
    tmp_path, contain, wire, relative
):
    root, home = lay_out(tmp_path / "root"), tmp_path / "debug"
    debug, twin, shared = (inside(home, name) for name in ("a/library", "a/twin", "shared"))
    strip(inside(root, LIBRARY), debug)
    shutil.copy(debug, twin)
    run("dwz", "-m", shared, "-M", "../shared" if relative else shared, debug, twin)
    shutil.copy(debug, inside(root, debug))
    inside(root, f"/usr/lib/debug/{by_id(library())}").symlink_to(debug)
    container = contain(root)
    target = attached(wire, container)
    assert "shared, which is not to be found" in load(target)["debugProblem"]
    shutil.move(shared, inside(container.root, shared))
    assert load(target)["loaded"]


@pytest.mark.parametrize("flags", [(), (NO_ID,)])
def test_replaced_files_are_still_read_from_the_host(tmp_path, contain, wire, flags):
    container = contain(lay_out(tmp_path, *flags), overlay=True)
    replace(inside(container.root, LIBRARY), library("-DPRIVATE=private_fake", *flags))
    replace(inside(container.root, "/app"), library())
    assert_complete(attached(wire, container))


@pytest.mark.parametrize("flags", [(), (NO_ID,)])
def test_a_replaced_library_is_read_from_memory(tmp_path, contain, from_sidecar, flags):
    container = contain(lay_out(tmp_path, *flags))
    replace(inside(container.root, LIBRARY), library("-DPRIVATE=private_fake", *flags))
    inside(container.root, "/app").unlink()
    target = from_sidecar(container)
    frames = stack(target)
    assert names(frames) == ["waiting", None, "exported", "main"]
    assert frames[0]["line"] == LINES[0], "the program itself is always within reach"
    assert not any("foundBy" in frame for frame in frames)
    [warning] = warnings(target)
    assert warning.startswith(f"{LIBRARY} is read from memory")
    assert "has been replaced" in load(target, "libhosted.so.1")["debugProblem"]
    code = target.call("code.disassemble", address=target.address("exported"), count=20)
    assert "getppid@plt" in str(code)
    container.process.stdin.write("\n")
    container.process.stdin.flush()
    assert target.run_to("exported")["frame"]["moduleName"] == "libhosted.so"


def test_a_library_that_overlayfs_has_copied_up_is_not_trusted(tmp_path, contain, wire):
    """It keeps its name and inode number, while the mapping keeps the lower layer's bytes."""
    container = contain(lay_out(tmp_path, NO_ID), overlay=True)
    new = library("-DPRIVATE=private_fake", "-DMARK=2", NO_ID)
    shutil.copyfile(new, inside(container.root, LIBRARY))
    # Some kernels' `map_files` lead to the lower file.
    assert names(stack(attached(wire, container)))[1] in (None, "private_part")


def test_a_deleted_libc_keeps_its_versions_ifuncs_and_debug_file(tmp_path, contain, from_sidecar):
    container = contain(lay_out(tmp_path))

    def answers(target):
        wanted = ("strlen", "memcpy@GLIBC_2.2.5", "pthread_cond_wait", "environ")
        found = [target.call("symbol.lookup", name=name)["symbols"] for name in wanted]
        frames = target.call("stack.trace", thread=1)["frames"]
        return found, [(each.get("function"), each.get("line")) for each in frames]

    target = from_sidecar(container)
    expected = answers(target)
    target.call("session.detach")
    next(container.root.rglob("libc.so.6")).unlink()
    target = attached(target.wire, container, 1)
    assert answers(target) == expected
    [warning] = warnings(target)
    assert "libc.so.6 is read from memory" in warning


def test_a_reinstalled_library_is_known_by_its_build_id(tmp_path, contain, from_sidecar):
    container = contain(lay_out(tmp_path))
    replace(inside(container.root, LIBRARY), library())
    assert_complete(from_sidecar(container))


def test_a_library_in_a_memfd_is_read_through_its_descriptor(tmp_path, contain, from_sidecar):
    assert_complete(from_sidecar(contain(lay_out(tmp_path), "/app", LIBRARY, "memfd")))


def test_an_unreadable_library_costs_only_its_private_names(tmp_path, contain, from_sidecar):
    container = contain(lay_out(tmp_path), uid=1000)
    inside(container.root, LIBRARY).chmod(0)
    target = from_sidecar(container, uid=1000)
    assert names(stack(target)) == ["waiting", None, "exported", "main"]
    assert "out of the server's reach" in load(target)["debugProblem"]


def test_fifos_and_devices_at_expected_paths_are_passed_over(tmp_path, contain, from_sidecar):
    container = contain(lay_out(tmp_path))
    inside(container.root, LIBRARY).unlink()
    os.mkfifo(inside(container.root, LIBRARY))
    debug = inside(container.root, f"/usr/lib/debug/{by_id(library())}")
    os.mknod(debug, stat.S_IFCHR | 0o666, os.stat("/dev/zero").st_rdev)
    target = from_sidecar(container)
    assert names(stack(target)) == ["waiting", None, "exported", "main"]
    [warning] = warnings(target)
    assert "has been deleted" in warning


@pytest.mark.parametrize("name", [b"a b\n\xff.so", b"a\\012b.so", b"a.so (deleted)"])
def test_odd_names_are_found_without_openat2(tmp_path, contain, from_sidecar, name):
    def refuse_openat2(config):
        rule = {"names": ["openat2"], "action": "SCMP_ACT_ERRNO"}
        config["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}

    root = lay_out(tmp_path, NO_ID)
    inside(root, LIBRARY).rename(inside(root, os.fsdecode(name)))
    inside(root, LIBRARY).symlink_to(os.fsdecode(b"/" + name))
    assert_complete(from_sidecar(contain(root), edit=refuse_openat2))


def test_a_jail_inside_a_container_has_its_own_files(tmp_path, contain, from_sidecar):
    jail = lay_out(tmp_path / "jail")
    strip(inside(jail, LIBRARY), inside(jail, "/symbols/library"))
    inside(jail, f"/usr/lib/debug/{by_id(library())}").symlink_to("/symbols/library")
    image(tmp_path, {"/busybox": shutil.which("busybox"), LIBRARY: library("-O1")}, False)
    container = contain(tmp_path, "/busybox", "chroot", "/jail", "/app", LIBRARY)
    assert_complete(from_sidecar(container))


def test_a_daemon_that_has_locked_itself_in_keeps_its_files(tmp_path, contain, from_sidecar):
    root = lay_out(tmp_path)
    strip(inside(root, LIBRARY), inside(root, f"/usr/lib/debug/{by_id(library())}"))
    (root / "var/empty").mkdir(parents=True)
    argv = ("/app", LIBRARY, "chroot", "/var/empty")
    assert_complete(from_sidecar(contain(root, *argv)))
