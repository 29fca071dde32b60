"""Containers by id and by name, and processes by their pids inside."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.containers import Container, image
from support.debuggee import proc_status, until
from support.engines import Engines
from support.programs import build
from support.server import environment
from support.wire import Wire, dial

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = {"/app": build("resident", "-static")}
    return image(tmp_path_factory.mktemp("root"), files, libraries=False)


@pytest.fixture(scope="module")
def web(root):
    """It has two threads and a child."""
    with Container(root, ["/app", "child"], cgroup="docker-{id}.scope") as container:
        yield container


@pytest.fixture(scope="module")
def db(root):
    with Container(root, ["/app"], cgroup="{id}") as container:
        yield container


@pytest.fixture
def engines(tmp_path):
    return Engines(tmp_path / "engines")


@pytest.fixture
def serve(start_server, socket_dir, engines):
    def start(*arguments):
        env = engines.env | {"NCAI_TOKEN": "a-token-for-no-engine"}
        return start_server("--listen", f"unix:{socket_dir}/socket", *arguments, env=env)

    return start


@pytest.fixture
def server(serve):
    return serve()


def attached(wire, container, **params):
    session = wire.call("session.attach", container=container, **params)
    wire.call("session.detach")
    return session["pid"], session["innerId"]


def child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def inner(pid):
    """One level below ours. Runc's own threads have used up some numbers there."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("NSpid:")[2].split()[1])


def table(*rows):
    return "".join(f"{identity}|{names}|{status}\n" for identity, names, status in rows)


def ids(error):
    return {candidate["container"] for candidate in error.data["candidates"]}


def test_an_id_means_the_main_process_and_needs_no_engine(wire, engines, web):
    engines.printing("docker", "")
    for spelling in (web.id, web.id[:12], f"containerd://{web.id}"):
        assert attached(wire, spelling) == (web.pid, 1)
    assert engines.calls("docker") == []
    assert attached(wire, web.id[:8]) == (web.pid, 1)
    worker = child_of(web.pid)
    assert attached(wire, web.id, pid=inner(worker)) == (worker, inner(worker))


def test_threads_and_joined_sessions_have_their_inner_ids(wire, connect, web):
    session = wire.call("session.attach", pid=web.pid)
    threads = wire.call("thread.list")["threads"]
    assert [thread["innerId"] for thread in threads] == [1, inner(threads[1]["thread"])]
    assert {str(thread["thread"]) for thread in threads} == {*os.listdir(f"/proc/{web.pid}/task")}
    joined = connect().call("session.attach", container=web.id)
    assert (joined["session"], joined["joined"], joined["innerId"]) == (session["session"], True, 1)


@pytest.mark.parametrize(
    "cgroup",
    [
        "libpod-{id}",
        "crio-{id}.scope",
        "cri-containerd-{id}.scope",
        "kubepods-besteffort-pod1.slice:cri-containerd:{id}",
    ],
)
def test_each_engines_cgroup_is_recognised(wire, root, cgroup):
    with Container(root, ["/app"], cgroup=cgroup) as container:
        assert attached(wire, container.id) == (container.pid, 1)


def test_in_a_pod_each_container_has_its_own_main_process(wire, root):
    with (
        Container(root, ["/app"], cgroup="{id}") as first,
        Container(root, ["/app", "child"], cgroup="{id}", pid_namespace_of=first) as second,
    ):
        pid = second.pid
        assert attached(wire, second.id) == (pid, inner(pid))
        assert attached(wire, first.id) == (first.pid, 1)
        error = wire.fails("NO_SUCH_PROCESS", "session.attach", container=second.id, pid=1)
        assert [each["pid"] for each in error.data["candidates"]] == [pid, child_of(pid)]


def test_a_container_may_share_the_hosts_pids(wire, root):
    def share(config):
        config["linux"]["namespaces"].remove({"type": "pid"})

    with Container(root, ["/app"], cgroup="{id}", edit=share) as container:
        assert attached(wire, container.id) == (container.pid, container.pid)


def test_a_pid_is_the_containers_not_that_of_a_namespace_within_it(wire, root):
    with Container(root, ["/app", "nested"], cgroup="{id}", capabilities=["SYS_ADMIN"]) as box:
        assert attached(wire, box.id, pid=1) == (box.pid, 1)
        nested = child_of(box.pid)
        assert attached(wire, box.id, pid=inner(nested)) == (nested, 1)


