"""A real terminal for a test: one pane of a tmux server of its own."""

import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from support.server import PATIENCE, environment

_SETTINGS = """\
set -g history-limit 50000
set -g status off
set -g escape-time 0
set -g default-terminal tmux-256color
set -g default-shell /bin/sh
"""


class Terminal:
    """Runs `argv`. Once that has ended, the screen stays and shows `[status N]`."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        size: tuple[int, int] = (120, 50),
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ncai-tmux-")
        self._env = environment(LC_ALL="C.UTF-8")
        for name in ("TMUX", "NO_COLOR", "FORCE_COLOR"):
            self._env.pop(name, None)
        self._env |= env or {}
        settings = Path(self._folder.name, "settings")
        settings.write_text(_SETTINGS)
        # A trap, unlike an ignored signal, is not inherited: Ctrl-C reaches the command as usual.
        script = f'trap : INT; {shlex.join(map(str, argv))}; echo "[status $?]"; exec cat'
        where = ["-c", str(cwd or self._folder.name), "-x", str(size[0]), "-y", str(size[1])]
        self.tmux("-f", str(settings), "new-session", "-d", *where, script)

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-S", f"{self._folder.name}/socket", *arguments]
        done = subprocess.run(command, env=self._env, capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace")

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", "--", text)

    def press(self, *keys: str) -> None:
        """By tmux's names, such as `Enter`, `Tab`, `Up` and `C-c`."""
        self.tmux("send-keys", *keys)

    def enter(self, line: str) -> None:
        self.type(f"{line}\r")

    def text(self, colours: bool = False) -> str:
        """The screen and all that has scrolled off it, with wrapped lines joined."""
        lines = self.tmux("capture-pane", "-p", "-J", "-S", "-", *(["-e"] if colours else []))
        return "\n".join(line.rstrip() for line in lines.splitlines()).rstrip()

    def expect(self, wanted: str, after: str = "", patience: float = PATIENCE) -> str:
        """Waits for `wanted` to show beyond the last `after`, and gives all from that on."""
        deadline = time.monotonic() + patience
        while True:
            text = self.text()
            if after in text and wanted in (rest := text[text.rindex(after) if after else 0 :]):
                return rest
            assert time.monotonic() < deadline, f"no {wanted!r} after {after!r} in:\n{text}"
            time.sleep(0.03)

    def close(self) -> None:
        """Whatever still runs gets SIGHUP, as when a window is closed."""
        with self._folder:
            self.tmux("kill-server")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
