"""The image: built by podman, run beside real applications, and driven from another host."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ncai
from support import recipes
from support.debuggee import proc_status, until
from support.ledger import code_of
from support.programs import line_of
from support.server import environment

# The first of them builds the image.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(2400)]

TOKEN = secrets.token_hex(16)
SIDECAR = recipes.service_options(recipes.compose()["services"]["ncai"])
DIVIDING = "import time\nprint('ready', flush=True)\nwhile True: divmod(47, 5); time.sleep(0.05)"


def children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def service_of(podman, container):
    return children(podman.pid(container))[0]


def through_exec(podman, container, monkeypatch):
    for name, value in podman.env.items():
        monkeypatch.setenv(name, value)
    return f"exec:podman exec -i {container} ncai serve --stdio"


def stop_in_ledger(target):
    with target.break_at(("ledger.c", line := line_of("ledger.c", "loop"))):
        frame = target.run().frame
    assert (frame.function, frame.line) == ("calculate", line)


@pytest.fixture
def sidecar(run, image, hosts):
    """Starts the image as Compose would, on the far host."""

    def sidecar(app, *arguments, options=SIDECAR):
        place = [f"--pid=container:{app}", f"--network=ns:{hosts[1].path}"]
        return run(*options, *place, f"--env=NCAI_TOKEN={TOKEN}", image, *arguments)

    return sidecar


@pytest.fixture
def reach(hosts, announced):
    """A client on the near host."""

    def reach(container, token=TOKEN):
        address = announced(container, hosts[1])
        with hosts[0].entered():
            return ncai.connect(address, token)

    return reach


def test_a_client_on_another_host_debugs_debians_python_through_the_sidecar(
    podman, run, applications, sidecar, reach, hosts, announced
):
    app = run("--user=1000", applications, "python3-dbg", "-IS", "-c", DIVIDING, ready="ready")
    pid = podman.pid(app)
    code, files = code_of(pid), set(podman("diff", app).splitlines())
    server = sidecar(app)

    with reach(server) as client:
        target = client.attach(1)
        target.break_at("builtin_divmod_impl")
        stop = target.run()
        stack = stop.thread.stack()
        ours = stack[: [frame.function for frame in stack].index("main") + 1]
        assert ours[0].file.endswith("bltinmodule.c")
        assert "_PyEval_EvalFrameDefault" in [frame.function for frame in ours]
        assert all(frame.line for frame in ours), stack
        assert stop.evaluate("((PyLongObject *)x)->ob_digit[0]").value == 47
        target.detach()
    assert (proc_status(pid, "TracerPid"), code_of(pid)) == ("0", code)

    dump = [sys.executable, "-m", "ncai", "stack", "1", "--all-frames"]
    dump += ["--server", announced(server, hosts[1])]
    shown = subprocess.run(
        hosts[0].command(*dump), env=environment(NCAI_TOKEN=TOKEN), capture_output=True, text=True
    )
    assert "Python/ceval.c:" in shown.stdout, shown.stderr
    assert "<module> at <string>:" in shown.stdout
    with pytest.raises(ncai.errors.Unauthenticated):
        reach(server, "another token")
    assert set(podman("diff", app).splitlines()) == files
    assert "Traceback" not in podman.logs(server)


def stop_the_container(podman, server):
    podman("stop", "--time=60", server)
    return 0


def signal_only_its_first_process(podman, server):
    """As Docker does; podman signals every process of a container that shares a PID namespace."""
    os.kill(podman.pid(server), signal.SIGTERM)
    return 0


def kill_the_service(podman, server):
    os.kill(service_of(podman, server), signal.SIGKILL)
    return 128 + signal.SIGKILL


@pytest.mark.parametrize(
    "end", [stop_the_container, signal_only_its_first_process, kill_the_service]
)
def test_the_sidecars_end_leaves_the_application_unharmed(end, podman, ledger, sidecar, reach):
    server = sidecar(ledger.id)
    with reach(server) as client:
        target = client.attach(1)
        stop_in_ledger(target)
        target.break_at("mix", condition="a < 0")  # It traps all the time, and never stops.
        target.break_at("never")
        target.watch("untouched")
        target.resume()
        assert code_of(ledger.pid) != ledger.code
        status = end(podman, server)
        assert podman("wait", server) == str(status)
        if status == 0:
            assert next(iter(target.events("detach"))).reason == "shutdown"
    ledger.finish()


def test_the_ephemeral_container_serves_by_exec_and_its_end_releases_those_targets_too(
    podman, ledger, run, image, monkeypatch
):
    profile = recipes.ephemeral()
    options = [*recipes.container_options(profile), f"--pid=container:{ledger.id}"]
    server = run(*options, image, *profile["args"])
    assert "ledger.c:" in podman("exec", server, "ncai", "stack", "1")
    with ncai.connect(through_exec(podman, server, monkeypatch)) as client:
        target = client.attach(1)
        stop_in_ledger(target)
        target.break_at("never")
        target.resume()
        assert code_of(ledger.pid) != ledger.code
        signal_only_its_first_process(podman, server)
        assert podman("wait", server) == "0"
    ledger.finish()


def test_it_needs_no_capability_as_the_applications_user(podman, ledger, sidecar, reach):
    server = sidecar(ledger.id, options=["--user=1000", "--cap-drop=ALL"])
    with reach(server) as client, client.attach(1) as target:
        stop_in_ledger(target)
    podman("healthcheck", "run", server)
    ledger.finish()


def test_orphans_are_reaped_and_never_left_to_the_application(podman, ledger, sidecar, reach):
    server = sidecar(ledger.id)
    init = podman.pid(server)
    [service] = children(init)
    with reach(server) as client, client.launch(["sh", "-c", "sleep 9999 &"]) as target:
        assert target.run().ended

        def orphan():
            for pid in children(init):
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{pid}/comm").read_text() == "sleep\n":
                        return pid
            return None

        os.kill(until(orphan, "init to adopt the orphan"), signal.SIGKILL)
    until(lambda: children(init) == [service], "the orphans to be reaped")
    ledger.finish()


def test_the_health_check_fails_while_the_server_hangs(podman, run, image):
    server = run(f"--env=NCAI_TOKEN={TOKEN}", image)
    podman("healthcheck", "run", server)
    os.kill(service := service_of(podman, server), signal.SIGSTOP)
    until(lambda: proc_status(service, "State") == "T")
    assert podman.attempt("healthcheck", "run", server).returncode == 1
    os.kill(service, signal.SIGCONT)
    podman("healthcheck", "run", server)

    # As PID 1 too it stops by itself, and a killed server's socket does not keep the next out.
    podman("stop", "--time=60", server)
    assert podman("wait", server) == "0"
    for starts in (2, 3):
        podman("start", server)
        until(lambda starts=starts: podman.logs(server).count("listening on ") == starts)
        podman("healthcheck", "run", server)
        podman("kill", server)
        podman("wait", server)
        podman("container", "cleanup", server)


@pytest.mark.parametrize("arguments", [[], ["serve", "--listen", "tcp://127.0.0.1:7400"]])
def test_it_opens_no_port_without_a_token(arguments, podman, image):
    done = podman.attempt("run", "--rm", image, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert "it needs a token" in done.stderr


def test_it_holds_no_secret_no_source_and_no_build_tool(podman, image):
    [description] = json.loads(podman("image", "inspect", image))
    assert "TOKEN" not in json.dumps(description["Config"])
    unwanted = "ls -d /source; command -v pip pip3 gcc; true"
    assert podman("run", "--rm", "--entrypoint=sh", image, "-c", unwanted) == ""
    assert description["Size"] < 250e6


def test_the_compose_example_debugs_redis_with_debug_files_that_only_the_sidecar_has(
    podman, run, applications, sidecar, reach
):
    wanted = recipes.compose()["services"]["app"]
    app = run(f"--user={wanted['user']}", applications, *wanted["command"], ready="Ready to accept")
    server = sidecar(app, options=[*SIDECAR, "--volume=/usr/lib/debug:/usr/lib/debug:ro"])
    with reach(server) as client, client.attach(1) as target:
        target.break_at("serverCron")
        stack = target.run().thread.stack()
        assert "aeMain" in [frame.function for frame in stack]
        assert any(frame.line and "libc" in frame.file for frame in stack), stack
        target.send_signal("SIGTERM")
    assert podman("wait", app) == "0"


def test_the_daemon_sets_container_finds_another_by_its_id(
    podman, run, image, applications, hosts, tmp_path
):
    pod = recipes.daemon_set()[1]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    # A container's PID namespace stands in for the node's.
    node = run(applications, "busybox", "sh", "-c", "echo up; exec busybox sleep 9999", ready="up")
    on_node = f"--pid=container:{node}"
    program = ["python3-dbg", "-IS", "-c", DIVIDING]
    app = run(on_node, "--user=1000", applications, *program, ready="ready")
    folders = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    server = run(
        *recipes.container_options(container),
        on_node,
        "--cgroupns=private",
        f"--network=ns:{hosts[1].path}",
        f"--volume={tmp_path}:{folders['token']}:ro",
        f"--tmpfs={folders['tmp']}",
        image,
        *container["args"],
    )
    for probe in ("readinessProbe", "livenessProbe"):
        assert podman("exec", server, *container[probe]["exec"]["command"]) == "ok"

    with hosts[0].entered(), pytest.raises(ncai.errors.Unreachable):
        ncai.connect(f"tcp://{hosts[1].ip}:7400", TOKEN)
    with hosts[1].entered():  # Where kubectl port-forward connects from.
        client = ncai.connect("tcp://127.0.0.1:7400", TOKEN)
    with client, client.attach(container=app[:12]) as target:
        target.break_at("builtin_divmod_impl")
        assert target.run().frame.file.endswith("bltinmodule.c")
