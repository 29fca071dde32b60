"""A PATH for a server, so that it finds no container engine but those that a test sets up."""

import shlex
import shutil
from pathlib import Path


class Engines:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.env = {"PATH": str(folder)}
        folder.mkdir()

    def script(self, name: str, body: str) -> None:
        """A shell script, which has the usual commands."""
        path = self.folder / name
        path.write_text(f"#!/bin/sh\nPATH=/usr/sbin:/usr/bin:/sbin:/bin\n{body}\n")
        path.chmod(0o755)

    def printing(self, name: str, output: str) -> None:
        """A stand-in for an engine's command. `calls` tells how it was run."""
        note = f'echo "$*${{NCAI_TOKEN:+ with the token}}" >> {self.folder}/{name}.calls'
        self.script(name, f"{note}\nprintf %s {shlex.quote(output)}")

    def real(self, name: str) -> None:
        self.script(name, f'exec {shutil.which(name)} "$@"')

    def calls(self, name: str) -> list[str]:
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []
