"""The commands of docs/guide-remote.md, as they stand there."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import clean_environment
from support.debuggee import proc_status
from support.programs import build

GUIDE = Path(__file__).parents[3] / "docs/guide-remote.md"
SHOWN = (
    "Attach would work",
    " main at ",
    "} handle = 200",
    "} handle = 404",
    '"/upload"]',
    '"value": 8080',
    '"value": 3',
    "length = 9000",
)


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_guide_s_commands_run_and_leave_the_process_free(start, server, tmp_path):
    process = start(build("shop", "-g"))
    # `web1` is this machine. The deployment tests have a real sshd.
    (tmp_path / "ssh").write_text('#!/bin/sh\ntest "$1" = web1 && shift && exec "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / "config.toml").write_text(f'servers.prod.address = "{server.address}"\n')
    env = clean_environment(NCAI_CONFIG=str(tmp_path / "config.toml"), HOME=str(tmp_path))
    env["PATH"] = f"{tmp_path}:{Path(sys.executable).parent}:{env['PATH']}"
    script = "".join(re.findall(r"^```sh\n(.*?)^```", GUIDE.read_text(), re.M | re.S))
    done = subprocess.run(
        ["sh", "-ec", script.replace("1234", str(process.pid))],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=env,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [text for text in SHOWN if text not in done.stdout] == []
    assert json.loads((tmp_path / "shop.json").read_text())[0]["args"] == {"name": "shop"}
    assert (process.poll(), proc_status(process.pid, "TracerPid")) == (None, "0")
