"""The packaged extension in real VS Code, worked as a user would."""

import json
import os
import re
import zipfile

import pytest
from playwright.sync_api import expect

from support import containers
from support.machine import NCAI, line_with, run_orders, shop
from support.vscode import eventually, package, vscode

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

LINE = line_with("total += cost")
PICK = "${command:pickProcess}"
MORE = {
    "Absent program": {"request": "launch", "program": "${workspaceFolder}/absent"},
    "Unreachable adapter": {"request": "attach", "server": "unix:nowhere", "pid": 1},
    "Unreachable picker": {"request": "attach", "server": "unix:nowhere", "pid": PICK},
    "Wrong token adapter": {"request": "attach", "server": "prod", "tokenFile": "wrong", "pid": 1},
    "Remote": {"request": "attach", "server": "prod", "pid": PICK},
    "Silent": {"request": "attach", "server": "exec:sed -n d", "pid": PICK},
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "bin").mkdir()
    (home / "bin/ncai").symlink_to(NCAI)
    return home


@pytest.fixture(scope="module")
def project(home, documented):
    folder = shop(home / "shop")
    # With no engine a container has no name. Asking for its id also shows that the picker sees
    # the configuration after its variables are filled in.
    launch = json.loads(documented("json").replace('"web"', '"${input:container}"'))
    launch["inputs"] = [{"id": "container", "type": "promptString", "description": "Which one?"}]
    launch["configurations"] += [{"type": "ncai", "name": n, **rest} for n, rest in MORE.items()]
    (folder / ".vscode").mkdir()
    (folder / ".vscode/launch.json").write_text(json.dumps(launch, indent=2))
    (folder / "wrong").write_text("0" * 64)
    return folder


@pytest.fixture(scope="module")
def vsix(home):
    return package(home / "ncai.vsix")


@pytest.fixture(scope="module")
def open_folder(desk, home, vsix):
    with vscode(desk, home, vsix) as opener:
        yield opener


@pytest.fixture(scope="module")
def shared_window(open_folder, project):
    window = open_folder(project)
    window.toggle_breakpoint("orders.c", LINE)
    return window


@pytest.fixture
def window(shared_window, desk, tmp_path):
    """It has a breakpoint on LINE. A test must end its session, and then the adapter must end."""
    yield shared_window
    shared_window.page.screenshot(path=tmp_path / "at-the-end.png")
    shared_window.settle()
    eventually(lambda: not desk.named("ncai"))


@pytest.fixture
def prod(remote, home):
    config = home / ".config/ncai/config.toml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(
        f"[servers.prod]\naddress = '{remote.address}'\ntoken-file = '{remote.token_file}'\n"
    )
    return remote


def pick(window, text):
    expect(window.page.locator(".quick-input-title")).to_contain_text("Attach to a process")
    expect(window.choices.first).to_be_visible()
    window.input.fill(text)
    expect(window.choices).to_have_count(1)
    window.press("Enter")


def test_the_package_holds_only_the_extension(vsix):
    with zipfile.ZipFile(vsix) as archive:
        names = {name for name in archive.namelist() if name.startswith("extension/")}
    scripts = {f"extension/dist/{name}.js" for name in ("command", "extension", "picker")}
    assert names == {"extension/package.json", "extension/readme.md", *scripts}


def test_launch_break_inspect_step_and_finish(window):
    window.start("Launch")
    window.expect_stop("subtotal", LINE)
    window.expect_value("cost", "800")
    window.press("F5")
    window.expect_value("cost", "3300")
    window.expect_value("total", "800")
    window.variable("item").click()
    window.expect_value("quantity", "12")
    expect(window.variable("name")).to_contain_text("brass gear")
    expect(window.rows("call-stack", "checkout")).to_be_visible()
    expect(window.evaluate("order->customer")).to_contain_text("Ada Lovelace")
    expect(window.evaluate("total + cost")).to_have_text("4100")
    if path := os.environ.get("NCAI_SCREENSHOT"):
        window.photograph(path)
    # Rows that do not fit in the pane are not on the page.
    window.variable("item").click()
    expect(window.variable("quantity")).to_have_count(0)

    window.press("F10")
    window.expect_stop("subtotal", line_with("for (int i"))
    window.expect_value("total", "4100")
    window.press("F5")
    window.expect_value("cost", "650")
    window.press("Shift+F11")
    window.expect_stop("checkout", line_with("return subtotal"))
    window.expect_value("postage", "990")
    window.press("F5")
    window.expect_no_session()
    expect(window.console).to_contain_text("order 1042 costs 5740")


