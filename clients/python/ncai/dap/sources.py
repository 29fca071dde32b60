"""Source files: those that the editor can open itself, and those that it must ask for."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ncai._source_roots import Roots, is_of_a_jvm
from ncai.dap.editor import Editor, Json
from ncai.dap.request import Arguments, Refusal


class Sources:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._references: dict[str, int] = {}
        self._files: dict[int, str] = {}

    def describe(self, file: str, roots: Roots, *, is_local: bool) -> Json:
        """`is_local` says that the server has no file that this machine lacks."""
        try:
            found, absence = roots.find(file), "not on this machine"
        except ValueError as error:
            found, absence = None, f"{error}; choose with `sourceRoots`"
        if found and not found.archive:
            file = found.path
        source: Json = {"name": re.split(r"[/\\]", file)[-1], "path": file}
        if os.path.isabs(file) and os.path.isfile(file):
            return source | {"path": Path(file).as_uri()} if self._wants_uris else source
        reference = self._references.setdefault(file, len(self._references) + 1)
        self._files[reference] = file
        source["sourceReference"] = reference
        if found and found.archive:
            return source | {"origin": f"from {os.path.basename(found.archive)}"}
        if is_local or not file.startswith("/"):
            # It is unlikely to be found, so the editor should rather show a caller.
            return source | {"presentationHint": "deemphasize", "origin": absence}
        return source | {"origin": "from the ncai server"}

    def file(self, source: Arguments) -> str:
        """What the server calls it."""
        if file := self._files.get(source.count("sourceReference")):
            return file
        if not (path := source.get("path", str)):
            raise Refusal("the source has neither a `path` nor a known `sourceReference`")
        if self._wants_uris and path.startswith("file:"):
            return url2pathname(urlsplit(path).path)
        return path

    def read(self, file: str, roots: Roots) -> bytes | None:
        """None if it is the server's to read."""
        try:
            if found := roots.find(file):
                return found.read()
        except (OSError, ValueError) as error:
            raise Refusal(f"{error}; check `sourceRoots`") from None
        if is_of_a_jvm(file):
            raise Refusal(f"{file} was not found; add its folder or archive to `sourceRoots`")
        return None

    @property
    def _wants_uris(self) -> bool:
        return self._editor.traits.get("pathFormat") == "uri"
