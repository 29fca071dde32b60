"""The program that runs the data-access library, as `python -I -S`. It imports nothing of ours.

It gives up its rights, loads the library, and then calls whichever of its methods the tracer
names. From the load onwards the library may have taken it over, so nothing after that point
protects anyone: the kernel's filter does, and the tracer's distrust of what it is sent.
"""

import ctypes
import os
import resource
import struct
import sys
from ctypes import CFUNCTYPE, c_int32, c_uint32, c_uint64

TYPE_CHECKING = False  # Importing `typing` would take a third of the start-up.
if TYPE_CHECKING:
    from collections.abc import Callable

LENGTH = struct.Struct("<I")
"""Goes before whatever the tracer sends: the filter, a batch of orders, or memory."""
ORDER = struct.Struct("<BBHIQI")
"""Kind, number of arguments, slot, which arguments are offsets into the data that follows them,
the object, and the size of that data."""
CALL, TELL, FORGET, PRETEND, RATION = range(5)
FUNCTION = 0xFFFF
"""As a slot: the object is itself the function."""
REPORT = struct.Struct("<IIQ")
"""Kind, size, and a result or an address."""
READY, ANSWER, READ, UNCONFINED, UNLOADABLE = range(0x6E636100, 0x6E636105)
ENTRIES = struct.Struct("<QQ")
"""Follows READY: CLRDataCreateInstance, and the ICLRDataTarget to give it."""

NOBODY = 65534
MOST_CPU_SECONDS = 60
MOST_MEMORY = 1 << 30
ARENA, ARENA_SIZE = 0x2000_0000_0000, 4 << 20
"""The library of .NET 8 unmaps a block of this size at each flush, and maps and clears another.
The page faults would be nine tenths of the cost of a question, so it gets the same one back."""

_PATH = b"/libmscordaccore.so"
_PAGE, _BLOCK, _MOST_PAGES = 4096, 16384, 8192
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_NAME, _SET_SECCOMP = 1, 4, 15, 22
_CAPBSET_DROP, _SET_NO_NEW_PRIVS = 24, 38
_CAPABILITY_VERSION_3, _CAP_KILL, _CAP_SETGID, _CAP_SETUID = 0x20080522, 5, 6, 7
_SIGKILL, _SIGSYS, _SA_SIGINFO, _ENOENT = 9, 31, 4, 2
_FSTAT, _MMAP, _MUNMAP, _OPENAT, _NEWFSTATAT, _PIPE2 = 5, 9, 11, 257, 262, 293
_READ_WRITE, _PRIVATE_ANONYMOUS = 3, 0x22
_NO_DESCRIPTOR = 1 << 20
_REGISTERS, _RDI, _RSI, _RDX, _RAX = 40, 8, 9, 12, 13  # In a ucontext_t.
_E_NOTIMPL, _E_NOINTERFACE, _E_FAIL = 0x80004001, 0x80004002, 0x80004005
_AMD64 = 0x8664

_libc = ctypes.CDLL(None, use_errno=True)
_forever: list[object] = []
"""What native code has pointers to."""


class Link:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._incoming = open(descriptor, "rb", 2 * _BLOCK, closefd=False)  # noqa: SIM115

    def receive(self) -> bytes:
        header = self._incoming.read(LENGTH.size)
        if len(header) < LENGTH.size:
            os._exit(0)
        return self._incoming.read(LENGTH.unpack(header)[0])

    def send(self, kind: int, size: int, value: int = 0, data: bytes = b"") -> None:
        rest = REPORT.pack(kind, size, value) + data
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def give_up(self, kind: int, why: object) -> None:
        text = str(why).encode(errors="replace")[:500]
        self.send(kind, len(text), 0, text)
        os._exit(1)


def _checked(result: int, what: str) -> None:
    if result == -1:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")


def _prctl(option: int, first: int, second: int = 0) -> int:
    result: int = _libc.prctl(option, *map(c_uint64, (first, second, 0, 0)))
    return result


def _lasting(data: bytes) -> int:
    _forever.append(buffer := ctypes.create_string_buffer(data))
    return ctypes.addressof(buffer)


def _native(function: "Callable[..., int]", *arguments: "type[c_uint32 | c_uint64]") -> int:
    _forever.append(callback := CFUNCTYPE(c_uint32, *arguments)(function))
    return c_uint64.from_buffer(callback).value


def _word(address: int) -> int:
    return c_uint64.from_address(address).value


def _keep_only(*descriptors: int) -> None:
    for number in map(int, os.listdir("/proc/self/fd")):
        if number not in descriptors:
            _libc.close(number)


