"""perf_event_open(2): clock samples of a process's threads, and the records that go with them."""

import ctypes
import errno
import mmap
import os
import select
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ncai_server.linux import procfs
from ncai_server.linux.libc import checked, libc
from ncai_server.linux.perf_records import SAMPLE_TYPE, Record, parse

_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _CPU_CLOCK, _CLOEXEC = 1, 0, 8
_ENABLE, _DISABLE, _SET_OUTPUT = 0x2400, 0x2401, 0x2405
_FORMAT_LOST = 1 << 4

# `perf_event_attr`, as far as its third version: type, size, config, frequency, sample type, read
# format, flags, and after four fields that stay zero, the register mask and the size of the copy.
_ATTRIBUTES = struct.Struct("=IIQQQQQ32xQI4x")
_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 0, 1 << 1, 1 << 5, 1 << 6
_MMAP, _COMM, _FREQUENCY, _TASK, _ID_ALL = 1 << 8, 1 << 9, 1 << 10, 1 << 13, 1 << 18
_MMAP2, _COMM_EXEC, _INHERIT_THREAD = 1 << 23, 1 << 24, 1 << 35
_ALWAYS = _DISABLED | _INHERIT | _EXCLUDE_HYPERVISOR | _FREQUENCY | _ID_ALL
_ALWAYS |= _MMAP | _MMAP2 | _COMM | _COMM_EXEC | _TASK

_HEAD, _TAIL = 128, 129
"""Words of a ring's first page."""
_HEADER = struct.Struct("=IHH")
_SAMPLE_OVERHEAD = 512
_RING_SECONDS = 0.3
_ALL_RINGS = 64 << 20
_MOST_LISTINGS = 8


class LockedMemoryError(OSError):
    """Not even the smallest rings fit in the memory that this user may lock."""

    def __init__(self, wanted: int) -> None:
        super().__init__(errno.EPERM, os.strerror(errno.EPERM))
        self.wanted = wanted


class Settings(NamedTuple):
    frequency: int
    mask: int
    stack_bytes: int


class _Features(NamedTuple):
    flags: int
    read_format: int


# Linux 6.0 and later; 5.13 and later; and the rest, on which forked children are sampled too.
_GENERATIONS = (
    _Features(_INHERIT_THREAD, _FORMAT_LOST),
    _Features(_INHERIT_THREAD, 0),
    _Features(0, 0),
)


def _open(settings: Settings, features: _Features, tid: int, cpu: int) -> int:
    attributes = _ATTRIBUTES.pack(
        *(_SOFTWARE, _ATTRIBUTES.size, _CPU_CLOCK, settings.frequency, SAMPLE_TYPE),
        *(features.read_format, _ALWAYS | features.flags, settings.mask, settings.stack_bytes),
    )
    number = _SYSTEM_CALLS.get(os.uname().machine, -1)
    arguments = map(ctypes.c_long, (tid, cpu, -1, _CLOEXEC))
    buffer = ctypes.create_string_buffer(attributes)
    return checked(libc.syscall(ctypes.c_long(number), buffer, *arguments))


def is_filtered() -> bool:
    """The kernel refuses unknown flags first of all, so any other answer is a filter's."""
    number = _SYSTEM_CALLS.get(os.uname().machine, -1)
    libc.syscall(*map(ctypes.c_long, (number, 0, 0, 0, 0, -1)))
    return ctypes.get_errno() != errno.EINVAL


def setting(name: str) -> int | None:
    """One of the `kernel.perf_event_*` sysctls."""
    try:
        with open(f"/proc/sys/kernel/perf_event_{name}") as file:
            return int(file.read())
    except OSError:
        return None


def _online_cpus() -> list[int]:
    try:
        with open("/sys/devices/system/cpu/online") as file:
            spans = [span.split("-") for span in file.read().split(",")]
    except OSError:
        return list(range(os.cpu_count() or 1))
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


class _Ring:
    def __init__(self, descriptor: int, size: int) -> None:
        self._size = size
        self._memory = mmap.mmap(descriptor, mmap.PAGESIZE + size)
        # Through this the head and the tail are each read or written in one access.
        self._words = memoryview(self._memory).cast("Q")

    def close(self) -> None:
        self._words.release()
        self._memory.close()

    def drain(self, cpu: int, registers: int) -> list[Record]:
        head, tail, records = self._words[_HEAD], self._words[_TAIL], []
        while tail < head:
            kind, misc, size = _HEADER.unpack(self._read(tail, _HEADER.size))
            body = self._read(tail + _HEADER.size, size - _HEADER.size)
            if record := parse(kind, misc, body, cpu, registers):
                records.append(record)
            tail += size
        self._words[_TAIL] = tail
        return records

    def _read(self, position: int, size: int) -> bytes:
        start = mmap.PAGESIZE + position % self._size
        data = self._memory[start : start + size]
        return data + self._memory[mmap.PAGESIZE : mmap.PAGESIZE + size - len(data)]


