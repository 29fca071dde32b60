""".NET in a container and in a core: its data-access library is at no path that the server has."""

import json
import signal
from pathlib import Path

import pytest

from support import cores, dac, dotnet
from support.cli import succeeds
from support.containers import DEFAULT_CAPABILITIES, Container, bind
from support.debuggee import proc_status
from support.tenant import attach, client_beside

RELEASE = 8
USER, NOBODY = 1000, 65534
PR_SET_SECCOMP = 22


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    mounts = [bind(each) for each in ("/usr", "/lib", "/lib64")]
    mounts += [
        bind(dotnet.home(RELEASE), "/inside/dotnet"),
        bind(dotnet.assembly("Sandwich").parent, "/inside/app"),
        bind(dotnet.native_library("sandwich"), "/inside/libsandwich.so"),
    ]
    with Container(
        tmp_path_factory.mktemp("root"),
        ["/inside/dotnet/dotnet", "/inside/app/Sandwich.dll", "/inside/libsandwich.so"],
        uid=USER,
        env=dotnet.environment(),
        mounts=mounts,
        cgroup="docker-{id}.scope",
        ready=None,
    ) as container:
        assert container.process.stdout.readline() == "ready\n", container.log
        dac.await_read(container.pid)
        yield container


def rights_of_sandbox(container):
    [sandbox] = dac.sandboxes(proc_status(container.pid, "TracerPid"))
    return dac.rights(sandbox)


def test_from_the_host(server, container):
    arguments = ("--container", container.id, "--server", server.address)
    threads = json.loads(succeeds("stack", "--json", *arguments))["threads"]
    [main] = [each for each in threads if "sandwich_wait" in dac.functions(each)]
    assert dac.is_whole(main)
    [inner] = [each for each in main["frames"] if each.get("function") == dac.SANDWICH[0]]
    assert (Path(inner["file"]).name, main["kind"]) == ("Sandwich.cs", "managed")


@pytest.mark.parametrize(
    ("capabilities", "uid", "becomes"),
    [
        ((*DEFAULT_CAPABILITIES, "SYS_PTRACE"), 0, NOBODY),
        (("SYS_PTRACE",), 0, 0),
        (("SYS_PTRACE",), 2000, 2000),
    ],
    ids=["usual", "only-ptrace", "only-ptrace-not-root"],
)
def test_from_a_sidecar(container, capabilities, uid, becomes):
    with client_beside(container, capabilities, uid) as wire:
        target = attach(wire, 1, suspend=False)
        assert dac.is_whole(dac.main_stack(target))
        expected = {"users": {becomes}, "groups": {becomes}, "capabilities": {0}, "confined": True}
        assert rights_of_sandbox(container) == expected
        target.call("session.detach")


def test_a_library_that_cannot_be_confined_is_not_loaded(container):
    def forbid_filters(config):
        condition = {"index": 0, "value": PR_SET_SECCOMP, "op": "SCMP_CMP_EQ"}
        rule = {"names": ["prctl"], "action": "SCMP_ACT_ERRNO", "args": [condition]}
        config["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}

    with client_beside(container, edit=forbid_filters) as wire:
        target = attach(wire, 1, suspend=False)
        stack = dac.main_stack(target)
        assert "cannot be confined (seccomp: Operation not permitted)" in stack["runtimeProblem"]
        assert not set(dac.functions(stack)) & set(dac.SANDWICH)
        target.call("session.detach")


def places(stack):
    kept = ("pc", "function", "line", "offset", "token")
    return [[frame.get(name) for name in kept] for frame in stack["frames"]]


def test_a_containers_core_is_read_through_its_sysroot(wire, container, tmp_path):
    live = attach(wire, container.pid)
    alive, core = dac.main_stack(live), tmp_path / "core"
    try:
        live.call("session.writeCore", path=str(core))
        live.call("session.detach")
        dead = cores.open_core(wire, core, sysroot=f"/proc/{container.pid}/root")
        assert dac.is_whole(stack := dac.main_stack(dead))
        assert places(stack) == places(alive)
        dead.call("session.detach")
        stack = cores.open_core(wire, core).call("stack.dump")["threads"][0]
        assert not set(dac.functions(stack)) & set(dac.SANDWICH)
    finally:
        core.unlink(missing_ok=True)


def test_the_kernels_core_has_the_stack_of_the_live_program(release, wire, tmp_path):
    argv = dotnet.command(release, "Sandwich", dotnet.native_library("sandwich"))
    with dotnet.Clr(argv, cwd=tmp_path) as program:
        dac.await_read(program.pid)
        live = attach(wire, program.pid)
        alive = dac.main_stack(live)
        live.call("session.detach")
        cores.allow_cores(program.pid)
        dac.await_read(program.pid)
        # The runtime has no handler for this one.
        program.process.send_signal(signal.SIGXCPU)
        program.process.wait()
    core = cores.collect(tmp_path, program.pid)
    try:
        dead = cores.open_core(wire, core)
        assert dac.is_whole(stack := dac.main_stack(dead))
        assert places(stack)[1:] == places(alive)[1:]
        assert stack["kind"] == "managed"
        [runtime] = dead.call("runtime.list")["runtimes"]
        assert runtime["version"] == dotnet.RELEASES[release]
        [method] = dead.call("runtime.findMethods", name="Sandwich.Inner")["methods"]
        assert dead.call("runtime.methodInfo", method=method["method"])["code"]
    finally:
        core.unlink()