def _drop_identity() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    sets = (c_uint32 * 6)()
    _checked(_libc.capget(header, sets), "capget")
    for capability in range(64):
        # This takes a capability too, and with no_new_privs the set no longer matters.
        _prctl(_CAPBSET_DROP, capability)
    # Without CAP_KILL the tracer could not end another user's process, not even by dying.
    if all(sets[0] >> each & 1 for each in (_CAP_KILL, _CAP_SETGID, _CAP_SETUID)):
        # A user namespace may forbid the first, and have no such ids for the others.
        _libc.setgroups(0, None)
        _libc.setresgid(NOBODY, NOBODY, NOBODY)
        _libc.setresuid(NOBODY, NOBODY, NOBODY)
    _checked(_libc.capset(header, (c_uint32 * 6)()), "capset")


def _confine(tracer: int, program: bytes) -> None:
    os.chdir("/")
    # Python has set a locale there. `clearenv` would leave a null list, which crashes the library.
    for name in os.environ:
        os.unsetenv(name)
    _prctl(_SET_NAME, _lasting(b"ncai-dac"))
    _drop_identity()
    for kind, most in (
        (resource.RLIMIT_AS, MOST_MEMORY),
        (resource.RLIMIT_CPU, MOST_CPU_SECONDS),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_MEMLOCK, 0),
        (resource.RLIMIT_NOFILE, 0),
        (resource.RLIMIT_NPROC, 0),
    ):
        present = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if present < 0 else min(most, present),) * 2)
    # A change of user resets these two.
    _checked(_prctl(_SET_DUMPABLE, 0), "PR_SET_DUMPABLE")
    _checked(_prctl(_SET_PDEATHSIG, _SIGKILL), "PR_SET_PDEATHSIG")
    if os.getppid() != tracer:
        os._exit(0)
    _checked(_prctl(_SET_NO_NEW_PRIVS, 1), "PR_SET_NO_NEW_PRIVS")
    described = _lasting(struct.pack("HP", len(program) // 8, _lasting(program)))
    _checked(_prctl(_SET_SECCOMP, 2, described), "seccomp")
    if _libc.access(b"/", os.F_OK) != -1:
        raise OSError("seccomp: the filter was accepted, but has no effect")


def _imitate_calls(library: int) -> None:
    """Answers the calls that the filter turns into SIGSYS.

    A filter cannot read a path, so it cannot allow one file; and the loader's `fstat` is, in some
    versions of glibc, a call that takes a path too.
    """
    syscall = CFUNCTYPE(*[ctypes.c_int64] * 8)(("syscall", _libc))
    spare: list[int] = []

    def arena() -> int:
        if spare:
            return ctypes.memset(spare.pop(), 0, ARENA_SIZE)
        found: int = syscall(_MMAP, ARENA, ARENA_SIZE, _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)
        return found

    def imitate(_: int, info: int, context: int) -> int:
        number = c_int32.from_address(info + 24).value
        registers = (ctypes.c_int64 * 16).from_address(context + _REGISTERS)
        first, second = registers[_RDI], registers[_RSI]
        result = -_ENOENT
        if number == _OPENAT and ctypes.string_at(second) == _PATH:
            result = library
        elif number == _NEWFSTATAT and c_int32(first).value == library:
            result = syscall(_FSTAT, library, registers[_RDX], 0, 0, 0, 0)
        elif number == _PIPE2:
            # The library makes a pipe for a thread that it never starts.
            (c_int32 * 2).from_address(first)[:] = [_NO_DESCRIPTOR] * 2
            result = 0
        elif number == _MMAP:
            result = arena()
        elif number == _MUNMAP:
            spare.append(first)
            result = 0
        registers[_RAX] = result
        return 0

    handler = _native(imitate, c_uint32, c_uint64, c_uint64)
    action = struct.pack("P128xiP", handler, _SA_SIGINFO, 0)
    _checked(_libc.sigaction(_SIGSYS, action, None), "sigaction")


class Target:
    """An ICLRDataTarget, whose memory is fetched from the tracer."""

    def __init__(self, link: Link, base: int) -> None:
        self._link = link
        self.pages: dict[int, bytes] = {}
        self.pretence = (0, b"")
        """An address, and what is to be read there in place of the truth."""
        self.reads_left = -1
        """Negative if there is no limit."""

        def query(_: int, __: int, out: int) -> int:
            c_uint64.from_address(out).value = 0
            return _E_NOINTERFACE

        def giving(value: int) -> int:
            def give(_: int, out: int) -> int:
                c_uint32.from_address(out).value = value
                return 0

            return _native(give, c_uint64, c_uint64)

        def image_base(_: int, __: int, out: int) -> int:
            c_uint64.from_address(out).value = base
            return 0

        count = _native(lambda: 1)
        methods = [
            _native(query, c_uint64, c_uint64, c_uint64),
            count,
            count,
            giving(_AMD64),
            giving(8),
            _native(image_base, c_uint64, c_uint64, c_uint64),
            _native(self._read_virtual, c_uint64, c_uint64, c_uint64, c_uint32, c_uint64),
            *[_native(lambda: _E_NOTIMPL)] * 7,
        ]
        self.address = _lasting(struct.pack("P", _lasting(struct.pack("14P", *methods))))

    def _read_virtual(self, _: int, address: int, buffer: int, size: int, done: int) -> int:
        if not self.reads_left:
            return _E_FAIL
        self.reads_left -= 1
        # After an exception, ctypes would return whatever happened to be there.
        try:
            data = self._read(address, size)
            at, word = self.pretence
            if word and 0 <= at - address <= len(data) - len(word):
                data = data[: at - address] + word + data[at - address + len(word) :]
        except MemoryError:
            data = b""
        ctypes.memmove(buffer, data, len(data))
        if done:
            c_uint32.from_address(done).value = len(data)
        return 0 if data or not size else _E_FAIL

    def _read(self, address: int, size: int) -> bytes:
        if size > _BLOCK:
            return self._fetch(address, size)
        offset = address % _PAGE
        page = self.pages.get(address - offset)
        if page is None:
            page = self._page(address - offset)
        data = page[offset : offset + size]
        if data and len(data) < size and len(page) == _PAGE:
            return data + self._read(address + len(data), size - len(data))
        return data

    def _page(self, start: int) -> bytes:
        """Its successors come too: a round trip costs more than they do."""
        if len(self.pages) > _MOST_PAGES:
            self.pages.clear()
        block = self._fetch(start, _BLOCK)
        for at in range(0, len(block) or 1, _PAGE):
            self.pages.setdefault(start + at, block[at : at + _PAGE])
        return self.pages[start]

    def _fetch(self, address: int, size: int) -> bytes:
        self._link.send(READ, size, address)
        return self._link.receive()


def _load() -> int:
    library = ctypes.CDLL(_PATH.decode())
    create = ctypes.cast(library.CLRDataCreateInstance, ctypes.c_void_p).value
    if not create or not library.DllMain(c_uint64(library._handle), 1, None):
        raise OSError("its DllMain failed")
    return create


def _obey(batch: bytes, link: Link, target: Target) -> None:
    at = 0
    while at < len(batch):
        kind, count, slot, pointers, subject, size = ORDER.unpack_from(batch, at)
        given = struct.unpack_from(f"<{count}Q", batch, at + ORDER.size)
        at += ORDER.size + 8 * count + size
        if kind == FORGET:
            target.pages.clear()
        elif kind == RATION:
            target.reads_left = subject
        elif kind == PRETEND:
            target.pretence = (subject, batch[at - size : at])
        else:
            data = ctypes.create_string_buffer(batch[at - size : at], size)
            start = ctypes.addressof(data)
            arguments = [each + start * (pointers >> n & 1) for n, each in enumerate(given)]
            if slot != FUNCTION:
                arguments.insert(0, subject)
                subject = _word(_word(subject) + 8 * slot)
            result = CFUNCTYPE(c_uint32, *[c_uint64] * len(arguments))(subject)(*arguments)
            target.reads_left = -1
            if kind == CALL:
                link.send(ANSWER, size, result, data.raw)


def main() -> None:
    socket, library, tracer, base = map(int, sys.argv[1:5])
    link = Link(socket)
    try:
        # These are the server's own, and out of reach once the filter is on.
        _forever.extend(map(ctypes.CDLL, sys.argv[5:]))
    except OSError as error:
        link.give_up(UNLOADABLE, error)
    try:
        target = Target(link, base)
        _imitate_calls(library)
        _keep_only(socket, library)
        _confine(tracer, link.receive())
    except (OSError, ValueError, MemoryError) as error:
        link.give_up(UNCONFINED, error)
    try:
        link.send(READY, ENTRIES.size, 0, ENTRIES.pack(_load(), target.address))
    except (OSError, AttributeError) as error:
        link.give_up(UNLOADABLE, error)
    while True:
        _obey(link.receive(), link, target)
