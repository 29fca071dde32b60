"""Finds Java sources, of which a class file tells only the package and the name."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

LARGEST = 16 << 20
_JVM_SOURCES = (".java", ".kt", ".scala", ".groovy")
_LAYOUTS = ("src", "src/*/{}", "*/src/*/{}", "*/*/src/*/{}")
"""Where Maven and Gradle keep a language's packages, in a project and in its modules."""


class Found(NamedTuple):
    path: str
    archive: str | None = None
    """If there is one, `path` is its member."""

    def __str__(self) -> str:
        return os.path.join(self.archive, self.path) if self.archive else self.path

    def read(self) -> bytes:
        """Raises OSError."""
        if self.archive is None:
            with open(self.path, "rb") as file:
                return file.read(LARGEST)
        try:
            with zipfile.ZipFile(self.archive) as archive, archive.open(self.path) as member:
                return member.read(LARGEST)
        except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError) as error:
            raise OSError(f"{self.archive} has changed, or is damaged: {error}") from None


class Roots:
    """Each is a folder of packages, a project that has such folders, or a ZIP or JAR of sources."""

    def __init__(self, project: str) -> None:
        """`project` is searched last."""
        self.given: list[str] = []
        self._project = project
        self._members: dict[str, dict[str, list[str]]] = {}
        self._folders: dict[tuple[str, str], list[Path]] = {}

    def add(self, root: str) -> None:
        """Raises ValueError, with a message for the user."""
        path = os.path.abspath(os.path.expanduser(root))
        if not os.path.isdir(path):
            self._members[path] = _members_of(path)
        if path not in self.given:
            self.given.append(path)

    def find(self, file: str) -> Found | None:
        """Raises ValueError if the first root that has it has several."""
        # The name comes from the target, and must not lead out of a root.
        if "\\" in file or ":" in file or "\0" in file or {"", ".."} & set(file.split("/")):
            return None
        for root in (*self.given, self._project) if is_of_a_jvm(file) else ():
            found = self._within(root, file)
            if len(found) > 1:
                raise ValueError(f"{file} could be {' or '.join(map(str, found[:3]))}")
            if found:
                return found[0]
        return None

    def _within(self, root: str, file: str) -> list[Found]:
        if root in self._members:
            return [Found(member, root) for member in self._members[root].get(file, ())]
        if os.path.isfile(path := os.path.join(root, file)):
            return [Found(os.path.normpath(path))]
        paths = (folder / file for folder in self._packages(root, file))
        return [Found(str(each)) for each in paths if os.path.isfile(each)]

    def _packages(self, root: str, file: str) -> Iterable[Path]:
        language = file.rpartition(".")[2].replace("kt", "kotlin")
        if (root, language) not in self._folders:
            patterns = {layout.format(each) for layout in _LAYOUTS for each in ("java", language)}
            found = (folder for pattern in patterns for folder in Path(root).glob(pattern))
            self._folders[root, language] = sorted(found)
        return self._folders[root, language]


def is_of_a_jvm(file: str) -> bool:
    return file.endswith(_JVM_SOURCES)


def _members_of(path: str) -> dict[str, list[str]]:
    if not os.path.isfile(path):
        raise ValueError(f"there is no folder or archive {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is no folder, and no ZIP or JAR either: {error}") from None
    members: dict[str, list[str]] = {}
    for name in names:
        # A JDK's src.zip has a folder for each module, whose name, unlike a package's, has dots.
        first, slash, rest = name.partition("/")
        members.setdefault(rest if slash and "." in first else name, []).append(name)
    return members
