"""What a module has beyond its own symbols. Each part is found and read when first wanted."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from ncai_server.symbols import debuginfod, finding
from ncai_server.symbols.debuginfod import DownloadError
from ncai_server.symbols.dwarf import call_frames, libdw, opening, split
from ncai_server.symbols.dwarf.call_frames import CallFrames
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.dwarf.info import DebugInfo
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.files import Home
from ncai_server.symbols.finding import DebugFile, Finder
from ncai_server.symbols.sources import SYSTEM_FOLDER
from ncai_server.symbols.table import SymbolTable
from ncai_server.target.background import Job, patron
from ncai_server.text import decode

_T = TypeVar("_T")
_NO_SYMBOLS = SymbolTable(None)


class _NotYetError(Exception):
    """A download is under way, and this is no time to wait for it."""


class DebugFiles:
    """While it waits for a job, the handling of a stop may ask again, and joins the same job."""

    def __init__(
        self,
        path: bytes,
        build_id: bytes | None,
        own: Elf | None,
        home: Callable[[], Home | None],
        warn: Callable[[str], None],
        loss: str | None,
    ) -> None:
        """`loss` says why there is no `own` file, which may well have had debug information."""
        self._path = path
        self._name = decode(os.path.basename(path))
        self._build_id = build_id
        self._own = DebugFile(path, own) if own else None
        self._warn = warn
        self._finder = Finder(path, home, patron().sources.folders, self._report)
        self._jobs: dict[object, Job[Any]] = {}
        self._downloaded: dict[bytes, DebugFile | None] = {}
        self._symbols: SymbolTable | None = None
        self._debug_frame: list[CallFrames | None] = []
        self._blamed: set[bytes] = set()
        self._trouble = loss and f"{self._name} has no debug information: {loss}"
        self._info: DebugInfo | None = None
        self._settled = False
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._finder.close()

    @property
    def downloading(self) -> bool:
        return any(job.is_download and not job.done.is_set() for job in self._jobs.values())

    @property
    def gave_up(self) -> bool:
        return self._settled and self._info is None

    @property
    def is_the_systems(self) -> bool:
        """Whether what it has, or may yet get, comes from a distribution."""
        return self._local is None or self._local.path.startswith(SYSTEM_FOLDER + b"/")

    @property
    def info(self) -> DebugInfo | None:
        if not self._settled:
            try:
                self._load()
            except _NotYetError:
                return None
            self._settled = True
            self._jobs.clear()
        return self._info

    @property
    def problem(self) -> str | None:
        if self.info:
            return None
        if not libdw.available():
            return libdw.MISSING
        if not self._settled:
            return (
                f"the debug information of {self._name} is being downloaded; "
                "module.loadDebugInfo waits for it"
            )
        return self._trouble or f"{self._name} has no debug information"

    @property
    def symbols(self) -> SymbolTable:
        """Those of a separate debug file."""
        if self._symbols is None:
            try:
                self._symbols = self._from_separate(SymbolTable) or _NO_SYMBOLS
            except _NotYetError:
                return _NO_SYMBOLS
        return self._symbols

    @property
    def debug_frame(self) -> CallFrames | None:
        if not self._debug_frame and libdw.available():
            found = self._read(self._own, call_frames.debug_frame_of)
            try:
                self._debug_frame.append(found or self._from_separate(call_frames.debug_frame_of))
            except _NotYetError:
                return None
        return self._debug_frame[0] if self._debug_frame else None

    def read_ahead(self) -> None:
        """Starts on what `info` would wait for, unless that is a download."""
        file = None if self._settled or not libdw.available() else self._local
        if file and file.path not in self._jobs and self._read(file, opening.has_dwarf):
            self._jobs[file.path] = Job(self, *self._reading(file.elf), is_download=False)

    def _load(self) -> None:
        file = self._file() if libdw.available() else None
        if not file or not self._read(file, opening.has_dwarf):
            return
        shared = None
        if link := self._read(file, finding.shared_link):
            shared = self._finder.shared_file(link, file) or self._download(link.identity)
            if not shared:
                self._blame(file, f"it needs {decode(link.name)}, which is not to be found")
                return
        image = self._image(file)
        shared_image = self._image(shared) if image and shared else None
        if self._settled or not image or (shared and not shared_image):
            return
        self._info = self._read(
            file,
            lambda elf: DebugInfo(
                decode(file.path),
                image,
                shared_image,
                opening.code_range(elf),
                self._split_units,
                lambda why: self._blame(file, why, "is used only in part"),
                patron().tick,
            ),
        )

    def _image(self, file: DebugFile) -> Image | None:
        return self._read(file, lambda elf: self._run(file.path, *self._reading(elf)))

    def _reading(self, elf: Elf) -> tuple[str, Callable[[Job[Image]], Image]]:
        title = f"Reading the debug information of {self._name}"
        return title, lambda job: opening.read_image(elf, job.say)

    def _split_units(self, name: bytes, directory: bytes, unit_id: int) -> Iterator[Image]:
        for file in self._finder.split_files(name, directory):
            if image := self._read(file, lambda elf: split.split_unit(elf, unit_id)):
                yield image

    def _file(self) -> DebugFile | None:
        return self._local or (self._download(self._build_id) if self._build_id else None)

    @cached_property
    def _local(self) -> DebugFile | None:
        if self._read(self._own, opening.has_dwarf):
            return self._own
        return self._finder.debug_file(self._build_id, self._read(self._own, finding.debug_link))

    def _download(self, build_id: bytes) -> DebugFile | None:
        servers = patron().sources.servers
        if not servers or build_id in self._downloaded:
            return self._downloaded.get(build_id)
        path = os.fsencode(debuginfod.cached_path(build_id))
        found = None
        if build_id not in self._jobs and debuginfod.is_cached(build_id):
            found = self._finder.downloaded(build_id, path)
        try:
            if not found and self._run(
                build_id,
                f"Downloading the debug information of {self._name}",
                lambda job: debuginfod.download(servers, build_id, job.say),
                is_download=True,
            ):
                found = self._finder.downloaded(build_id, path)
        except DownloadError as error:
            if build_id not in self._downloaded:
                self._report(f"cannot download the debug information of {self._name}: {error}")
        return self._downloaded.setdefault(build_id, found)

    def _run(
        self, key: object, title: str, work: Callable[[Job[_T]], _T], is_download: bool = False
    ) -> _T:
        if key not in self._jobs:
            self._jobs[key] = Job(self, title, work, is_download)
        job: Job[_T] = self._jobs[key]
        patron().wait(job)
        if not job.done.is_set():
            raise _NotYetError
        return job.result()

    def _from_separate(self, read: Callable[[Elf], _T]) -> _T | None:
        file = self._file()
        return self._read(file, read) if file and file is not self._own else None

    def _read(self, file: DebugFile | None, read: Callable[[Elf], _T]) -> _T | None:
        try:
            return read(file.elf) if file else None
        except BadElfError as error:
            assert file
            self._blame(file, str(error))
            return None

    def _blame(self, file: DebugFile, why: str, verdict: str = "cannot be read") -> None:
        if file.path not in self._blamed:
            self._blamed.add(file.path)
            self._report(f"the debug information in {decode(file.path)} {verdict}: {why}")

    def _report(self, message: str) -> None:
        self._trouble = message
        if not self._closed:
            self._warn(message)
