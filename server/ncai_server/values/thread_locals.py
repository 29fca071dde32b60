"""Where a thread has its copy of a module's thread-local variables, without running any code.

A program's own are at a fixed distance from the thread pointer. For a library, glibc publishes the
layout of the loader's tables in its `_thread_db_*` symbols, and those tables say.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol, runtime_checkable

from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.target.lookup import lookup
from ncai_server.target.module import Module
from ncai_server.values.target import NoValue, Target

_PT_TLS = 7
# Word offsets in <link.h>'s `link_map`.
_L_LD, _L_NEXT = 2, 3
_LONGEST_LIST = 65536
_UNTOUCHED = "this thread has not used that library's thread-local storage yet"
UNRECORDED = "the thread's pointer to its thread-local storage was not recorded"

Finder = Callable[[int], int]
"""From a thread pointer, the address of that thread's block."""


@runtime_checkable
class Numbered(Protocol):
    """A thread's state that has the id by which its own process knows it."""

    id: int


def finder_for(target: Target, module: Module) -> Finder:
    if module not in target.blocks:
        is_program = target.modules.entry_point in module
        finder = (
            _of_program(target, module) if is_program else partial(_Loader(target).block, module)
        )
        target.blocks[module] = finder
    return target.blocks[module]


def fixed_distance(target: Target, module: Module) -> int | None:
    """From any thread's pointer to its block, unless each thread allocates its own."""
    if target.modules.entry_point in module:
        return finder_for(target, module)(0)
    loader = _Loader(target)
    return loader.distance(loader.link_map(module))


def listed_pointer(target: Target, thread: int) -> int:
    """A thread's pointer from glibc's lists of threads, for a core that lacks the register."""
    try:
        return _Loader(target).thread_pointer(thread)
    except NoValue:
        raise NoValue(UNRECORDED) from None


def _of_program(target: Target, module: Module) -> Finder:
    try:
        image = Elf(lambda offset, size: target.read_some(module.start + offset, size))
        segment = next(segment for segment in image.segments if segment.type == _PT_TLS)
    except (BadElfError, StopIteration):
        raise NoValue(f"{module.name} has no thread-local segment") from None
    offset = target.machine.abi.program_block(segment.address, segment.size, segment.alignment)
    return lambda thread_pointer: thread_pointer + offset


class _Loader:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._globals = self._symbol("_rtld_global")
        self._fields: dict[str, int] = {}

    def thread_pointer(self, thread: int) -> int:
        target = self._target
        for name in ("rtld_global__dl_stack_user", "rtld_global__dl_stack_used"):
            link = head = self._globals + self._offset(name)
            for _ in range(_LONGEST_LIST):
                link = self._get(link, "list_t_next")
                if link in (head, 0):
                    break
                record = link - self._offset("pthread_list")
                number = target.read(record + self._offset("pthread_tid"), 4)
                if int.from_bytes(number, target.byte_order) == thread:
                    return record + self._offset("pthread_dtvp") - target.machine.abi.dtv_offset
        raise NoValue(UNRECORDED)

    def distance(self, link: int) -> int | None:
        # Neither 0, for "not decided", nor -1 or -2, for "never".
        offset = self._get(link, "link_map_l_tls_offset")
        is_static = 0 < offset < self._target.address_mask - 1
        return self._target.machine.abi.static_block(offset) if is_static else None

    def block(self, module: Module, thread_pointer: int) -> int:
        target, word = self._target, self._target.word_size
        link = self.link_map(module)
        if (distance := self.distance(link)) is not None:
            return thread_pointer + distance
        number = self._get(link, "link_map_l_tls_modid")
        table = target.word(thread_pointer + target.machine.abi.dtv_offset)
        # A table that is older than the library may have another's block under the same number.
        if not number or target.word(table) < self._generation(number):
            raise NoValue(_UNTOUCHED)
        block = target.word(table + number * 2 * word)
        if block in (0, target.address_mask):
            raise NoValue(_UNTOUCHED)
        return block

    def link_map(self, module: Module) -> int:
        word, link = self._target.word_size, self._target.word(self._globals)
        for _ in range(_LONGEST_LIST):
            if not link:
                break
            if self._target.word(link + _L_LD * word) in module:
                return link
            link = self._target.word(link + _L_NEXT * word)
        raise NoValue(f"{module.name} is not in the loader's list")

    def _generation(self, number: int) -> int:
        """When the loader gave that number out."""
        chunk = self._get(self._globals, "rtld_global__dl_tls_dtv_slotinfo_list")
        while chunk and 0 < (length := self._get(chunk, "dtv_slotinfo_list_len")) <= number:
            chunk, number = self._get(chunk, "dtv_slotinfo_list_next"), number - length
        slots = chunk + self._offset("dtv_slotinfo_list_slotinfo")
        return self._get(slots + number * 2 * self._target.word_size, "dtv_slotinfo_gen")

    def _get(self, record: int, field: str) -> int:
        return self._target.word(record + self._offset(field))

    def _offset(self, field: str) -> int:
        """A description is three 32-bit numbers: bits, count and offset."""
        if field not in self._fields:
            data = self._target.read(self._symbol(f"_thread_db_{field}") + 8, 4)
            self._fields[field] = int.from_bytes(data, self._target.byte_order)
        return self._fields[field]

    def _symbol(self, name: str) -> int:
        for definition in lookup(self._target.modules, name):
            return definition.address
        raise NoValue("a library's thread-local storage can only be found with glibc 2.34 or later")
