"""A client and a server on two hosts: over TLS, and through ssh."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

import ncai
from support.debuggee import until
from support.ledger import Ledger, code_of
from support.programs import line_of

pytestmark = pytest.mark.heavy

SSHD = """
ListenAddress 127.0.0.1:22
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PasswordAuthentication no
PermitUserRC no
PidFile none
SetEnv HOME={folder} PATH={programs}:/usr/bin:/bin
StrictModes no
"""
SSH = """
Host web1
HostName 127.0.0.1
BatchMode yes
IdentityAgent none
IdentityFile {folder}/user
UserKnownHostsFile {folder}/known
"""


def arm(client, ledger):
    """Leaves it running, with a trap that fires all the time."""
    target = client.attach(ledger.pid)
    with target.break_at(("ledger.c", line := line_of("ledger.c", "loop"))):
        stack = target.run().thread.stack()
    assert [frame.function for frame in stack[:2]] == ["calculate", "enter"]
    assert stack[0].line == line
    target.break_at("mix", condition="a < 0")
    target.resume()
    assert code_of(ledger.pid) != ledger.code
    return target


def test_tls_with_a_certificate_authority_between_two_hosts(hosts, start_server, tmp_path):
    near, far = hosts
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert(far.ip).private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert")
    with far.entered():
        options = ["--listen", "tls://0.0.0.0:7400", "--tls-cert", str(tmp_path / "cert")]
        start_server(*options, env={"NCAI_TOKEN": "secret"})
    address = f"tls://{far.ip}:7400"
    with Ledger(3000) as ledger, near.entered():
        with pytest.raises(ncai.errors.Unreachable, match="certificate"):
            ncai.connect(address, "secret")
        with ncai.connect(f"{address}?ca={tmp_path}/ca", "secret") as client:
            arm(client, ledger).detach()
        ledger.finish()


@pytest.fixture
def ssh(hosts, tmp_path):
    """The address of a server behind an sshd, which is on the near host's loopback."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "known").write_text(f"127.0.0.1 {(tmp_path / 'host.pub').read_text()}")
    places = {"folder": tmp_path, "programs": Path(sys.executable).parent}
    (tmp_path / "sshd").write_text(SSHD.format(**places))
    (tmp_path / "ssh").write_text(SSH.format(**places))
    log = tmp_path / "log"
    # sshd insists on /run/sshd, which it gets in a mount namespace of its own.
    script = 'mount -t tmpfs none /run && mkdir -m 755 /run/sshd && exec /usr/sbin/sshd -Def "$0"'
    command = hosts[0].command("unshare", "--mount", "sh", "-c", script, tmp_path / "sshd")
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as sshd:
        try:
            until(lambda: "listening" in log.read_text() or sshd.poll() is not None, "sshd")
            assert sshd.poll() is None, log.read_text()
            with hosts[0].entered():
                yield f"exec:ssh -F {tmp_path}/ssh web1 ncai serve --stdio"
        finally:
            sshd.terminate()


def test_ssh_is_transport_enough(ssh):
    with Ledger(3000) as ledger:
        with ncai.connect(ssh) as client:
            arm(client, ledger).detach()
        ledger.finish()


def test_a_killed_ssh_leaves_the_target_unharmed(ssh, tmp_path):
    noting = f"exec:sh -c 'echo $$ >{tmp_path}/pid; exec \"$@\"' sh {ssh.removeprefix('exec:')}"
    with Ledger(3000) as ledger, ncai.connect(noting) as client:
        arm(client, ledger)
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        ledger.finish()