def test_a_process_that_was_execed_later_is_not_the_main_one(wire, root):
    with Container(root, ["/app"], cgroup="{id}") as box:
        guest = subprocess.Popen(box.runc("exec", box.id, "/app"), stdout=subprocess.PIPE)
        try:
            assert guest.stdout.readline() == b"ready\n"
            assert len(wire.call("server.processes", container=box.id)["processes"]) == 2
            assert attached(wire, box.id) == (box.pid, 1)
        finally:
            box.close()
            guest.communicate()


def test_names_come_from_each_engines_command(wire, engines, web, db):
    engines.printing("docker", table((web.id, "proxy/upstream,web", "Up 2 hours")))
    labels = {"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "db-0"}
    pods = [
        {"id": identity, "metadata": {"name": "postgres"}, "state": state, "labels": labels}
        for identity, state in (("0" * 64, "CONTAINER_EXITED"), (db.id, "CONTAINER_RUNNING"))
    ]
    engines.printing("crictl", json.dumps({"containers": pods}))
    for name in ("web", "/web"):
        assert attached(wire, name) == (web.pid, 1)
    for name in ("postgres", "db-0/postgres", "shop/db-0/postgres"):
        assert attached(wire, name) == (db.pid, 1)
    for text in ("--help $(id)\0", "/", "proxy/upstream"):
        wire.fails("NOT_FOUND", "session.attach", container=text)
    # Neither what the client sent nor the server's token has reached them.
    expected = "ps --all --no-trunc --format {{.ID}}|{{.Names}}|{{.Status}}"
    assert set(engines.calls("docker")) == {expected}
    assert set(engines.calls("crictl")) == {"ps --all --output json"}


def test_a_name_goes_before_the_start_of_an_id(wire, engines, web, db):
    engines.printing("nerdctl", table((db.id, f"k8s://shop/db-0/{web.id[:4]}", "Up")))
    assert attached(wire, web.id[:4]) == (db.pid, 1)


def test_what_cannot_be_found_is_answered_with_the_candidates(wire, engines, web, db):
    error = wire.fails("NOT_FOUND", "session.attach", container="web")
    assert ids(error) >= {web.id, db.id}
    assert "names need one of docker, podman" in str(error)

    gone, remote = ("1" * 64, "old", "Exited (0) 1 day ago"), ("2" * 64, "far", "Up 1 day")
    engines.printing("docker", table((web.id, "web", "Up"), gone, remote))
    engines.printing("podman", table((db.id, "web", "Up")))
    engines.printing("nerdctl", "usage: nerdctl")
    engines.script("crictl", "echo noise >&2; echo cannot connect >&2; exit 1")
    error = wire.fails("ILLEGAL_ARGUMENT", "session.attach", container="web")
    assert ids(error) == {web.id, db.id}
    assert f"web ({db.id[:12]}" in str(error)
    error = wire.fails("NO_SUCH_PROCESS", "session.launch", container="old", argv=["/app"])
    assert "is not running (docker says: Exited (0) 1 day ago)" in str(error)
    assert f"web ({web.id[:12]}" in str(error)
    assert "--pid=host" in str(wire.fails("NO_SUCH_PROCESS", "session.attach", container="far"))
    error = wire.fails("NOT_FOUND", "server.processes", container="wbe")
    assert "crictl failed: cannot connect" in str(error)
    assert "nerdctl printed something other" in str(error)

    error = wire.fails("NO_SUCH_PROCESS", "session.attach", container=web.id, pid=web.pid)
    assert f"it has 1 (app), {inner(child_of(web.pid))} (worker)" in str(error)
    assert "what the container calls 1" in str(error)
    wire.fails("INVALID_PARAMS", "session.attach", container=web.id, session=1)
    wire.fails("INVALID_PARAMS", "session.attach", container="")
    assert wire.call("session.list")["sessions"] == []


def test_the_start_of_two_ids_is_ambiguous(wire, root, web):
    twin = web.id[:32] + "0" * 32
    with Container(root, ["/app"], cgroup=twin):
        error = wire.fails("ILLEGAL_ARGUMENT", "session.attach", container=web.id[:20])
        assert ids(error) == {web.id, twin}
        assert twin[:33] in str(error)


def test_an_engine_that_hangs_holds_up_nobody_and_is_ended(wire, connect, engines, tmp_path, web):
    note = tmp_path / "pid"
    engines.script("docker", f"echo $$ > {note}.new; mv {note}.new {note}; exec sleep 600")
    engines.printing("podman", table((web.id, "web", "Up")))
    listing = wire.send("server.processes", names=True)
    until(note.exists)
    hung = int(note.read_text())

    other = connect()
    attach = other.send("session.attach", container="web")
    other.notify("$/cancelRequest", id=attach)
    other.reply_fails("CANCELLED", attach)
    assert attached(other, web.id) == (web.pid, 1)

    result = wire.reply(listing)
    assert result["warnings"] == ["docker did not answer within 10 seconds"]
    assert {each.get("containerName") for each in result["processes"]} == {"web", None}
    assert not Path(f"/proc/{hung}").exists()
    assert proc_status(web.pid, "TracerPid") == "0"


def test_an_engine_that_hangs_does_not_outlive_the_server(server, wire, engines, tmp_path):
    note = tmp_path / "pid"
    engines.script("docker", f"echo $$ > {note}.new; mv {note}.new {note}; exec sleep 600")
    wire.send("session.attach", container="web")
    until(note.exists)
    assert server.stop() == 0
    until(lambda: not Path(f"/proc/{int(note.read_text())}/exe").exists())


def test_the_rules_hide_containers_and_the_log_names_them(serve, engines, tmp_path, web, db):
    engines.printing("docker", table((web.id, "web", "Up"), (db.id, "db-main", "Up")))
    worker, log = child_of(web.pid), tmp_path / "audit"
    server = serve("--allow-attach", f"pid:{worker}", "--audit-log", str(log))
    with contextlib.closing(Wire(dial(server.address))) as wire:
        assert attached(wire, "web", pid=inner(worker)) == (worker, inner(worker))
        hidden, absent = (
            wire.fails("ACCESS_DENIED", "session.attach", container=name)
            for name in ("db-main", "no-such")
        )
        assert str(hidden).replace("db-main", "no-such") == str(absent)
        assert ids(hidden) == {web.id}
        wire.fails("ACCESS_DENIED", "session.attach", container=db.id)
        wire.fails("ACCESS_DENIED", "server.processes", container=db.id)
        wire.fails("ACCESS_DENIED", "session.launch", container="web", argv=["/app"])
        for params in ({}, {"pid": 1}, {"pid": 99}):
            error = wire.fails("ACCESS_DENIED", "session.attach", container="web", **params)
            assert [each["pid"] for each in error.data["candidates"]] == [worker]
        listed = wire.call("server.processes", container="web")["processes"]
        assert [each["pid"] for each in listed] == [worker]
    records = [json.loads(line) for line in log.read_text().splitlines()]
    request, done = (each for each in records if each.get("request") == 1)
    assert (request["container"], request["pid"], done["pid"]) == ("web", inner(worker), worker)


def test_processes_show_their_container_and_inner_pid(server, wire, engines, web, db):
    engines.printing("docker", table((web.id, "Shop\x1b[2J", "Up")))
    processes = {each["pid"]: each for each in wire.call("server.processes")["processes"]}
    worker = child_of(web.pid)
    assert (processes[worker]["container"], processes[worker]["innerId"]) == (web.id, inner(worker))
    assert processes[web.process.pid].get("container") != web.id
    assert engines.calls("docker") == []

    def ps(*arguments):
        command = [sys.executable, "-m", "ncai", "ps", "--server", server.address, *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment())

    wire.call("session.attach", pid=worker)
    rows = {web.pid: "1", worker: f"{inner(worker)} session 1"}
    assert [line.split() for line in ps("shop\x1b").stdout.splitlines()] == [
        ["PID", "UID", "CONTAINER", "INNER", "TRACED", "COMMAND"],
        *(f"{pid} 0 Shop\\x1b[2J {rest} /app child".split() for pid, rest in sorted(rows.items())),
    ]
    assert ps("--container", db.id).stdout.split()[5:] == f"{db.pid} 0 {db.id[:12]} 1 /app".split()
    [only] = json.loads(ps("WORKER", "--container", web.id, "--json").stdout)["processes"]
    assert (only["pid"], only["containerName"]) == (worker, "Shop\x1b[2J")
    for arguments, said in (
        ([db.id[::-1]], "no process matches"),
        (["--container=x"], "no container"),
    ):
        failed = ps(*arguments)
        assert (failed.returncode, failed.stdout) == (1, "")
        assert said in failed.stderr
