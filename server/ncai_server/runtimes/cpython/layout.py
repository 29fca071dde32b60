"""Where the fields of CPython's threads and frames are, on 64-bit little-endian Linux.

A test holds this against each version's headers. From 3.13 on the runtime publishes most of it,
and `checked` holds it against that too.
"""

import struct

from ncai_server.runtimes.cpython.objects import Build
from ncai_server.runtimes.cpython.objects.layout import Layout as ObjectLayout
from ncai_server.runtimes.interface import UnreadableError

OLDEST, NEWEST = (3, 10), (3, 14)

# Of a `PyThreadState`, in every version.
STATE_PREV, STATE_NEXT, STATE_INTERP = 0, 8, 16
ACTIVE = 1 << 4
"""In its `_status`."""

# A frame's `owner`.
OWNED_BY_GENERATOR, OWNED_BY_LOOP = 1, 3

# The words of `_Py_DebugOffsets`, as far as they are used.
_PUBLISHED_3_13 = """
    cookie version free_threaded - finalizing interpreters_head
    - - interp_next threads_head - modules - - ceval_gil - - - -
    - state_prev state_next state_interp current_frame thread_id native_thread_id - status
    - previous f_code instruction - owner
    - co_filename co_name co_qualname co_linetable co_firstlineno - - - co_code_adaptive
"""
_PUBLISHED_3_14 = """
    cookie version free_threaded - finalizing interpreters_head
    - - interp_next threads_head - - modules - - ceval_gil - - - - - -
    - state_prev state_next state_interp current_frame thread_id native_thread_id - status
    - previous f_code instruction - owner - tlbc_index
    - co_filename co_name co_qualname co_linetable co_firstlineno - - - co_code_adaptive co_tlbc
"""
PUBLISHED_SIZE = 8 * len(_PUBLISHED_3_14.split())
# These lie far inside large structures, which patch releases and build options change.
_MOVABLE = ("finalizing", "interpreters_head", "interp_next", "threads_head", "modules")
_FURTHEST = 1 << 20


class UnsupportedError(UnreadableError):
    """It will never be readable."""


class Layout(ObjectLayout):
    """A field that a version does not have is at 0."""

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self.minor = minor = build.version[1]
        free = build.free_threaded

        def since_3_10(*offsets: int) -> int:
            return offsets[min(minor - 10, len(offsets) - 1)]

        # Of `_PyRuntime`.
        self.finalizing = since_3_10(16, 24, 24, 608, 784)
        self.interpreters_head = since_3_10(32, 40, 40, 632, 808)
        self.runtime_gil = since_3_10(352, 360, 0)

        # Of a `PyInterpreterState`.
        self.interp_next = since_3_10(0, 0, 0, 7264, 7272)
        self.threads_head = since_3_10(8, 16, 72, 7344)
        self.modules = since_3_10(856, 888, 944, 7664 if free else 7656, 7712 if free else 7688)
        self.ceval_gil = since_3_10(0, 0, 384, 16)

        # Of the GIL.
        self.last_holder = 16 if free else 8
        self.locked = self.last_holder + 8
        self.cond = self.last_holder + 24
        self.mutex = self.last_holder + 72

        # Of a `PyThreadState`.
        self.state_prev, self.state_next, self.state_interp = STATE_PREV, STATE_NEXT, STATE_INTERP
        self.cframe = since_3_10(48, 56, 56, 0)
        self.root_cframe = since_3_10(264, 336, 272, 0)
        self.current_frame = since_3_10(24, 0, 0, 72)
        self.thread_id = since_3_10(176, 152, 136, 152)
        self.native_thread_id = since_3_10(0, 160, 144, 160)
        self.status = since_3_10(0, 0, 24, 32)
        self.datastack_chunk = since_3_10(0, 296, 232)

        # Of a `CFrame`.
        self.cframe_frame = since_3_10(0, 8, 0)
        self.cframe_previous = since_3_10(8, 16, 8, 0)

        # Of a frame.
        self.previous = since_3_10(24, 48, 8)
        self.instruction = since_3_10(96, 56)
        self.f_state = since_3_10(108, 0)
        self.is_entry = since_3_10(0, 68, 0)
        self.owner = since_3_10(0, 69, 70, 70, 78 if free else 74)
        self.tlbc_index = 72 if free and minor >= 14 else 0

        # Of a code object.
        self.co_code = since_3_10(48, 0)
        self.co_qualname = self.head + 112 if minor >= 11 else 0
        self.co_linetable = self.head + since_3_10(104, 120)
        self.co_firsttraceable = self.head + since_3_10(-self.head, 152, 160, 168, 176)
        self.co_tlbc = 224 if self.tlbc_index else 0
        adaptive = self.co_firsttraceable + (24 if self.co_tlbc else 16)
        self.co_code_adaptive = adaptive if minor >= 11 else 0

        self.func_code = self.head + 32

    @property
    def main_thread(self) -> int:
        return self.interpreters_head + (24 if self.minor >= 12 else 40)

    def checked(self, published: bytes) -> "Layout":
        """Takes in the start of `_Py_DebugOffsets`."""
        names = (_PUBLISHED_3_13 if self.minor == 13 else _PUBLISHED_3_14).split()
        rows = zip(names, struct.unpack_from(f"<{len(names)}Q", published), strict=True)
        for name, offset in list(rows)[3:]:
            if name in _MOVABLE and offset < _FURTHEST:
                setattr(self, name, offset)
            elif name != "-" and offset != getattr(self, name):
                raise UnsupportedError(
                    f"this CPython is not laid out as 3.{self.minor} is: it has {name} at"
                    f" {offset}, not at {getattr(self, name)}"
                )
        return self
