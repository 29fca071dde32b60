"""Finds a module's separate debug files, and makes sure that they are its own."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from ncai_server.symbols import files
from ncai_server.symbols.compression import find_section
from ncai_server.symbols.dwarf.cursor import CorruptError, Cursor
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.sources import SYSTEM_FOLDER
from ncai_server.text import decode

Opener = Callable[[bytes], BinaryIO | None]


class DebugFile(NamedTuple):
    path: bytes
    elf: Elf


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
    """Looks in the target's file system first, and then in the server's."""

    def __init__(
        self,
        module_path: bytes,
        open_in_target: Opener,
        folders: Iterable[bytes],
        reject: Callable[[str], None],
    ) -> None:
        self._folder, self._name = posixpath.split(module_path)
        self._openers = (open_in_target, files.open_regular)
        self._folders = (*folders, SYSTEM_FOLDER)
        self._reject = reject
        self._open: list[BinaryIO] = []
        self._rejected: set[tuple[int, int]] = set()

    def close(self) -> None:
        for file in self._open:
            file.close()

    def debug_file(self, build_id: bytes | None, link: Link | None) -> DebugFile | None:
        if build_id:
            return self.with_build_id(build_id, self._debug_paths(build_id, link))
        if not link:
            return None

        def check(file: Elf) -> None:
            if files.checksum(file).to_bytes(4, "little") != link.identity:
                raise BadElfError("its checksum is not the one that the module asks for")

        return self._first(self._debug_paths(None, link), check)

    def shared_file(self, link: Link, referrer: bytes) -> DebugFile | None:
        # A relative name starts from the real file, not from a link to it in `.build-id`.
        homes = dict.fromkeys(map(posixpath.dirname, (os.path.realpath(referrer), referrer)))
        paths = [posixpath.join(home, link.name) for home in homes]
        for folder in self._folders:
            tails = (link.name.removeprefix(SYSTEM_FOLDER), posixpath.basename(link.name))
            paths += (_by_build_id(folder, link.identity), *(_under(folder, t) for t in tails))
        return self.with_build_id(link.identity, paths)

    def with_build_id(self, build_id: bytes, paths: Iterable[bytes]) -> DebugFile | None:
        return self._first(paths, lambda file: check_build_id(file, build_id))

    def split_files(self, name: bytes, directory: bytes) -> Iterator[DebugFile]:
        """Those that may hold a split unit: its own `.dwo`, then the module's `.dwp`."""
        nearby = (self._folder, *self._folders[:-1])
        paths = [posixpath.join(directory, name)]
        for tail in (name, posixpath.basename(name), self._name + b".dwp"):
            paths += (_under(folder, tail) for folder in nearby)
        paths.append(_under(SYSTEM_FOLDER, self._folder, self._name + b".dwp"))
        for path, file in self._existing(paths):
            with file:
                try:
                    yield DebugFile(path, Elf(files.reader(file)))
                except BadElfError as error:
                    self._refuse(path, file, error)

    def _debug_paths(self, build_id: bytes | None, link: Link | None) -> Iterator[bytes]:
        if link:
            yield posixpath.join(self._folder, link.name)
            yield posixpath.join(self._folder, b".debug", link.name)
        for folder in self._folders:
            if build_id:
                yield _by_build_id(folder, build_id)
            for name in (*([link.name] if link else []), self._name + b".debug", self._name):
                yield _under(folder, self._folder, name)
                yield _under(folder, name)

    def _first(self, paths: Iterable[bytes], check: Callable[[Elf], None]) -> DebugFile | None:
        for path, file in self._existing(paths):
            try:
                image = Elf(files.reader(file))
                check(image)
                # The module itself has the right build id too, and so does a stripped copy.
                if any(find_section(image, name) for name in _WORTH_HAVING):
                    self._open.append(file)
                    return DebugFile(path, image)
            except BadElfError as error:
                self._refuse(path, file, error)
            file.close()
        return None

    def _refuse(self, path: bytes, file: BinaryIO, error: BadElfError) -> None:
        self._rejected.add(_identity(file))
        self._reject(f"{decode(path)} is not used for {decode(self._name)}: {error}")

    def _existing(self, paths: Iterable[bytes]) -> Iterator[tuple[bytes, BinaryIO]]:
        seen = set(self._rejected)
        for path in dict.fromkeys(paths):
            if path == posixpath.join(self._folder, self._name):
                continue
            for file in filter(None, (opener(path) for opener in self._openers)):
                if _identity(file) in seen:
                    file.close()
                else:
                    seen.add(_identity(file))
                    yield path, file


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
    cursor = Cursor(memoryview(file.contents(section)), 2)
    try:
        if cursor.fixed(1) != is_supplement:
            return None
        return Link(cursor.string(), cursor.take(cursor.unsigned()))
    except CorruptError:
        raise BadElfError("its section .debug_sup is corrupt") from None


def _identity(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _by_build_id(folder: bytes, build_id: bytes) -> bytes:
    digits = build_id.hex().encode()
    return _under(folder, b".build-id", digits[:2], digits[2:] + b".debug")


def _under(folder: bytes, *tails: bytes) -> bytes:
    return posixpath.join(folder, *(tail.lstrip(b"/") for tail in tails))
