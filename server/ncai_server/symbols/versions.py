"""GNU symbol versions."""

import struct
from collections.abc import Iterator

from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError, Elf, string_at

_DEFINITION, _DEFINITION_NAME, _NEED, _NEEDED_VERSION = "HHHHIII", "II", "HHIII", "IHHII"
_HIDDEN = 0x8000
_FIRST_NAMED = 2


def symbol_versions(image: Elf) -> list[tuple[bytes | None, bool]]:
    """For each dynamic symbol, its version and whether that is the default one."""
    try:
        names = {index: name for index, name in _version_names(image) if index >= _FIRST_NAMED}
    except struct.error:
        raise BadElfError("its symbol versions are corrupt") from None
    data = b"".join(map(image.contents, image.of_type(elf.SHT_VERSYM)))
    indexes = image.layout.numbers("H", data)
    versions = {index: (names.get(index & ~_HIDDEN), not index & _HIDDEN) for index in set(indexes)}
    return list(map(versions.__getitem__, indexes))


def _version_names(image: Elf) -> Iterator[tuple[int, bytes]]:
    definition, definition_name, need, needed_version = map(
        image.layout.record, (_DEFINITION, _DEFINITION_NAME, _NEED, _NEEDED_VERSION)
    )
    for section in image.of_type(elf.SHT_VERDEF):
        data, strings = image.contents(section), image.contents(image.section(section.link))
        for at, (_, _, index, _, _, first_name, _) in _chain(data, 0, definition):
            yield index, string_at(strings, definition_name.unpack_from(data, at + first_name)[0])
    for section in image.of_type(elf.SHT_VERNEED):
        data, strings = image.contents(section), image.contents(image.section(section.link))
        for at, (_, _, _, first_version, _) in _chain(data, 0, need):
            for _, (_, _, index, name, _) in _chain(data, at + first_version, needed_version):
                yield index, string_at(strings, name)


def _chain(data: bytes, at: int, layout: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records whose last field is the distance to the next."""
    while True:
        record = layout.unpack_from(data, at)
        yield at, record
        if not record[-1]:
            return
        at += record[-1]
