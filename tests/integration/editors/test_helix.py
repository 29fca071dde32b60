"""Real Helix under tmux, with the configuration of docs/editors.md."""

import os
import re

import pytest

from support import conda
from support.debuggee import until
from support.machine import NCAI, line_with, run_orders, shop
from support.server import environment
from support.tmux import Terminal

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

LINE = line_with("total += cost")


@pytest.fixture
def project(tmp_path):
    return shop(tmp_path / "shop")


@pytest.fixture
def helix(desk, project, documented, tmp_path):
    """It has orders.c open, with a breakpoint on LINE."""
    program = conda.environment("helix=25.07.1") / "bin/hx"
    settings = tmp_path / "config/helix"
    settings.mkdir(parents=True)
    (settings / "languages.toml").write_text(documented("toml"))
    (settings / "config.toml").write_text("[editor.lsp]\nenable = false\n")
    env = {"XDG_CONFIG_HOME": str(settings.parent), "XDG_CACHE_HOME": str(tmp_path)}
    env["PATH"] = os.pathsep.join([str(NCAI.parent), environment()["PATH"]])
    command = desk.command(program, f"orders.c:{LINE}", cwd=project)
    with Terminal(command, env, size=(200, 60)) as terminal:
        expect_line(terminal, LINE)
        debug(terminal, "b")
        # Away from the breakpoint, so that coming back to it means a stop.
        terminal.type("gg")
        expect_line(terminal, 1)
        yield terminal
    until(lambda: not desk.named("hx") and not desk.named("ncai"), "the adapter to end")


def debug(terminal, key):
    terminal.type(f" G{key}")
    close_menu(terminal)


def close_menu(terminal):
    """Escape with a key hard behind it would be read as Alt."""
    terminal.expect("Toggle breakpoint")
    terminal.press("Escape")
    until(lambda: "Toggle breakpoint" not in terminal.text(), "the menu to close")


def expect_line(terminal, number):
    terminal.expect(f" 1 sel  {number}:")


def test_launch_break_step_and_variables(helix):
    helix.enter(":debug-start launch ./orders")
    expect_line(helix, LINE)
    debug(helix, "n")
    expect_line(helix, line_with("for (int i"))
    helix.type(" Gv")
    assert re.search(r"total: int = 800\b", helix.expect("total: "))


def test_attach_and_detach(helix, desk, project):
    pid = run_orders(desk, project)
    helix.enter(f":debug-start attach {pid}")
    expect_line(helix, LINE)
    assert desk.processes()[pid]["TracerPid"] != "0"
    debug(helix, "t")
    desk.expect_free(pid)
    desk.kill(pid)


def test_attach_on_a_named_server(helix, far, remote, project, tmp_path):
    config = tmp_path / "config/ncai/config.toml"
    config.parent.mkdir()
    config.write_text(
        f"[servers.prod]\naddress = '{remote.address}'\ntoken-file = '{remote.token_file}'\n"
    )
    pid = run_orders(far, project)
    helix.enter(f":debug-start remote prod {pid}")
    expect_line(helix, LINE)
    assert far.processes()[pid]["TracerPid"] != "0"
    debug(helix, "t")
    far.expect_free(pid)


def test_a_missing_program_is_named_in_the_status_line(helix):
    helix.enter(":debug-start launch ./absent")
    assert "absent" in helix.expect("No such file").splitlines()[-1]
