"""Finds a module's separate debug files, and makes sure that they are its own."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from ncai_server.linux.roots import Root
from ncai_server.symbols import files
from ncai_server.symbols.compression import find_section
from ncai_server.symbols.dwarf.cursor import CorruptError, Cursor
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.files import Home
from ncai_server.symbols.sources import SYSTEM_FOLDER
from ncai_server.text import decode

_OURS = Root(b"/")


class DebugFile(NamedTuple):
    path: bytes
    elf: Elf
    real: Home | None = None
    """Where a separate file is, past any symbolic links."""


class Link(NamedTuple):
    """One file's reference to another."""

    name: bytes
    identity: bytes
    """A build id or a checksum."""


def debug_link(file: Elf) -> Link | None:
    section = find_section(file, b".gnu_debuglink")
    data = file.contents(section) if section else b""
    # The format has a bare name here, so a path could only lead somewhere unintended.
    name = posixpath.basename(data.partition(b"\0")[0])
    return Link(name, data[-4:]) if name else None


def shared_link(file: Elf) -> Link | None:
    """To the file into which dwz has moved what several debug files had in common."""
    if section := find_section(file, b".gnu_debugaltlink"):
        name, _, build_id = file.contents(section).partition(b"\0")
        return Link(name, build_id)
    return _supplement(file, is_supplement=False)


class Finder:
    """Looks in the target's file system, and then in the server's debug folders.

    A path that the target or its DWARF gives is never opened in the server's file system, where
    it may mean something quite different.
    """

    def __init__(
        self,
        module_path: bytes,
        home: Callable[[], Home | None],
        folders: Iterable[bytes],
        reject: Callable[[str], None],
    ) -> None:
        self._name = posixpath.basename(module_path)
        self._home = home
        self._given = tuple(folders)
        self._folders = (*self._given, SYSTEM_FOLDER)
        self._reject = reject
        self._open: list[BinaryIO] = []
        self._rejected: set[tuple[int, int]] = set()

    def close(self) -> None:
        for file in self._open:
            file.close()

    def debug_file(self, build_id: bytes | None, link: Link | None) -> DebugFile | None:
        if build_id:
            return self._with_build_id(build_id, self._debug_places(build_id, link))
        if not link:
            return None

        def check(file: Elf) -> None:
            if files.checksum(file).to_bytes(4, file.layout.byte_order) != link.identity:
                raise BadElfError("its checksum is not the one that the module asks for")

        return self._first(self._debug_places(None, link), check)

    def shared_file(self, link: Link, referrer: DebugFile) -> DebugFile | None:
        home = self._home()
        # A relative name starts from the real file, not from a link to it in `.build-id`.
        start = referrer.real or home
        places = []
        if link.name.startswith(b"/"):
            places += _in(home, link.name)
        elif start:
            places += _in(start, posixpath.join(posixpath.dirname(start.path), link.name))
        tails = (link.name.removeprefix(SYSTEM_FOLDER), posixpath.basename(link.name))
        for folder in self._folders:
            places += _in_both(home, folder, _by_build_id(link.identity), *tails)
        return self._with_build_id(link.identity, places)

    def downloaded(self, build_id: bytes, path: bytes) -> DebugFile | None:
        return self._with_build_id(build_id, [Home(_OURS, os.path.abspath(path))])

    def split_files(self, name: bytes, directory: bytes) -> Iterator[DebugFile]:
        """Those that may hold a split unit: its own `.dwo`, then the module's `.dwp`."""
        home = self._home()
        beside = posixpath.dirname(home.path) if home else b""
        package = self._name + b".dwp"
        places = _in(home, posixpath.join(beside, directory, name))
        for tail in (name, posixpath.basename(name), package):
            places += _in(home, _under(beside, tail))
            for folder in self._given:
                places += _in_both(home, folder, tail)
        places += _in(home, _under(SYSTEM_FOLDER, beside, package))
        for place, file in self._existing(places):
            with file:
                try:
                    yield DebugFile(place.path, Elf(files.reader(file)))
                except BadElfError as error:
                    self._refuse(place.path, file, error)

    def _with_build_id(self, build_id: bytes, places: Iterable[Home]) -> DebugFile | None:
        return self._first(places, lambda file: check_build_id(file, build_id))

    def _debug_places(self, build_id: bytes | None, link: Link | None) -> list[Home]:
        home = self._home()
        beside = posixpath.dirname(home.path) if home else b""
        names = (*([link.name] if link else []), self._name + b".debug", self._name)
        by_name = [tail for name in names for tail in (_under(beside, name), name)]
        by_id = [_by_build_id(build_id)] if build_id else []
        places = []
        if link:
            places += _in(home, _under(beside, link.name), _under(beside, b".debug", link.name))
        for folder in self._given:
            places += _in_both(home, folder, *by_id, *by_name)
        places += _in(home, *(_under(SYSTEM_FOLDER, tail) for tail in (*by_id, *by_name)))
        # By name, ours has the debug files of our own distribution's programs.
        places += _in_ours(SYSTEM_FOLDER, *by_id)
        return [place for place in places if not home or place.path != home.path]

    def _first(self, places: Iterable[Home], check: Callable[[Elf], None]) -> DebugFile | None:
        for place, file in self._existing(places):
            try:
                image = Elf(files.reader(file))
                check(image)
                # The module itself has the right build id too, and so does a stripped copy.
                if any(find_section(image, name) for name in _WORTH_HAVING):
                    self._open.append(file)
                    return DebugFile(place.path, image, _real(place, file))
            except BadElfError as error:
                self._refuse(place.path, file, error)
            file.close()
        return None

    def _refuse(self, path: bytes, file: BinaryIO, error: BadElfError) -> None:
        self._rejected.add(_identity(file))
        self._reject(f"{decode(path)} is not used for {decode(self._name)}: {error}")

    def _existing(self, places: Iterable[Home]) -> Iterator[tuple[Home, BinaryIO]]:
        seen = set(self._rejected)
        for place in dict.fromkeys(places):
            if file := files.try_open(place.files.open, place.path):
                if _identity(file) in seen:
                    file.close()
                else:
                    seen.add(_identity(file))
                    yield place, file