def test_the_palette_attaches_to_a_picked_process(window, desk, project):
    pid = run_orders(desk, project)
    window.command("ncai: Attach to Process")
    expect(window.choices.filter(has_text=f"pid {pid} ")).to_contain_text("orders forever")
    expect(window.choices.filter(has_text=re.compile("ps --json|serve --stdio"))).to_have_count(0)
    pick(window, "orders forever")
    window.expect_stop("subtotal", LINE)
    assert desk.processes()[pid]["TracerPid"] != "0"
    window.press("Shift+F5")
    window.expect_no_session()
    desk.expect_free(pid)
    desk.kill(pid)


def test_the_picker_lists_a_container_on_a_server(window, far, prod, project, tmp_path):
    class Container(containers.Container):
        def runc(self, *arguments):
            return far.command(*super().runc(*arguments))

    built = shop(tmp_path / "build", f"-ffile-prefix-map={tmp_path}/build=/build")
    root = containers.image(tmp_path / "root", {"/orders": built / "orders"})
    with Container(root, ["/orders", "forever"], cgroup="{id}", ready=None) as container:
        assert container.process.stdout.readline().startswith("order")
        window.start("Attach in production")
        expect(window.page.locator(".quick-input-message")).to_contain_text("Which one?")
        window.input.fill(container.id)
        window.press("Enter")
        expect(window.choices).to_have_text([re.compile("pid 1 .*/orders forever", re.S)])
        pick(window, "orders")
        window.expect_stop("subtotal", LINE)
        window.expect_value("cost", re.compile("^(800|3300|650)$"))
        window.press("Shift+F5")
        window.expect_no_session()
        far.expect_free(container.pid)


def test_a_lost_server_ends_the_session_and_says_so(window, far, prod, project):
    pid = run_orders(far, project)
    window.start("Remote")
    pick(window, "orders forever")
    window.expect_stop("subtotal", LINE)
    assert far.processes()[pid]["TracerPid"] != "0"
    far.kill(prod.pid)
    window.expect_no_session()
    expect(window.console).to_contain_text(
        re.compile("server at tls://.*connection|connection.*tls://")
    )
    expect(window.console).not_to_contain_text("Traceback")


def test_escape_ends_the_wait_for_a_silent_server(window, desk):
    window.start("Silent")
    eventually(lambda: desk.named("sed"))
    window.press("Escape")
    eventually(lambda: not desk.named("ncai") and not desk.named("sed"))
    expect(window.dialog).to_have_count(0)


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        ("Absent program", "absent.*No such file"),
        ("Unreachable adapter", "cannot reach the server at unix:nowhere"),
        ("Unreachable picker", "cannot reach the server at unix:nowhere"),
        ("Wrong token adapter", "token"),
    ],
)
def test_a_failure_is_one_line(window, request, configuration, cause):
    if cause == "token":
        request.getfixturevalue("prod")
    window.start(configuration)
    [line] = window.error().splitlines()
    assert re.search(cause, line)


def test_a_missing_command_is_one_line(window, home):
    (home / "bin/ncai").unlink()
    try:
        window.start("Launch")
        assert window.error() == (
            'ncai: "ncai" is not on PATH; '
            "install ncai, or give its path in the setting ncai.command"
        )
    finally:
        (home / "bin/ncai").symlink_to(NCAI)


def test_a_new_project_gets_a_launch_file_snippets_and_its_own_command(open_folder, home):
    folder = shop(home / "new")
    launch = folder / ".vscode/launch.json"
    launch.parent.mkdir()
    launch.with_name("settings.json").write_text('{"ncai.command": "${workspaceFolder}/own"}')
    (folder / "a.out").symlink_to("orders")
    window = open_folder(folder)
    window.toggle_breakpoint("orders.c", LINE)
    window.press("F5")
    expect(window.page.locator(".tab.active")).to_contain_text("launch.json")

    window.add_configuration("ncai: Attach over SSH")
    window.press("Control+s")
    eventually(lambda: "Attach over SSH" in launch.read_text())
    written = json.loads(re.sub(r"(?m)^ *//.*", "", launch.read_text()))["configurations"]
    assert [each["name"] for each in written] == ["Attach over SSH", "Launch", "Attach"]
    assert written[0]["pid"] == PICK
    assert written[0]["sourceMap"] == {"/build": "${workspaceFolder}"}

    window.start("Launch")
    assert window.error().startswith(f"ncai: there is no program at {folder}/own; install ncai")
    (folder / "own").symlink_to(NCAI)
    window.start("Launch")
    window.expect_stop("subtotal", LINE)
    window.settle()
    window.page.close()
