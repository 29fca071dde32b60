"""Finds the files that a dead process had mapped, and makes sure that they are the same ones."""

import os
import posixpath
import pwd
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import BinaryIO, NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.cores.file import CoreFile, Header, open_given, pread
from ncai_server.cores.notes import Mapping
from ncai_server.linux import permissions
from ncai_server.linux.roots import Root
from ncai_server.symbols import elf, files
from ncai_server.symbols.elf import BadElfError, Elf, Reader, Segment
from ncai_server.symbols.files import Home
from ncai_server.target.background import patron
from ncai_server.text import decode

PAGE = 4096
"""The smallest that any CPU has."""

HOST = Root(b"/")


class Evidence(NamedTuple):
    """What a core knows of one of its files."""

    first_page: bytes = b""
    fits: Callable[[Elf, Header], bool] | None = None
    """Tests a module whose first page was not dumped."""

    @property
    def image(self) -> Elf | None:
        try:
            image = Elf(lambda offset, size: self.first_page[offset : offset + size])
            return image if image.segments else None
        except BadElfError:
            return None


class Places:
    """Where to look."""

    def __init__(self, core: CoreFile, executable: bytes | None, sysroot: bytes | None) -> None:
        self.core = core
        self.executable = executable
        self.sysroot = Root(sysroot) if sysroot else None
        if sysroot and not os.path.isdir(sysroot):
            raise RpcError(Code.NOT_FOUND, f"the sysroot {decode(sysroot)} is not a folder")
        if executable:
            os.close(open_given(executable, "executable"))
        self.roots = [self.sysroot, HOST] if self.sysroot else [HOST]

    def of(self, path: bytes, build_id: bytes | None) -> Iterator[Home]:
        for root in self.roots:
            yield Home(root, path)
        if build_id or not path.startswith(b"/"):
            for beside in filter(None, (self.executable, self.core.path)):
                folder = posixpath.dirname(beside)
                yield Home(HOST, posixpath.join(folder, posixpath.basename(path)))
        if build_id:
            digits = build_id.hex().encode()
            for folder in patron().sources.folders:
                yield Home(HOST, b"%s/.build-id/%s/%s" % (folder, digits[:2], digits[2:]))

    def is_open_to_all(self, descriptor: int) -> bool:
        return permissions.user_could_read(-1, -1, descriptor)

    def is_open_to_author(self, descriptor: int) -> bool:
        """Whoever wrote the core chose what it names, and must not borrow the server's rights."""
        owner = self.core.status
        return owner.st_uid in (0, os.geteuid()) or permissions.user_could_read(
            owner.st_uid, self._authors_group, descriptor
        )

    @cached_property
    def _authors_group(self) -> int:
        """A set-gid folder, as /var/crash often is, gives a file a group that its owner lacks."""
        owner = self.core.status
        try:
            user = pwd.getpwuid(owner.st_uid)
        except KeyError:
            return -1
        return owner.st_gid if owner.st_gid in os.getgrouplist(user.pw_name, user.pw_gid) else -1


