"""The project works as users install it: outside the checkout, without the development tools."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(600)


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def sources(tmp_path):
    """A copy of the working tree, so that what is not committed yet is tested too."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / "sources" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "sources" / name)
    return tmp_path / "sources"


def wheel(sources):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", sources.parent, cwd=sources)
    return next(sources.parent.glob("ncai-*.whl"))


def git_url(sources):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Sources"]):
        run(*git, *command, cwd=sources)
    return f"git+{sources.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_server_and_client_debug_xz(
    package, sources, tmp_path, socket_dir, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(*install, "--constraint", ROOT / "scripts/constraints.txt", package(sources), cwd=tmp_path)
    shutil.copy(sources / "scripts/tour.py", tmp_path)
    shutil.rmtree(sources)

    address = f"unix:{socket_dir}/socket"
    serve = [python.with_name("ncai"), "serve", "--listen", address]
    with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == f"listening on {address}\n"
            output = run(python, "tour.py", "--address", address, cwd=tmp_path)
        finally:
            server.terminate()
    assert "bytes are intact" in output
    assert server.returncode == 0
