"""Tells the signals that the VM raises for itself from those that it dies of.

It lets the CPU make its null, stack and division checks, and stops threads by taking away a page
that they poll. A crash that is taken for one of those still ends in SIGABRT, which is reported.
"""

import re
import struct
from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGUSR2

from ncai_server.linux.signals import SignalInfo
from ncai_server.runtimes.hotspot import threads
from ncai_server.runtimes.hotspot.code_cache import Blob
from ncai_server.runtimes.hotspot.points import verified_entry
from ncai_server.runtimes.hotspot.vm import Vm
from ncai_server.target.view import View

HANDLED = frozenset({SIGSEGV, SIGBUS, SIGFPE, SIGILL})
SENT = frozenset({SIGUSR2, 62})
"""The first holds a thread for a sampler, the second wakes one whose channel is being closed."""

_PAGE = 4096
_SEGV_ACCERR = 2
_FURTHEST_BANG = 1 << 20
_POLL = re.compile(rb"(\x41|\xd5.)?\x85", re.DOTALL)
"""`test eax, [register]`."""
_DEOPTIMISE = b"\x0f\xff"
_SAFE_FETCH = re.compile(rb"\x48?\x8b(\x07\xc3\x48?\x89\xf0|\x37\x48?\x8b\xc6)\xc3")
"""A function that loads through its first argument, and returns its second if that faults."""
_LONGEST_PATTERN = 8


def is_safe_fetch(info: SignalInfo, code: bytes) -> bool:
    return info.number in (SIGSEGV, SIGBUS) and bool(_SAFE_FETCH.match(code))


def code_at(view: View, pc: int) -> bytes:
    return view.read(pc, _LONGEST_PATTERN)


def is_poll(info: SignalInfo, code: bytes) -> bool:
    at_a_page = info.fault_address is not None and info.fault_address % _PAGE == 0
    refused = (info.number, info.code) == (SIGSEGV, _SEGV_ACCERR)
    return refused and at_a_page and bool(_POLL.match(code))


def is_check(vm: Vm, info: SignalInfo, blob: Blob, pc: int, sp: int) -> bool:
    """Of a fault in the VM's generated code."""
    if info.number == SIGILL:
        return code_at(vm.view, pc).startswith(_DEOPTIMISE)
    # A bus error, from a mapped file that has shrunk, becomes an InternalError.
    if info.number != SIGSEGV or blob.name.startswith("jni_fast_"):
        return True
    address = info.fault_address
    if address is None:
        return False
    if -_FURTHEST_BANG < address - sp < _PAGE:
        return True
    # The copying stubs are given raw addresses by Unsafe, and check nothing.
    if blob.name.startswith("StubRoutines") or not _is_null(vm, address):
        return False
    if blob.name != "nmethod" or pc < verified_entry(blob):
        return True
    return pc - blob.code.start in _null_checks(blob)


def state_of(vm: Vm, sp: int) -> str | None:
    """`Java`, `vm` or `native`: the last part of the name. None if it is no Java thread."""
    if not (thread := thread_on(vm, sp)):
        return None
    state = vm.get(thread, "JavaThread::_thread_state")
    known = (
        name for name in ("Java", "native") if vm.tables.constant(f"_thread_in_{name}") == state
    )
    return next(known, "vm")


def thread_on(vm: Vm, sp: int) -> int | None:
    every = threads.java_threads(vm).values()
    return next((thread for thread in every if sp in threads.stack_of(vm, thread)), None)


def _is_null(vm: Vm, address: int) -> bool:
    """A compressed null pointer decodes to the heap's base, where nothing is mapped either."""
    fields = ("CompressedOops::_base", "CompressedOops::_narrow_oop._base")
    bases = (vm.static(field) for field in fields if vm.tables.has(field))
    return address < _PAGE or any(0 <= address - base < _PAGE for base in bases)


def _null_checks(blob: Blob) -> tuple[int, ...]:
    """The table is a count, then pairs of an instruction and where to go on if it faults."""
    vm = blob.vm

    def get(field: str) -> int:
        return vm.get(blob.address, f"nmethod::_{field}")

    start = get("nul_chk_table_offset")
    if vm.tables.has("nmethod::_immutable_data"):
        base, end = get("immutable_data"), get("handler_table_offset")
    else:
        base, end = blob.address, get("nmethod_end_offset")
    if start == end:
        return ()
    count = 2 * vm.int32(base + start)
    return struct.unpack(f"{count}I", vm.read(base + start + 4, 4 * count))[::2]