_WORTH_HAVING = (b".debug_info", b".debug_str", b".debug_frame", b".symtab")


def check_build_id(file: Elf, wanted: bytes) -> None:
    supplement = _supplement(file, is_supplement=True)
    found = supplement.identity if supplement else file.noted_build_id()
    if found != wanted:
        has = f"the build id {found.hex()}" if found else "no build id"
        raise BadElfError(f"it has {has}, where {wanted.hex()} is wanted")


def _supplement(file: Elf, is_supplement: bool) -> Link | None:
    """DWARF 5's form of dwz's link, which both of the files carry."""
    section = find_section(file, b".debug_sup")
    if section is None:
        return None
    cursor = Cursor(memoryview(file.contents(section)), file.layout.byte_order, 2)
    try:
        if cursor.fixed(1) != is_supplement:
            return None
        return Link(cursor.string(), cursor.take(cursor.unsigned()))
    except CorruptError:
        raise BadElfError("its section .debug_sup is corrupt") from None


def _identity(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _real(place: Home, file: BinaryIO) -> Home:
    try:
        return Home(place.files, place.files.real_path(file.fileno()) or place.path)
    except OSError:
        return place


def _in(home: Home | None, *paths: bytes) -> list[Home]:
    return [Home(home.files, path) for path in paths] if home else []


def _in_ours(folder: bytes, *tails: bytes) -> list[Home]:
    return [Home(_OURS, _under(folder, tail)) for tail in tails if b".." not in tail.split(b"/")]


def _in_both(home: Home | None, folder: bytes, *tails: bytes) -> list[Home]:
    return _in(home, *(_under(folder, tail) for tail in tails)) + _in_ours(folder, *tails)


def _by_build_id(build_id: bytes) -> bytes:
    digits = build_id.hex().encode()
    return b".build-id/%s/%s.debug" % (digits[:2], digits[2:])


def _under(folder: bytes, *tails: bytes) -> bytes:
    return posixpath.join(folder, *(tail.lstrip(b"/") for tail in tails))
