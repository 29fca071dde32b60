"""What the CPU has, as the kernel has told the process."""

from collections.abc import Mapping
from typing import NamedTuple

_AT_HWCAP, _AT_HWCAP2 = 16, 26


class Features(NamedTuple):
    lse: bool
    """Atomic instructions that need no exclusive sequence."""
    gcs: bool
    """A guarded control stack, which checks returns against calls."""
    bti: bool
    """Landing pads for indirect branches."""
    mte: bool
    """Memory tags, which a pointer's must match."""


def features(auxiliary: Mapping[int, int]) -> Features:
    first, second = auxiliary.get(_AT_HWCAP, 0), auxiliary.get(_AT_HWCAP2, 0)
    return Features(
        lse=bool(first & 1 << 8),
        gcs=bool(first & 1 << 32),
        bti=bool(second & 1 << 17),
        mte=bool(second & 1 << 18),
    )
