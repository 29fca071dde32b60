"""Real VS Code, as code-server in a headless Chromium, worked with keys and read off the page."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import time

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from support import conda, node
from support.server import environment

PATIENCE = 120.0
"""Seconds. VS Code takes ten to open a window on an idle machine."""

_TRIES = (5, 10, 20, 40, 80)
"""Seconds for each try at what may have to be asked for again."""

_PORT = 8080
_SETTINGS = {
    "chat.disableAIFeatures": True,
    "debug.console.acceptSuggestionOnEnter": "off",
    "debug.inlineValues": "off",
    "debug.toolBarLocation": "commandCenter",
    "editor.quickSuggestions": {"other": "off"},
    "editor.cursorBlinking": "solid",
    "editor.minimap.enabled": False,
    "editor.stickyScroll.enabled": False,
    "extensions.autoCheckUpdates": False,
    "git.enabled": False,
    "remote.autoForwardPorts": False,
    "telemetry.telemetryLevel": "off",
    "workbench.colorTheme": "Dark Modern",
    "workbench.reduceMotion": "on",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}


def package(vsix):
    """Built in a copy, so that two workers do not write one `dist`."""
    source, copy = node.project("clients/vscode"), vsix.with_suffix("")
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("node_modules", "dist", "*.vsix"))
    (copy / "node_modules").symlink_to(source / "node_modules")
    _run(["npm", "run", "package", "--", "--out", vsix], cwd=copy, env=environment())
    return vsix


@contextlib.contextmanager
def vscode(machine, home, vsix):
    """Gives a function that opens a folder. The only `ncai` on PATH is any in `home`/bin."""
    prefix = conda.environment("code-server=4.114.0")
    usual = environment()["PATH"].split(os.pathsep)
    path = [prefix / "bin", home / "bin", *(p for p in usual if not shutil.which("ncai", path=p))]
    env = {k: v for k, v in environment().items() if not k.startswith(("XDG_", "VSCODE_"))}
    env |= {"HOME": str(home), "PATH": os.pathsep.join(map(str, path)), "EXTENSIONS_GALLERY": "{}"}
    # VS Code takes its PATH from a login shell, and /etc/profile replaces ours.
    env["SHELL"] = "/bin/sh"
    (home / ".profile").write_text(f"export PATH={shlex.quote(env['PATH'])}\n")
    (home / "data/User").mkdir(parents=True)
    (home / "data/User/settings.json").write_text(json.dumps(_SETTINGS))
    server = [prefix / "bin/node", prefix / "share/code-server/out/node/entry.js"]
    server += [f"--user-data-dir={home}/data", f"--extensions-dir={home}/extensions"]
    _run(machine.command(*server, "--install-extension", vsix), env=env)

    server += [f"--bind-addr=127.0.0.1:{_PORT}", "--auth=none", "--disable-workspace-trust"]
    server += ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
    _serve(machine, server, env, home / "code-server.log")
    with contextlib.ExitStack() as cleanup:
        with machine.host.entered():
            playwright = cleanup.enter_context(sync_playwright())
        chromium = shutil.which("chromium")
        assert chromium, "chromium is missing; run scripts/setup --all"
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-gpu"],
            env=environment(),
            timeout=PATIENCE * 1000,
        )
        cleanup.callback(browser.close)
        expect.set_options(timeout=PATIENCE * 1000)
        yield lambda folder: Window(browser, folder)


def _serve(machine, command, env, log):
    """code-server gives up if its own child takes ten seconds to start, as on a busy machine."""
    for _ in _TRIES:
        with log.open("w") as output:
            process = machine.start(*command, env=env, stdout=output, stderr=output)
        eventually(lambda p=process: "server listening" in log.read_text() or p.poll() is not None)
        if "error timed out" not in log.read_text():
            break
    assert process.poll() is None, log.read_text()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


class Window:
    def __init__(self, browser, folder):
        self.page = page = browser.new_page(viewport={"width": 1200, "height": 720})
        page.set_default_timeout(PATIENCE * 1000)
        self.press = page.keyboard.press
        self.input = page.locator(".quick-input-box input")
        self.choices = page.locator(".quick-input-list .monaco-list-row:visible")
        self.dialog = page.locator(".monaco-dialog-box")
        self.console = page.locator(".repl .monaco-list-rows")
        self.debugging = page.locator(".command-center .codicon-debug-restart:visible")
        page.goto(f"http://127.0.0.1:{_PORT}/?folder={folder}")
        expect(page.locator(".explorer-folders-view")).to_contain_text("orders.c")
        self._find(">ncai: Attach", "Attach to Process")
        self.press("Escape")

    def command(self, title):
        self._find(f">{title}", title).click()

    def start(self, configuration):
        self._find(f"debug {configuration}", configuration).click()

    def open(self, name):
        self._find(name, name).click()
        expect(self.page.locator(".tab.active")).to_contain_text(name)

    def toggle_breakpoint(self, name, line):
        self.open(name)
        expect(self.page.locator("#status\\.editor\\.mode")).to_have_text("C")
        self._find(f":{line}", f"line {line}").click()
        expect(self.page.locator("#status\\.editor\\.selection")).to_contain_text(f"Ln {line},")
        self.press("F9")
        expect(self.page.locator(".glyph-margin-widgets .codicon-debug-breakpoint")).to_be_visible()

    def add_configuration(self, label):
        row = self.page.locator(".suggest-widget .monaco-list-row:visible", has_text=label)
        self.page.get_by_role("button", name="Add Configuration...").click()
        # There is nothing to suggest until the JSON language server has its schemas.
        for seconds in _TRIES:
            if _appears(row, seconds):
                break
            self.press("Escape")
            self.press("Control+Space")
        row.click()
        expect(row).to_have_count(0)

    def rows(self, pane, text):
        """Of `variables`, `call-stack` or `breakpoints`."""
        return self.page.locator(f".debug-{pane} .monaco-list-row", has_text=text)

    def variable(self, name):
        label = self.page.locator(".name", has_text=re.compile(rf"^{re.escape(name)}\b(?!\w)"))
        return self.page.locator(".debug-variables .monaco-list-row", has=label)

    def expect_value(self, name, value):
        expect(self.variable(name).locator(".value")).to_have_text(value)

    def expect_stop(self, function, line):
        frame = self.page.locator(
            ".debug-call-stack .monaco-list-row[aria-posinset='1'] .stack-frame"
        )
        expect(frame.locator(".label")).to_contain_text(function)
        expect(frame.locator(".line-number")).to_have_text(re.compile(rf"^{line}\b"))
        expect(self.debugging).to_have_count(1)

    def expect_no_session(self):
        expect(self.debugging).to_have_count(0)

    def error(self):
        """The text of the dialog that must come, which is then closed."""
        expect(self.dialog).to_be_visible()
        text = self.dialog.locator(".dialog-message-container").inner_text().strip()
        self.dialog.get_by_role("button", name="Cancel").click()
        expect(self.dialog).to_have_count(0)
        return text

    def settle(self):
        """Undoes what a failed test has left open, so that the next does not fail with it."""
        self.press("Escape")
        if self.debugging.count():
            self.press("Shift+F5")
        self.expect_no_session()

    def evaluate(self, expression):
        """In the debug console. Gives the row of the answer."""
        answers = self.console.locator(".evaluation-result")
        before = answers.count()
        self.page.locator(".repl .repl-input-wrapper .monaco-editor").click()
        self.page.keyboard.insert_text(expression)
        self.press("Enter")
        expect(answers).to_have_count(before + 1)
        return answers.last

    def photograph(self, path):
        """With more room for the variables."""
        mouse = self.page.mouse
        for pane in ("Watch", "Breakpoints"):
            self.page.locator(f".pane-header[aria-label^={pane}] .title").click()
        self.page.wait_for_timeout(2000)  # Animations.
        bar = self.page.locator(".part.sidebar").bounding_box()
        panel = self.page.locator(".part.panel").bounding_box()
        watch = self.page.locator(".pane-header[aria-label^=Watch]").bounding_box()
        edges = [(200, watch["y"], 0, 130), (bar["x"] + bar["width"], 300, 90, 0)]
        for x, y, across, down in [*edges, (800, panel["y"], 0, 60)]:
            mouse.move(x, y)
            mouse.down()
            mouse.move(x + across, y + down, steps=4)
            mouse.up()
        mouse.move(1100, 660)
        self.page.wait_for_timeout(2000)
        self.page.screenshot(path=path)

    def _find(self, typed, shown):
        """A list that was opened before the extensions had loaded does not fill in later."""
        row = self.choices.filter(has_text=shown).first

        for seconds in _TRIES:
            self.press("F1")
            if _appears(self.input, seconds):
                self.input.fill(typed)
                if _appears(row, seconds):
                    return row
            self.press("Escape")
        raise AssertionError(f"{typed!r} does not offer {shown!r}")


def _appears(locator, seconds):
    try:
        locator.wait_for(timeout=seconds * 1000)
    except PlaywrightTimeout:
        return False
    return True


def _run(command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
