"""What a user other than root may sample. The kernel's settings are taken as they are."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

import ncai
from support import cli
from support.profiles import commonest, program, samples, tell

pytestmark = pytest.mark.heavy

# The kernel counts locked memory by the user, so this is one that no other run has.
USER = 1_000_000 + os.getpid()


def as_user(*capabilities):
    """It may read all files, since this Python and this tree may be root's alone."""
    listed = ",".join(f"+{name}" for name in ("dac_read_search", *capabilities))
    ids = f"--reuid={USER}", f"--regid={USER}", "--clear-groups"
    return ["/usr/bin/setpriv", *ids, f"--inh-caps={listed}", f"--ambient-caps={listed}"]


def client_of(*prefix):
    return ncai.connect(f"exec:{shlex.join([*prefix, *cli.NCAI, 'serve', '--stdio'])}")


def paranoia():
    return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def test_a_user_samples_its_own_processes_as_far_as_the_setting_allows(start):
    own, roots = start(*as_user(), program()), start(program())
    with client_of(*as_user()) as client:
        try:
            number = client.profile.start(pid=own.pid, frequency=499).profile
        except ncai.errors.AccessDenied as error:
            refusal = str(error)
        else:
            refusal = None
        if refusal:
            assert paranoia() > 2
            assert f"kernel.perf_event_paranoid is {paranoia()}" in refusal
            assert "CAP_PERFMON" in refusal
            return
        tell(own, "parts 30", "kernel 30")
        profile = client.profile.stop(profile=number).raw
        assert commonest(profile, "three_parts")["names"][0] == "_start"
        assert profile["kernel"] == (paranoia() < 2) == (samples(profile, "[kernel]") > 0)
        with pytest.raises(ncai.errors.AccessDenied, match=r"belongs to uid 0.*CAP_SYS_PTRACE"):
            client.profile.start(pid=roots.pid)


def test_cap_perfmon_alone_does_not_reach_another_users_process(start):
    roots = start(program())
    with (
        client_of(*as_user("perfmon")) as client,
        pytest.raises(ncai.errors.AccessDenied, match=r"belongs to uid 0.*CAP_SYS_PTRACE"),
    ):
        client.profile.start(pid=roots.pid)


def test_buffers_shrink_to_the_locked_memory_and_then_its_limits_are_named(start):
    process = start(*as_user(), program())
    with client_of("prlimit", "--memlock=0:0", *as_user("perfmon")) as client:
        # This would like 8 MB for each CPU, and the usual allowance is 516 KB.
        number = client.profile.start(pid=process.pid, frequency=499).profile

        def exhaust():
            for _ in range(16):
                client.profile.start(pid=process.pid, frequency=499)

        with pytest.raises(ncai.errors.LimitExceeded, match=r"perf_event_mlock_kb.*ulimit -l"):
            exhaust()
        tell(process, "parts 30")
        assert samples(client.profile.stop(profile=number).raw, "three_parts") > 0


def test_the_exec_of_a_set_uid_program_ends_a_profile_with_the_reason(wire, start, tmp_path):
    copy = tmp_path / "sampled"
    subprocess.run(["install", "-o", str(USER), "-m", "4755", program(), copy], check=True)
    process = start(program())
    number = wire.call("profile.start", pid=process.pid)["profile"]
    tell(process, f"exec 0 {copy}", answer="ready\n")
    profile = wire.call("profile.stop", profile=number, wait=True)
    assert profile["ended"] == "failed"
    assert "set-uid" in profile["warnings"][0]
