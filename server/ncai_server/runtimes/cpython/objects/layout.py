"""Where the fields of CPython's objects are. A test holds this against each version's headers."""

from functools import cache
from typing import NamedTuple

WORD = 8

# In `tp_flags`.
INLINE_VALUES = 1 << 2
MANAGED_DICT = 1 << 4
HEAP_TYPE = 1 << 9
IS_INT = 1 << 24
IS_LIST = 1 << 25
IS_TUPLE = 1 << 26
IS_BYTES = 1 << 27
IS_STR = 1 << 28
IS_DICT = 1 << 29
IS_EXCEPTION = 1 << 30
IS_TYPE = 1 << 31


class Build(NamedTuple):
    version: tuple[int, int]
    """Major and minor, from (3, 10) to (3, 14)."""
    free_threaded: bool = False


class Layout:
    """Offsets in bytes, under the names that the fields have in C."""

    def __init__(self, build: Build) -> None:
        minor = build.version[1]
        self.head = head = 32 if build.free_threaded else 16
        """The size of a `PyObject`. The rest of an object is the same with or without the GIL."""
        self.ob_type = head - WORD
        self.ob_size = head

        self.tp_name = head + 8
        self.tp_basicsize = head + 16
        self.tp_itemsize = head + 24
        self.tp_repr = head + 72
        self.tp_flags = head + 152
        self.tp_members = head + 224
        self.tp_base = head + 240
        self.tp_dict = head + 248
        self.tp_dictoffset = head + 272
        self.ht_qualname = head + (856 if minor >= 12 else 848)
        self.ht_cached_keys = self.ht_qualname + WORD

        self.str_state = head + 16
        self.str_kind_shift = 8 if build.free_threaded and minor >= 14 else 2
        self.ascii_data = head + (24 if minor >= 12 else 32)
        self.compact_data = head + (40 if minor >= 12 else 56)
        self.ob_sval = head + 16
        self.ob_digit = head + 8
        self.ob_start = head + 24
        self.tuple_items = head + (16 if minor >= 14 else 8)
        self.list_items = head + 8
        self.list_allocated = head + 16
        self.set_used = head + 8
        self.set_mask = head + 16
        self.set_table = head + 24

        self.ma_used = head
        self.ma_keys = head + 16
        self.ma_values = head + 24
        self.managed_dict = -8 if build.free_threaded else -24

        self.func_qualname = head + 24
        self.exception_args = head + 8
        self.md_dict = head
        self.gi_qualname = head + {10: 32, 11: 24}.get(minor, 16)
        self.od_first = head + 32

        self.co_flags = head + (32 if minor >= 11 else 20)
        self.co_argcount = head + {10: 0, 11: 40}.get(minor, 36)
        self.co_kwonlyargcount = self.co_argcount + 8
        self.co_firstlineno = head + {10: 24, 11: 56}.get(minor, 52)
        self.co_filename = head + (96 if minor >= 11 else 88)
        self.co_name = self.co_filename + WORD
        # From 3.11 on.
        self.co_localsplusnames = head + 80
        self.co_localspluskinds = head + 88
        # Until 3.10.
        self.co_varnames, self.co_freevars, self.co_cellvars = 72, 80, 88

        # Of a `PyFrameObject` in 3.10, and of a `_PyInterpreterFrame` since.
        self.f_code = {10: 32, 11: 32}.get(minor, 0)
        self.f_globals = {10: 48, 11: 8}.get(minor, 24)
        self.f_locals = {10: 56, 11: 24}.get(minor, 40)
        self.localsplus = {10: 352, 14: 80}.get(minor, 72)


layout_of = cache(Layout)
