"""Source files: those that the editor can open itself, and those that it must ask for."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ncai.dap.editor import Editor, Json
from ncai.dap.request import Arguments, Refusal


class Sources:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._references: dict[str, int] = {}
        self._files: dict[int, str] = {}

    def describe(self, file: str, *, is_local: bool) -> Json:
        """`is_local` says that the server has no file that this machine lacks."""
        source: Json = {"name": re.split(r"[/\\]", file)[-1], "path": file}
        if os.path.isabs(file) and os.path.isfile(file):
            return source | {"path": Path(file).as_uri()} if self._wants_uris else source
        reference = self._references.setdefault(file, len(self._references) + 1)
        self._files[reference] = file
        source["sourceReference"] = reference
        if is_local or not file.startswith("/"):
            # It is unlikely to be found, so the editor should rather show a caller.
            return source | {"presentationHint": "deemphasize", "origin": "not on this machine"}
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

    @property
    def _wants_uris(self) -> bool:
        return self._editor.traits.get("pathFormat") == "uri"
