"""The VM's list of Java threads."""

from typing import NamedTuple

from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm

_MOST_THREADS = 1 << 20


class Anchor(NamedTuple):
    """The last Java frame, which a thread records when it calls out of Java."""

    pc: int
    sp: int
    fp: int


def java_threads(vm: Vm) -> dict[int, int]:
    """Each `JavaThread`, by the id that its thread has in the VM's own PID namespace."""
    listed = vm.static("ThreadsSMRSupport::_java_thread_list")
    count = vm.get(listed, "ThreadsList::_length") if listed else 0
    if count > _MOST_THREADS:
        raise torn(f"it lists {count} threads")
    return {
        vm.get(native, "OSThread::_thread_id"): thread
        for thread in (vm.words(vm.get(listed, "ThreadsList::_threads"), count) if count else ())
        if (native := vm.get(thread, "JavaThread::_osthread"))
    }


def stack_of(vm: Vm, thread: int) -> range:
    base = vm.get(thread, "JavaThread::_stack_base")
    return range(base - vm.get(thread, "JavaThread::_stack_size"), base)


def anchor_at(vm: Vm, address: int) -> Anchor | None:
    sp = vm.get(address, "JavaFrameAnchor::_last_Java_sp")
    if not sp:
        return None
    pc = vm.get(address, "JavaFrameAnchor::_last_Java_pc") or vm.word(sp - WORD)
    return Anchor(pc, sp, vm.get(address, "JavaFrameAnchor::_last_Java_fp"))
