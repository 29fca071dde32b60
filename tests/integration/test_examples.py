"""The demo and the Python examples of the docs run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in (ROOT / "README.md", ROOT / "docs/python-client.md")
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs_cleanly(code, start_server, socket_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_dir))
    if "connect()" in code:
        start_server()
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.timeout(600)
def test_the_demo_changes_one_word_of_an_archive(tmp_path):
    done = subprocess.run([ROOT / "scripts/demo"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for shown in ("lzma_code in liblzma", "watchpoint: ", "step: ", "NCAI CAT", "bytes are intact"):
        assert shown in done.stdout
