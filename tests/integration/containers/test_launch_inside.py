"""A program that is launched in a container is as its main process, and the tracer stays out."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import ncai
from support.containers import (
    DEFAULT_CAPABILITIES,
    FIRST_MAPPED_ID,
    Container,
    bind,
    image,
    sidecar,
)
from support.debuggee import Debuggee, proc_status, until
from support.engines import Engines
from support.podman import Podman
from support.programs import build
from support.server import environment
from support.wire import Wire, dial

pytestmark = pytest.mark.heavy

STATUS = ("Uid", "Gid", "Groups", "Umask", "NoNewPrivs", "Cap", "SigBlk")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = {"/app": build("resident", "-g"), "/opt/tools/busybox": shutil.which("busybox")}
    root = image(tmp_path_factory.mktemp("root"), files)
    (root / "srv").mkdir()
    (root / "opt/tools/script").write_text("#!/bin/sh\n")
    (root / "opt/tools/script").chmod(0o755)
    return root


@pytest.fixture
def engines(tmp_path):
    return Engines(tmp_path / "engines")


@pytest.fixture
def server(start_server, socket_dir, engines):
    env = engines.env | {"NCAI_TOKEN": "a-token-that-stays-outside", "OURS": "1"}
    return start_server("--listen", f"unix:{socket_dir}/socket", env=env, extra_groups=[4, 27])


def start(root, **options):
    env = {"PATH": "/opt/tools", "COLOUR": "red", "SIZE": "9"}
    return Container(root, ["/app"], cgroup="{id}", cwd="/srv", env=env, **options)


@pytest.fixture(scope="module")
def box(root):
    with start(root, uid=1000) as container:
        yield container


def launch(wire, container, *argv, **params):
    return Debuggee(wire, wire.call("session.launch", container=container, argv=argv, **params))


def standing(pid):
    here = Path(f"/proc/{pid}")
    lines = (here / "status").read_text().splitlines()
    return {
        "status": [line for line in lines if line.startswith(STATUS)],
        **{entry.name: os.readlink(entry) for entry in (here / "ns").iterdir()},
        **{name: (here / name).read_text() for name in ("cgroup", "limits")},
        **{name: (here / name).stat()[1:3] for name in ("root", "cwd")},
    }


def confine(config):
    config["process"]["user"]["additionalGids"] = [5, 2000]
    config["process"]["noNewPrivileges"] = True
    config["process"]["rlimits"] = [{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}]
    config["linux"]["namespaces"].append({"type": "cgroup"})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"uid": 1000, "capabilities": ["NET_BIND_SERVICE"], "edit": confine, "overlay": True},
        {"user_namespace": True},
        {"user_namespace": True, "uid": 1000, "edit": confine},
    ],
    ids=["root", "confined", "user-namespace", "confined-user-namespace"],
)
def test_it_stands_where_the_main_process_does(wire, server, root, options):
    with start(root, **options) as container:
        program = launch(wire, container.id, "/app")
        assert standing(program.pid) == standing(container.pid)
        first = FIRST_MAPPED_ID if options.get("user_namespace") else 0
        assert int(proc_status(program.pid, "Uid")) == first + options.get("uid", 0)
        assert sorted(os.listdir(f"/proc/{program.pid}/fd")) == ["0", "1", "2"]

        tracer = int(proc_status(program.pid, "TracerPid"))
        assert int(proc_status(program.pid, "PPid")) == tracer
        assert standing(tracer) | {"status": 0} == standing(server.pid) | {"status": 0}
        inside = wire.call("server.processes", container=container.id)["processes"]
        assert {each["pid"]: each["innerId"] for each in inside} == {
            container.pid: 1,
            program.pid: program.description["innerId"],
        }
        assert program.run_to("main")["frame"]["file"].endswith("resident.c")


def test_it_has_the_containers_environment_and_none_of_the_servers(wire, box):
    def variables(*argv, **params):
        return set(launch(wire, box.id, *argv, "env", **params).finish().splitlines())

    theirs = set(Path(f"/proc/{box.pid}/environ").read_text().split("\0")[:-1])
    assert variables("busybox") == theirs
    changed = variables("busybox", env={"COLOUR": "blue", "SIZE": None})
    assert changed == theirs - {"COLOUR=red", "SIZE=9"} | {"COLOUR=blue"}
    assert variables("/opt/tools/busybox", inheritEnv=False, env={"A": "b"}) == {"A=b"}


def test_its_folder_and_streams_are_the_containers(wire, box):
    script = "read word; echo $word $PWD > /dev/stdout; busybox hostname >&2; exit 7"
    program = launch(wire, box.id, "busybox", "sh", "-c", script, cwd="../opt", aslr=False)
    program.call("console.write", data=b"hello\n")
    assert program.finish(7) == "hello /opt\n"
    assert program.output("stderr") == "container\n"


def test_its_terminal_is_one_of_the_containers(wire, box):
    script = "busybox tty; busybox stty size < /dev/tty; echo mine > $(busybox tty)"
    program = launch(wire, box.id, "busybox", "sh", "-c", script, tty=True)
    assert program.finish().split() == ["/dev/pts/0", "24", "80", "mine"]


def test_a_container_without_terminals_is_lent_one(wire, root):
    with start(root, edit=lambda config: config["mounts"].pop()) as container:
        program = launch(wire, container.id, "busybox", "stty", "size", tty=True)
        assert program.finish().split() == ["24", "80"]


def test_its_children_can_be_followed(wire, box):
    program = launch(wire, box.id, "/app", "child", followForks=True)
    program.call("session.resume")
    child = wire.next_event("fork")["childSession"]
    [found] = [each for each in wire.call("session.list")["sessions"] if each["session"] == child]
    pids = Path(f"/proc/{found['pid']}/status").read_text().partition("NSpid:")[2].split()
    assert found["innerId"] == int(pids[1])


def test_failures_are_told_from_the_inside_and_leave_nothing(wire, root):
    with start(root, uid=1000) as box:
        for name, argv, params, said in (
            ("NOT_FOUND", ["/bin/sh"], {}, "'/bin/sh' in the container: No such file"),
            ("NOT_FOUND", ["sh"], {}, "no such program in PATH"),
            ("NOT_FOUND", ["script"], {}, "its interpreter"),
            ("ACCESS_DENIED", ["/opt/tools"], {}, "it is a directory"),
            ("NOT_FOUND", ["/app"], {"cwd": "/var"}, "working directory in the container"),
        ):
            error = wire.fails(name, "session.launch", container=box.id, argv=argv, **params)
            assert said in str(error)
        until(lambda: len(wire.call("server.processes", container=box.id)["processes"]) == 1)


def test_a_full_container_refuses_another_process(wire, root):
    with start(root) as box:
        subprocess.run(box.runc("update", "--pids-limit", "2", box.id), check=True)
        error = wire.fails("LIMIT_EXCEEDED", "session.launch", container=box.id, argv=["/app"])
        assert "limit of processes" in str(error)


def test_a_paused_container_is_refused(wire, root):
    with start(root) as box:
        subprocess.run(box.runc("pause", box.id), check=True)
        try:
            for method, params in (("session.launch", {"argv": ["/app"]}), ("session.attach", {})):
                error = wire.fails("NOT_AVAILABLE", method, container=box.id, **params)
                assert "paused" in str(error)
        finally:
            subprocess.run(box.runc("resume", box.id), check=True)
        assert wire.call("session.attach", container=box.id)["suspended"]


def test_a_suspended_program_does_not_keep_its_container_from_ending(wire, root):
    with start(root) as box:
        program = launch(wire, box.id, "/app")
        box.stop(signal.SIGKILL)
        assert program.call("session.wait", kinds=["exit"])["event"]["signal"] == signal.SIGKILL


def test_it_is_killed_when_its_client_is_lost(connect, box):
    wire = connect()
    program = launch(wire, box.id, "/app")
    wire.close()
    until(lambda: not Path(f"/proc/{program.pid}").exists())


def test_a_server_in_a_privileged_container_can_launch_in_another(box):
    host, rights = SimpleNamespace(pid=os.getpid()), ("SYS_PTRACE", "SYS_ADMIN")
    options = {"env": {"PATH": "/nowhere"}, "mounts": [bind("/sys/fs/cgroup", writable=True)]}
    with (
        sidecar(host, (*DEFAULT_CAPABILITIES, *rights), **options) as server,
        Wire(dial(server.address)) as wire,
    ):
        program = launch(wire, box.id, "busybox", "id", "-u")
        assert standing(program.pid) == standing(box.pid)
        assert program.finish() == "1000\n"


def test_a_sidecar_is_told_what_it_lacks(box):
    with (
        sidecar(box, env={"PATH": "/nowhere"}) as server,
        Wire(dial(server.address)) as wire,
    ):
        assert wire.call("session.attach", container=box.id)["pid"] == 1
        error = wire.fails("NOT_AVAILABLE", "session.launch", container=box.id, argv=["/app"])
        assert "--privileged" in str(error)


@contextlib.contextmanager
def delegated_cgroup(uid, *names):
    """Groups that a user may move its processes between, as systemd gives them."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    top = Path(next(mount[1] for mount in mounts if mount[2] == "cgroup2"))
    ours = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    parent = top / ours / f"ncai-test-{secrets.token_hex(8)}"
    with contextlib.ExitStack() as stack:
        for group in (parent, *(parent / name for name in names)):
            group.mkdir()
            events = group / "cgroup.events"
            stack.callback(group.rmdir)
            stack.callback(until, lambda events=events: "populated 0" in events.read_text())
            os.chown(group / "cgroup.procs", uid, uid)
        yield [parent / name / "cgroup.procs" for name in names]


