"""What the data-access library knows. Addresses are the target's."""

from enum import IntEnum
from typing import NamedTuple

NO_MAPPING, PROLOGUE, EPILOGUE = -1, -2, -3
"""In place of an IL offset."""


class Code(NamedTuple):
    """One compilation of a method, its funclets included."""

    start: int
    size: int
    method: int
    """Its MethodDesc."""
    precompiled: bool
    """ReadyToRun."""
    gc_info: int
    cold_start: int
    cold_size: int


class Method(NamedTuple):
    address: int
    """Of the MethodDesc."""
    token: int
    """0x06000000 for one that has no metadata, such as an IL stub."""
    module: int
    type: int
    """Its MethodTable."""
    dynamic: bool
    """A DynamicMethod, whose MethodDesc and code may be used again for another."""
    code: int | None
    """The version that new calls are meant to enter."""
    code_slot: int
    """Where the runtime keeps the address of the first version, or 0."""
    rejit: int
    """The id of the IL in force: 0 unless a profiler has asked for a ReJIT."""
    il_versions: int


class ManagedModule(NamedTuple):
    address: int
    """Of the runtime's Module."""
    path: str
    """In the target's root. Empty if it was loaded from memory, or emitted."""
    base: int
    """Of its PE image, or 0."""
    size: int
    flat: bool
    """The image is laid out as its file is, and not by its sections' addresses."""
    dynamic: bool
    """Made by Reflection.Emit."""
    metadata: int
    metadata_size: int
    pdb: int
    """Of symbols that were loaded from memory, or 0."""
    pdb_size: int


class Tier(IntEnum):
    UNKNOWN = 0
    MINIMAL = 1
    """Not optimised, and never to be: a debug build, or NoOptimization."""
    OPTIMISED = 2
    """Without tiers."""
    TIER0 = 3
    TIER1 = 4
    READY_TO_RUN = 5
    OSR = 6
    TIER0_INSTRUMENTED = 7
    TIER1_INSTRUMENTED = 8


class NativeVersion(NamedTuple):
    address: int
    tier: Tier
    rejit: int
    current: bool
    node: int
    """Its NativeCodeVersionNode. The first version has none: 0."""


class IlRange(NamedTuple):
    start: int
    end: int
    """It may equal `start`."""
    offset: int
    """In the IL that was compiled, which is a profiler's if one rewrote it; or a marker above."""


class ManagedThread(NamedTuple):
    address: int
    """Of the runtime's Thread."""
    os_id: int
    """In its own PID namespace. 0 if it has not started, or has ended."""
    id: int
    state: int
    """The runtime's ThreadState bits."""
    cooperative: bool
    """It may be using object references, so a collection has to wait for it."""
    frame: int
    """The innermost of the runtime's own Frame records, or 0."""
    finalizer: bool


class ManagedType(NamedTuple):
    address: int
    """Of the MethodTable."""
    module: int
    token: int
    parent: int
    size: int
