"""Python objects, read from a 64-bit little-endian CPython's memory with no debug information."""

from ncai_server.runtimes.cpython.objects.layout import Build
from ncai_server.runtimes.cpython.objects.reader import Objects

__all__ = ["Build", "Objects"]
