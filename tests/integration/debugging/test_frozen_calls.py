"""thread.call in a process that cgroup v2 has frozen, as `docker pause` does. It needs root."""

import secrets
import signal
from pathlib import Path

import pytest

from support.debuggee import asleep, proc_status, until
from support.programs import build
from support.server import PATIENCE

pytestmark = pytest.mark.heavy


@pytest.fixture
def cgroup():
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    root = next(fields[1] for fields in mounts if fields[2] == "cgroup2")
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next(line[3:] for line in lines if line.startswith("0::"))
    folder = Path(root + own, f"ncai-test-{secrets.token_hex(8)}")
    folder.mkdir()
    yield folder
    until(lambda: "populated 0" in (folder / "cgroup.events").read_text())
    folder.rmdir()


def test_a_call_in_a_frozen_process_times_out_and_is_taken_back(cgroup, start, attach):
    process = asleep(start(build("forced", "-g")))
    (cgroup / "cgroup.procs").write_text(str(process.pid))
    target = attach(process)
    target.call("signal.setPolicy", signal="USR1", suspend=True)
    process.send_signal(signal.SIGUSR1)
    assert target.run()["name"] == "SIGUSR1"
    before = target.call("register.read", thread=target.pid)
    (cgroup / "cgroup.freeze").write_text("1")
    target.fails("TIMEOUT", "thread.call", thread=target.pid, function="bump", timeout=0.05)
    assert target.call("register.read", thread=target.pid) == before
    target.call("session.detach")
    until(lambda: proc_status(process.pid, "TracerPid") == "0")
    (cgroup / "cgroup.freeze").write_text("0")
    lines = process.communicate("a\n", timeout=PATIENCE)[0].splitlines()
    assert lines[0].startswith("signal")
    assert lines[1:] == ["read 2, EXDEV", "read 0, EXDEV"]