def test_a_user_can_launch_in_a_rootless_container_of_its_own(socket_dir, root):
    identity = secrets.token_hex(32)
    user = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
    # Python and this project may lie in a folder that only root can enter.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    shutil.copytree(root, socket_dir / "root")
    (socket_dir / "root").chmod(0o755)
    os.chown(socket_dir, 1000, 1000)
    unshare = ["unshare", "--map-root-user", "--pid", "--net", "--mount", "--kill-child"]
    with contextlib.ExitStack() as stack:
        groups = stack.enter_context(delegated_cgroup(1000, f"libpod-{identity}.scope", "server"))

        def run(*argv, **options):
            process = subprocess.Popen([*user, *argv], stdout=subprocess.PIPE, cwd="/", **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdout.readline()
            return process

        monitor = run(*unshare, f"--root={socket_dir}/root", "/app")
        main = int(Path(f"/proc/{monitor.pid}/task/{monitor.pid}/children").read_text())
        groups[0].write_text(str(main))
        address = f"unix:{socket_dir}/socket"
        serve = (sys.executable, "-m", "ncai", "serve", "--listen", address)
        server = run(*reading, "env", "PATH=/nowhere", *serve, env=environment())
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
        groups[1].write_text(str(server.pid))
        for spare in until(children.read_text).split():
            groups[1].write_text(spare)

        with Wire(dial(address)) as wire:
            program = launch(wire, identity, "/opt/tools/busybox", "id", "-u")
            assert standing(program.pid) == standing(main)
            assert program.finish() == "0\n"
        server.terminate()
        server.wait()


def test_podman_by_name_from_the_python_client(start_server, socket_dir, engines, root):
    engines.real("podman")
    with Podman() as podman:
        name = podman.import_image(root, "resident")
        web = podman.run("--name=web", "--user=33:44", "--env=COLOUR=red", "-w/srv", name, "/app")
        podman.run("--name=helper", "--pid=container:web", name, "/app")
        podman("create", "--name=idle", name, "/app")
        until(lambda: "ready" in podman.logs("web"))
        server = start_server("--listen", f"unix:{socket_dir}/s", env=engines.env | podman.env)

        with ncai.attach(container="helper", address=server.address) as target:
            assert target.pid == podman.pid("helper")
        with ncai.connect(server.address) as client:
            [main] = client.server.processes(container="web", names=True).processes
            assert (main.pid, main.inner_id) == (podman.pid("web"), 1)
            assert (main.container, main.container_name) == (web, "web")
            with pytest.raises(ncai.errors.NoSuchProcess, match=r"podman says: Created.*web \("):
                client.attach(container="idle")
            script = "echo $COLOUR $PWD; /opt/tools/busybox id"
            argv = ["/opt/tools/busybox", "sh", "-c", script]
            with client.launch(argv, container="web") as target:
                assert standing(target.pid) == standing(main.pid)
                target.run()
                assert target.console.stdout.startswith(b"red /srv\nuid=33")
        assert server.stop() == 0