class MappedFile:
    """It is looked for when first wanted. Only a module's file is kept open."""

    def __init__(
        self, places: Places, path: bytes, evidence: Evidence, deleted: bool = False
    ) -> None:
        self.path = path
        self.start = 0
        """Where its first page was."""
        self._places = places
        self._evidence = evidence
        self._deleted = deleted
        self._dumped = evidence.image
        self.build_id = _build_id(self._dumped) if self._dumped else None
        self._given: Home | None = None
        self._kept: BinaryIO | None = None
        self._rejection: str | None = None
        self.image: Elf | None = None
        """Once `home` has been found."""

    def insist_on(self, path: bytes) -> None:
        """The client says that this is the file."""
        self._given = Home(HOST, path)
        if self.home is None:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"the core is not from that executable: {self._rejection}",
                **({"buildId": self.build_id.hex()} if self.build_id else {}),
            )

    @property
    def is_module(self) -> bool:
        return bool(self._dumped or self._evidence.fits)

    @property
    def is_verified(self) -> bool:
        return self.build_id is not None

    @cached_property
    def home(self) -> Home | None:
        for home in [self._given] if self._given else self._places.of(self.path, self.build_id):
            if file := files.try_open(home.files.open, home.path):
                rejection = self._examine(file)
                if rejection is None and self.image:
                    self._kept = self._places.core.opened.enter_context(file)
                else:
                    file.close()
                if rejection is None:
                    return home
                self._rejection = self._rejection or f"{decode(home.path)} {rejection}"
        return None

    @property
    def problem(self) -> str | None:
        if self.home:
            return None
        wanted = f", with build id {self.build_id.hex()}," if self.build_id else ""
        return self._rejection or f"{decode(self.path)}{wanted} is not to be found"

    def open(self) -> BinaryIO | None:
        home = self.home
        if self._kept:
            return os.fdopen(os.dup(self._kept.fileno()), "rb", buffering=0)
        return files.try_open(home.files.open, home.path) if home else None

    def read(self, offset: int, size: int) -> bytes:
        if self.home and self._kept:
            return _mapped(self._kept, offset, size)
        if (file := self.open()) is None:
            return b""
        with file:
            return _mapped(file, offset, size) if self._examine(file) is None else b""

    def flags_at(self, mapping: Mapping) -> int | None:
        """By its address, since neighbouring segments may share a page of the file."""
        if not self.loads:
            return None
        address = mapping.start - self.start + self.loads[0].address // PAGE * PAGE
        end = address + mapping.end - mapping.start
        inside = (s for s in self.loads if s.address < end and address < s.address + s.size)
        return next((segment.flags for segment in inside), 0)

    def goes_on_at(self, address: int, last_end: int) -> bool:
        """Whether a mapping there is part of the same module, going by the core alone."""
        if not self._dumped or not self.loads:
            return address == last_end
        extent = max(s.address + s.size for s in self.loads) - self.loads[0].address
        return 0 <= address - self.start < extent

    @cached_property
    def segments(self) -> list[Segment]:
        image = self._dumped or (self.image if self.home else None)
        return image.segments if image else []

    @cached_property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == elf.PT_LOAD]

    def _examine(self, file: BinaryIO) -> str | None:
        """Why it is not the one."""
        if not self._given and not self._places.is_open_to_author(file.fileno()):
            return "may not be read by the core file's owner"
        read = files.reader(file)
        try:
            header, image = Header.read(read), Elf(read)
            if not header or not image.segments:
                raise BadElfError("it has nothing to load")
            rejection = self._compare(image, header, read)
        except BadElfError:
            return self._examine_data(file)
        if rejection is None:
            self.image = image
        return rejection

    def _examine_data(self, file: BinaryIO) -> str | None:
        if self._dumped or self._given or self._evidence.fits:
            return "is not a program or a library"
        status = os.fstat(file.fileno())
        if self._deleted:
            return "had been deleted"
        is_newer = status.st_mtime > self._places.core.status.st_mtime
        return "has been changed since the core was written" if is_newer else None

    def _compare(self, image: Elf, header: Header, read: Reader) -> str | None:
        found = _build_id(image)
        has = f"has build id {found.hex()}" if found else "has no build id"
        if self.build_id and found != self.build_id:
            name = decode(posixpath.basename(self.path))
            return f"{has}, but the core's {name} has {self.build_id.hex()}"
        ours, theirs = self._places.core.start, read(0, 20)
        if (ours[4:6], ours[18:20]) != (theirs[4:6], theirs[18:20]):
            return f"is not for {self._places.core.cpu.arch.name}"
        if self._dumped:
            same = image.segments == self._dumped.segments
            # Stripping changes the ELF header, and nothing else that is loaded.
            rest = self._evidence.first_page[64 : self.loads[0].file_size if self.loads else 0]
            same &= bool(self.build_id) or read(64, len(rest)) == rest
        else:
            fits = self._evidence.fits
            same = (not fits or fits(image, header)) and (bool(self._given) or not self._deleted)
        return None if same else f"{has}, and is not laid out as the one in the core"


def build_id_of(path: bytes) -> bytes | None:
    with os.fdopen(open_given(path, "executable"), "rb", buffering=0) as file:
        try:
            return Elf(files.reader(file)).build_id()
        except BadElfError:
            return None


def _build_id(image: Elf) -> bytes | None:
    try:
        return image.build_id()
    except BadElfError:
        return None


def _mapped(file: BinaryIO, offset: int, size: int) -> bytes:
    """The rest of a file's last page reads as zeros."""
    length = os.fstat(file.fileno()).st_size
    size = max(0, min(size, length + -length % PAGE - offset))
    data = pread(file.fileno(), offset, size)
    return data if offset + len(data) < length else data.ljust(size, b"\0")
