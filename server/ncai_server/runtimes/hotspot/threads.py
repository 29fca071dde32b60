"""The VM's list of Java threads."""

from contextlib import suppress
from typing import NamedTuple

from ncai_server.runtimes.hotspot.live import Live
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import BusyError, UnreadableError

_LIST = "ThreadsSMRSupport::_java_thread_list"
_ATTEMPTS = 8


class Anchor(NamedTuple):
    """The last Java frame, which a thread records when it calls out of Java."""

    pc: int
    sp: int
    fp: int


def java_threads(vm: Vm) -> dict[int, int]:
    """Each `JavaThread`, by the id that its thread has in the VM's own PID namespace."""
    listed = _listed(vm)
    # Only pages that are read after the list are sure to hold its newest threads.
    vm, found = Vm(vm.view, vm.tables), {}
    for thread in listed:
        with suppress(UnreadableError):  # It has ended since, and its memory has a new use.
            if native := vm.get(thread, "JavaThread::_osthread"):
                found[vm.get(native, "OSThread::_thread_id")] = thread
    return found


def _listed(vm: Vm) -> tuple[int, ...]:
    """Whenever a thread starts or ends, the VM makes a new list and frees the old one."""
    live = Live(vm)
    for _ in range(_ATTEMPTS):
        listed = live.get(0, _LIST)
        if not listed:
            return ()
        try:
            count = live.get(listed, "ThreadsList::_length")
            data = live.read(live.get(listed, "ThreadsList::_threads"), count * WORD)
        except UnreadableError:
            if live.get(0, _LIST) == listed:
                raise
        else:
            if live.get(0, _LIST) == listed:
                return tuple(memoryview(data).cast("Q"))
    raise BusyError("the JVM's threads start and end faster than they can be listed")


def stack_of(vm: Vm, thread: int) -> range:
    base = vm.get(thread, "JavaThread::_stack_base")
    return range(base - vm.get(thread, "JavaThread::_stack_size"), base)


def anchor_at(vm: Vm, address: int) -> Anchor | None:
    sp = vm.get(address, "JavaFrameAnchor::_last_Java_sp")
    if not sp:
        return None
    pc = vm.get(address, "JavaFrameAnchor::_last_Java_pc") or vm.word(sp - WORD)
    return Anchor(pc, sp, vm.get(address, "JavaFrameAnchor::_last_Java_fp"))
