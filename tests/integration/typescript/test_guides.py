"""The examples for plugin authors run, and print what the pages say."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import node, typescript
from support.server import PATIENCE, environment

# The first test to run installs and compiles, and the others wait for it.
pytestmark = pytest.mark.timeout(600)

GUIDE = "guide-ide.md"


@pytest.fixture
def run(tmp_path, socket_dir):
    """Runs a script beside the guide's program, with `ncai` and `vscode-jsonrpc` at hand."""
    [source] = typescript.blocks(GUIDE, "c")
    (tmp_path / "squares.c").write_text(source)
    subprocess.run(["gcc", "-g", "squares.c", "-o", "squares"], cwd=tmp_path, check=True)
    (tmp_path / "node_modules").mkdir()
    stock = "node_modules/vscode-jsonrpc"
    (tmp_path / stock).symlink_to(node.project("clients/typescript") / stock)

    def run(script, *arguments):
        env = environment(XDG_RUNTIME_DIR=str(socket_dir))
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        if not isinstance(script, Path):
            (tmp_path / "script.cjs").write_text(script)
            script = "script.cjs"
        done = subprocess.run(
            ["node", script, *arguments],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    return run


def printed_by(code):
    """The block that follows `code` in the guide."""
    page = (node.ROOT / "docs" / GUIDE).read_text()
    return re.search(rf"{re.escape(code)}```\n\n```text\n(.*?)```", page, re.S)[1]


@pytest.mark.parametrize("name", typescript.examples())
def test_a_typescript_example(name, run, start_server, socket_dir):
    code = typescript.examples()[name]
    if "exec:" not in code:
        start_server(env={"XDG_RUNTIME_DIR": str(socket_dir)})
    output = run(typescript.project() / f"{name}.mjs")
    if code in typescript.blocks(GUIDE, "ts"):
        assert output == printed_by(code)


def test_the_json_rpc_example(run):
    [code] = typescript.blocks(GUIDE, "js")
    assert run(code) == printed_by(code)


def test_a_stock_library_needs_nothing_of_ours(run, start_server, tmp_path):
    listen = ("--listen", "tcp://127.0.0.1:0")
    server = start_server(*listen, env={"NCAI_TOKEN": "the-token"}, cwd=tmp_path)
    script = Path(__file__).with_name("stock.cjs").read_text()
    assert run(script, server.address.rpartition(":")[2], "the-token") == "passed\n"


def test_the_launch_settings_reach_a_breakpoint(run):
    [settings] = typescript.blocks(GUIDE, "json")
    script = Path(__file__).with_name("adapter.cjs").read_text()
    assert json.loads(run(script, settings)) == ["show", 6]
