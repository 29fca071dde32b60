"""Session ids, which the service and its tracers draw from one sequence.

A tracer needs an id for a followed child at once, while the child's parent is stopped. So the
counter is the offset of a descriptor that they all share, which the kernel advances atomically.
"""

import os


def create() -> int:
    """The counter's descriptor, which each tracer inherits."""
    return os.memfd_create("ncai-session-ids")


def draw(counter: int) -> int:
    return os.lseek(counter, 1, os.SEEK_CUR)