class Events:
    """One for each thread and CPU, as only such an event can be both inherited and mapped.

    Those of a CPU share a ring. A thread that starts later inherits its creator's.
    """

    def __init__(self, pid: int, settings: Settings) -> None:
        """Raises OSError, and leaves nothing open then."""
        self._pid = pid
        self._settings = settings
        self._cpus = _online_cpus()
        self._descriptors: list[int] = []
        self._owners: dict[int, int] = {}
        self._rings: dict[int, _Ring] = {}
        self._watched = select.poll()
        self._alive = 0
        self._features: _Features | None = None
        self.ring_seconds = 0.0
        """For how long a busy CPU's ring can be left."""
        try:
            self._cover_threads()
        except BaseException:
            self.close()
            raise

    @property
    def sees_kernel(self) -> bool:
        return bool(self._features and not self._features.flags & _EXCLUDE_KERNEL)

    def drain(self) -> Iterator[Record]:
        registers = self._settings.mask.bit_count()
        for cpu, ring in self._rings.items():
            yield from ring.drain(cpu, registers)

    def any_alive(self) -> bool:
        """An event hangs up once its thread, and all that have inherited it, have lost it."""
        for descriptor, _ in self._watched.poll(0):
            self._watched.unregister(descriptor)
            self._alive -= 1
        return self._alive > 0

    def disable(self) -> None:
        for descriptor in self._descriptors:
            _control(descriptor, _DISABLE, 0)

    def lost(self) -> int | None:
        """None before Linux 6.0. A ring itself reports a loss only with its next record."""
        if not (self._features and self._features.read_format):
            return None
        return sum(struct.unpack("=QQ", os.read(each, 16))[1] for each in self._descriptors)

    def close(self) -> None:
        self._unmap()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _cover_threads(self) -> None:
        """One that is not covered yet may start another, so the list is read until it holds still.

        A thread may thus have an event both of its own and by inheritance.
        """
        seen: set[int] = set()
        for _ in range(_MOST_LISTINGS):
            new = [tid for tid in procfs.threads(self._pid) if tid not in seen]
            if not new:
                break
            seen.update(new)
            for tid in new:
                with suppress(ProcessLookupError):
                    self._cover(tid)
        if not self._rings:
            raise ProcessLookupError(f"process {self._pid} has no live thread")

    def _cover(self, tid: int) -> None:
        own = {cpu: self._open(tid, cpu) for cpu in self._cpus}
        if not self._rings:
            self._map(own)
        for cpu, descriptor in own.items():
            if descriptor != self._owners[cpu]:
                _control(descriptor, _SET_OUTPUT, self._owners[cpu])
            self._watched.register(descriptor, select.POLLHUP)
            self._alive += 1
            _control(descriptor, _ENABLE, 0)

    def _open(self, tid: int, cpu: int) -> int:
        if self._features:
            descriptor = _open(self._settings, self._features, tid, cpu)
        else:
            try:
                descriptor = self._open_first(tid, cpu, 0)
            except PermissionError:
                descriptor = self._open_first(tid, cpu, _EXCLUDE_KERNEL)
        self._descriptors.append(descriptor)
        return descriptor

    def _open_first(self, tid: int, cpu: int, flags: int) -> int:
        for generation in _GENERATIONS:
            features = generation._replace(flags=generation.flags | flags)
            try:
                descriptor = _open(self._settings, features, tid, cpu)
            except OSError as error:
                if error.errno != errno.EINVAL or generation is _GENERATIONS[-1]:
                    raise
            else:
                break
        self._features = features
        return descriptor

    def _map(self, owners: dict[int, int]) -> None:
        """Rings are locked memory, so they are halved until they are allowed."""
        sample = self._settings.stack_bytes + _SAMPLE_OVERHEAD
        rate = sample * self._settings.frequency
        least = _power_of_two(max(3 * sample, 64 << 10))
        most = _power_of_two(_ALL_RINGS // len(owners) + 1) // 2
        size = max(least, min(_power_of_two(int(rate * _RING_SECONDS)), most))
        while not self._try_to_map(owners, size):
            if size == least:
                raise LockedMemoryError(len(owners) * (least + mmap.PAGESIZE))
            size //= 2
        self._owners, self.ring_seconds = owners, size / rate

    def _try_to_map(self, owners: dict[int, int], size: int) -> bool:
        try:
            for cpu, descriptor in owners.items():
                self._rings[cpu] = _Ring(descriptor, size)
        except OSError as error:
            self._unmap()
            if error.errno in (errno.EPERM, errno.ENOMEM):
                return False
            # Newer kernels will not map the event of a thread that has ended since.
            raise (ProcessLookupError() if error.errno == errno.ENODEV else error) from None
        return True

    def _unmap(self) -> None:
        while self._rings:
            self._rings.popitem()[1].close()


def _control(descriptor: int, request: int, argument: int) -> None:
    checked(libc.ioctl(descriptor, ctypes.c_ulong(request), ctypes.c_long(argument)))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
