"""What a sidecar can do with each set of rights, and that the doctor says so beforehand."""

import errno
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from ncai_server.process.signalling import ptrace_can_kill
from support.containers import DEFAULT_CAPABILITIES, Container, image
from support.debuggee import Debuggee, await_settled, proc_status, raw_memory, until
from support.podman import Podman
from support.programs import SOURCES, build, line_of
from support.tenant import Tenant, attach, client_beside, diagnose, refusal, troubles
from support.wire import Wire, dial

pytestmark = pytest.mark.heavy

USUAL = (*DEFAULT_CAPABILITIES, "SYS_PTRACE")
BARE = ("SYS_PTRACE",)
FEW_RIGHTS = {"memory": "warning", "signals": "warning"}
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


def code_of(pid):
    """The program's executable pages, padding and all."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    span = next(line.split()[0] for line in lines if " r-xp " in line)
    start, end = (int(each, 16) for each in span.split("-"))
    return raw_memory(pid, start, end - start)


def await_release(pid):
    until(lambda: proc_status(pid, "TracerPid") == "0", "the detach")


def denying(*calls, action="SCMP_ACT_ERRNO"):
    def edit(config):
        rule = {"names": calls, "action": action}
        if action == "SCMP_ACT_ERRNO":
            rule["errnoRet"] = errno.ENOSYS
        config["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}

    return edit


@pytest.mark.parametrize(
    ("capabilities", "uid", "limits"),
    [
        (USUAL, 0, {}),
        ((*USUAL, "CHECKPOINT_RESTORE"), 0, {}),
        (BARE, 0, FEW_RIGHTS),
        (BARE, 2000, FEW_RIGHTS),
        ((), 1000, {}),
    ],
    ids=["usual", "checkpoint-restore", "only-ptrace", "only-ptrace-not-root", "same-user"],
)
def test_a_sidecar_does_a_whole_job(capabilities, uid, limits):
    with Tenant() as app, client_beside(app, capabilities, uid) as wire:
        if not capabilities and YAMA.exists() and int(YAMA.read_text()):
            assert "ptrace_scope" in refusal(wire, "ACCESS_DENIED", "yama", pid=app.inner)
            return
        original = code_of(app.outer)
        assert troubles(diagnose(wire, pid=app.inner)) == limits

        # It runs while the breakpoint is set and its memory is written.
        target = attach(wire, app.inner, suspend=False)
        target.call("breakpoint.set", file="tenant.c", line=line_of("tenant.c", "quoting"))
        target.call("memory.write", address=target.address("price"), data=b"\x09")
        motto = target.address("motto")
        target.call("memory.write", address=motto + 5, data=b"AND WRITTEN")
        assert target.read(motto, 22) == b"read AND WRITTENonger "
        app.tell("quote")
        thread = wire.next_event("breakpoint")["thread"]
        frames = target.call("stack.trace", thread=thread)["frames"]
        assert [frame["function"] for frame in frames[:3]] == ["quote", "obey", "main"]
        assert frames[1]["line"] == line_of("tenant.c", "asking")
        assert target.call("expression.evaluate", expression="count", thread=thread)["value"] == 6
        assert target.read(target.word(target.address("hidden")) + 4090, 16) == b"across two pages"
        target.fails("INVALID_ADDRESS", "memory.read", address=8, size=1)
        target.call("session.resume")
        assert app.hear() == "54"
        assert [app.ask("fork"), app.ask("vfork")] == ["child exited 9"] * 2

        if "signals" in limits:
            error = target.fails("ACCESS_DENIED", "signal.send", signal="SIGUSR1")
            assert "--cap-add KILL" in error.message
        else:
            target.call("signal.send", signal="SIGUSR1")
            assert app.hear() == "signalled"
        target.call("session.detach")
        await_release(app.outer)
        assert code_of(app.outer) == original

        target = attach(wire, app.inner, suspend=False)
        target.break_at("quote", suspend="none")
        assert app.ask("quote") == "54"
        assert code_of(app.outer) != original
        os.kill(int(proc_status(app.outer, "TracerPid")), signal.SIGKILL)
        until(lambda: wire.next_event("detach")["reason"] == "tracerLost")
        assert code_of(app.outer) == original
        assert app.ask("quote") == "54"

        target = attach(wire, app.inner)
        if "signals" in limits and not ptrace_can_kill():
            assert "--cap-add KILL" in target.fails("ACCESS_DENIED", "session.kill").message
        else:
            target.call("session.kill")
            assert app.hear() == f"tenant killed {signal.SIGKILL.value}"


def test_without_the_memory_file_awkward_moments_leave_nothing_behind():
    with Tenant() as app, client_beside(app, BARE) as wire:
        original = code_of(app.outer)
        target = attach(wire, app.inner, suspend=False)
        closed = target.word(target.address("hidden")) + 4096
        error = target.fails("THREAD_NOT_SUSPENDED", "memory.read", address=closed, size=1)
        assert "--cap-add DAC_OVERRIDE" in error.message

        # The old program's traps and copies must not be taken out of the new one.
        target.break_at("quote", suspend="none")
        assert app.ask("quote") == "42"
        assert app.ask("exec") == f"ready {app.inner}"
        assert app.ask("quote") == "42"
        assert target.hits() == [2]

        # No thread can be stopped to write through, so the write waits for one.
        target.call("breakpoint.clear", breakpoint=1)
        assert app.ask("stick") == "stuck"
        target.break_at("quote", suspend="none")
        price = target.address("price")
        target.call("memory.write", address=price, data=b"\x02")
        assert target.word(price) == 2
        assert app.ask("") == "12"
        assert target.hits() == [1]

        assert app.ask("stick") == "stuck"
        target.call("session.detach")
        assert app.ask("") == "12"
        await_release(app.outer)
        assert code_of(app.outer) == original


def test_without_the_memory_file_busy_threads_are_patched_unharmed(tmp_path):
    root = image(tmp_path, {"/app": build("spinners")})
    with (
        Container(root, ["/app", 2, "churn"], uid=1000) as app,
        client_beside(app, BARE) as wire,
    ):
        original = code_of(app.pid)
        target = attach(wire, 1, suspend=False)
        for _ in range(20):
            point = target.break_at("tick", ignore=1 << 30)["breakpoint"]
            until(lambda: target.hits() != [0], "a hit")
            target.call("breakpoint.clear", breakpoint=point)
        target.break_at("tick", ignore=1 << 30)
        assert "stop the container" in target.fails("ACCESS_DENIED", "session.kill").message
        target.call("session.detach")
        await_release(app.pid)
        assert code_of(app.pid) == original
        assert app.process.communicate("\n")[0] == "0 wrong\n"


def other_group(config):
    config["process"]["user"]["gid"] = 2000


@pytest.mark.parametrize(
    ("application", "capabilities", "uid", "cause"),
    [
        ({}, DEFAULT_CAPABILITIES, 0, "belongs to uid 1000, and the server to 0"),
        ({"edit": other_group}, (), 1000, "belongs to gid 2000, and the server to 1000"),
        ({"uid": 0}, ("KILL",), 0, "has capabilities that the server lacks"),
        ({}, (), 1000, "not dumpable"),
    ],
    ids=["default-capabilities", "other-group", "fewer-capabilities", "not-dumpable"],
)
def test_a_sidecar_without_sys_ptrace_is_told_the_flag(application, capabilities, uid, cause):
    with Tenant(**application) as app, client_beside(app, capabilities, uid) as wire:
        if "dumpable" in cause:
            assert app.ask("hide") == "hidden"
        message = refusal(wire, "ACCESS_DENIED", "capabilities", pid=app.inner)
        assert cause in message
        assert "--cap-add SYS_PTRACE" in message
        assert "securityContext.capabilities.add: [SYS_PTRACE]" in message
        assert ("runAsUser: 0" in message) == bool(uid)
        assert diagnose(wire)["capabilities"]["status"] == "warning"
        assert app.ask("quote") == "42"


def test_a_program_that_only_its_user_may_read_needs_another_flag():
    with Tenant(mode=0o700) as app:
        with client_beside(app, BARE) as wire:
            assert "--cap-add DAC_OVERRIDE" in refusal(
                wire, "ACCESS_DENIED", "files", pid=app.inner
            )
        with client_beside(app, (*BARE, "DAC_OVERRIDE")) as wire:
            assert troubles(diagnose(wire, pid=app.inner)) == {"signals": "warning"}
            assert attach(wire, app.inner).address("quote")


def test_a_deleted_library_needs_checkpoint_restore():
    with Tenant() as app:
        [library] = app.root.rglob("libc.so.6")
        library.unlink()
        with client_beside(app) as wire:
            files = diagnose(wire, pid=app.inner)["files"]
            assert "libc.so.6" in files["message"]
            assert "--cap-add CHECKPOINT_RESTORE" in files["remedy"]
            assert attach(wire, app.inner).address("quote")
        with client_beside(app, (*USUAL, "CHECKPOINT_RESTORE")) as wire:
            assert troubles(diagnose(wire, pid=app.inner)) == {}


def test_capabilities_in_another_user_namespace_do_not_count():
    def apart(config):
        config["process"]["args"][:0] = ["unshare", "--user", "--map-root-user"]

    with Tenant() as app, client_beside(app, edit=apart) as wire:
        assert "--userns" in refusal(wire, "ACCESS_DENIED", "namespaces", pid=app.inner)


def test_the_flags_are_right_for_podman_and_its_seccomp_profile(tmp_path):
    ours = {"/usr", "/etc", "/lib", "/lib64", sys.base_prefix, sys.prefix, str(SOURCES.parents[1])}
    with Podman() as podman:
        program = image(tmp_path / "app", {"/app": build("tenant", "-g")})
        app = podman.run("-i", "--user=1000", podman.import_image(program, "app"), "/app")
        until(lambda: "ready" in podman.logs(app), "the application")
        (tmp_path / "root").mkdir()

        def python(flags, *arguments):
            shared = [f"--volume={path}:{path}:ro" for path in sorted(ours) if Path(path).exists()]
            where = [f"--pid=container:{app}", *shared, "--rootfs", tmp_path / "root"]
            return podman.attempt("run", "--rm", *flags, *where, sys.executable, *arguments)

        refused = python([], "-m", "ncai", "doctor", 1, "--json")
        assert refused.returncode == 1, refused.stderr
        [error] = [f for f in json.loads(refused.stdout)["findings"] if f["status"] == "error"]
        flag = error["remedy"].partition("podman: ")[2].partition(";")[0].split()
        assert flag == ["--cap-add", "SYS_PTRACE"]
        script = (
            "import ncai\n"
            "with ncai.attach(1) as target: print(target.pid, flush=True)\n"
            "with ncai.launch(['/usr/bin/true'], aslr=False): print('launched')"
        )
        confined = python(["--cap-drop=all", *flag], "-c", script)
        assert confined.stdout == "1\n", confined.stderr
        assert "--security-opt seccomp=unconfined" in confined.stderr
        free = python([*flag, "--security-opt", "seccomp=unconfined"], "-c", script)
        assert free.stdout == "1\nlaunched\n", free.stderr


def test_seccomp_is_named_with_what_it_forbids():
    with Tenant() as app:
        with client_beside(app, edit=denying("ptrace")) as wire:
            assert "seccomp=unconfined" in refusal(wire, "ACCESS_DENIED", "seccomp", pid=app.inner)
            error = wire.fails("ACCESS_DENIED", "session.launch", argv=["true"])
            assert "seccomp" in error.message
        with client_beside(app, edit=denying("ptrace", action="SCMP_ACT_KILL_PROCESS")) as wire:
            assert troubles(diagnose(wire, pid=app.inner)) == {"seccomp": "error"}
        with client_beside(app, BARE, edit=denying("process_vm_readv", "personality")) as wire:
            assert "process_vm_readv" in refusal(wire, "ACCESS_DENIED", "seccomp", pid=app.inner)
            assert diagnose(wire)["aslr"]["status"] == "warning"
            error = wire.fails("NOT_AVAILABLE", "session.launch", argv=["true"], aslr=False)
            assert "seccomp=unconfined" in error.message
            Debuggee(wire, wire.call("session.launch", argv=["true"])).finish()


def test_a_debugger_on_the_host_is_noticed_though_proc_hides_it(start_server, socket_dir):
    host = start_server("--listen", f"unix:{socket_dir}/host", env={"PATH": "/nonexistent"})
    with (
        Tenant(cgroup="libpod-{id}") as app,
        client_beside(app) as inside,
        Wire(dial(host.address)) as wire,
    ):
        await_settled(app.outer)
        wakings = proc_status(app.outer, "voluntary_ctxt_switches")
        assert troubles(diagnose(inside, pid=app.inner)) == {}
        assert proc_status(app.outer, "TracerPid") == "0"
        assert proc_status(app.outer, "voluntary_ctxt_switches") == wakings
        assert troubles(diagnose(inside)) == {}

        found = wire.call("server.diagnose", container=app.id, pid=app.inner)
        assert found["pid"] == app.outer
        attach(wire, app.outer)
        assert "outside" in refusal(inside, "ALREADY_TRACED", "tracer", pid=app.inner)


def test_a_sidecar_that_shares_no_pids_is_told_to():
    with client_beside(None) as wire:
        assert troubles(diagnose(wire)) == {"namespaces": "warning"}
        assert "--pid=container:" in refusal(wire, "NO_SUCH_PROCESS", "process", pid=4000)
