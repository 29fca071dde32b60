"""Finds the PDB that was made with an assembly, by the assembly's debug directory."""

import os
import zlib
from collections.abc import Callable

from ncai_server.runtimes.coreclr.metadata.image import DebugEntry, Image
from ncai_server.runtimes.coreclr.metadata.pdb import Pdb
from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError, Span, printable

Opener = Callable[[bytes], int]
"""A descriptor of a regular file in the target's root. Raises OSError."""

_CODE_VIEW, _EMBEDDED = 2, 17
_PORTABLE = 0x504D
_LARGEST = 128 << 20
_LONGEST_PATH = 4096


class NoPdbError(Exception):
    """Says why, and what would help."""


def find_pdb(image: Image, path: bytes, open_file: Opener | None, loaded: Span | None) -> Pdb:
    """`path` is the assembly's, and is empty if it was loaded from memory."""
    try:
        entries = image.debug_entries()
        # A ReadyToRun image may have a second entry, for its native code.
        views = [each for each in entries if each.kind == _CODE_VIEW]
        portable = next((each for each in views if each.minor_version == _PORTABLE), None)
        if portable is None:
            made = "with a Windows PDB" if views else "without a PDB"
            raise NoPdbError(f"it was built {made}; build it with DebugType=portable or embedded")
        identity, recorded = _code_view(image, portable)
        for entry in entries:
            if entry.kind == _EMBEDDED:
                return _checked(_inflate(image, entry), identity, "its embedded PDB")
        if loaded:
            return _checked(loaded.whole(), identity, "the PDB that was loaded with it")
    except BadMetadataError as error:
        raise NoPdbError(error.what) from None
    name = os.path.basename(recorded.replace(b"\\", b"/"))
    beside = [os.path.join(os.path.dirname(path), name), os.path.splitext(path)[0] + b".pdb"]
    places = (beside if path else []) + ([recorded] if recorded.startswith(b"/") else [])
    refusals = []
    for place in dict.fromkeys(places):
        try:
            if open_file and (data := _contents(open_file, place)) is not None:
                return _checked(data, identity, printable(place))
        except NoPdbError as refusal:
            refusals.append(refusal)
    remedy = "put it beside the assembly" if path else "build it with DebugType=embedded"
    raise refusals[0] if refusals else NoPdbError(f"{printable(name)} was not found; {remedy}")


def _code_view(image: Image, entry: DebugEntry) -> tuple[bytes, bytes]:
    record = image.at("the PDB's name", entry.rva, entry.size)
    magic, guid = record.unpack("<4s16s", 0)
    if magic != b"RSDS":
        raise BadMetadataError("the PDB's name is not in a known form")
    recorded = record.at_most(24, _LONGEST_PATH).partition(b"\0")[0]
    return guid + entry.stamp.to_bytes(4, "little"), recorded


def _inflate(image: Image, entry: DebugEntry) -> bytes:
    record = image.at("the embedded PDB", entry.rva, entry.size)
    magic, size = record.unpack("<4sI", 0)
    if magic != b"MPDB" or not 0 < size <= _LARGEST:
        raise BadMetadataError("the embedded PDB has no valid header")
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(record.read(8, record.size - 8), size)
    except zlib.error:
        raise BadMetadataError("the embedded PDB cannot be decompressed") from None


def _contents(open_file: Opener, path: bytes) -> bytes | None:
    # Read whole, so that no descriptor stays open and the next build cannot change it under us.
    try:
        with os.fdopen(open_file(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > _LARGEST:
                raise NoPdbError(f"{printable(path)} is larger than {_LARGEST >> 20} MB")
            return file.read(size)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise NoPdbError(f"{printable(path)} cannot be read: {error.strerror}") from None


def _checked(data: bytes, identity: bytes, name: str) -> Pdb:
    try:
        pdb = Pdb(data)
    except BadMetadataError as error:
        raise NoPdbError(f"{name} is not a valid portable PDB: {error.what}") from None
    if pdb.id != identity:
        raise NoPdbError(f"{name} is from another build; use the one made with the assembly")
    return pdb
