"""The wire contract that server and clients share: schemas, framings and errors. No I/O.

The wire protocol is stable; this package's Python names are private to the project.
"""

PROTOCOL = 4
"""Rises with every release that adds to the schemas."""

NCAI_VERSION = 0x00010003
