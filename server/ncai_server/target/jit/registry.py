"""The images that a target's JITs have registered, as last seen."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from ncai_server.linux.procfs import Region
from ncai_server.symbols.elf import BadElfError, Segment
from ncai_server.symbols.table import FUNC, NOTYPE
from ncai_server.target.jit.lists import (
    MOST_ENTRIES,
    REGISTER,
    UNREGISTER,
    Descriptor,
    Entry,
    Header,
)
from ncai_server.target.jit.module import JitModule, NoCodeError
from ncai_server.target.module import Module
from ncai_server.target.modules import Changes, Modules

_DESCRIPTOR, _ANNOUNCER = b"__jit_debug_descriptor", b"__jit_debug_register_code"
_MOST_IN_A_MODULE = 8
_LARGEST_IMAGE = 256 << 20
_MOST_BYTES = 512 << 20
_MOST_SEGMENTS = 1 << 19
_MOST_WARNINGS = 20


@dataclass(slots=True)
class _Record:
    entry: Entry
    fingerprint: int
    is_linked: bool
    """Whether its neighbour showed it to be in the list. Some JITs keep no backward links."""
    module: JitModule | None = None
    """None if it was refused, or another has taken its place."""
    cost: int = 0
    """The bytes that were read for it."""


class Registry:
    """Each change costs the same, however many images there are, once `is_followed`."""

    def __init__(self, modules: Modules, ids: Iterator[int], warn: Callable[[str], None]) -> None:
        self._modules = modules
        self._view = modules.view
        self._ids = ids
        self._tell = warn
        self._told: set[str] = set()
        self._lists: dict[Descriptor, dict[int, _Record]] = {}
        self._headers: dict[Descriptor, Header] = {}
        self.announcers: dict[int, Module] = {}
        """The functions that JITs call after each change, and the module of each."""
        self.is_followed = False
        """Whether `announce` is being called from all of those."""
        self.images: dict[JitModule, _Record] = {}
        self._starts: list[int] = []
        self._spans: list[tuple[int, JitModule]] = []
        """The end and the module for each of `_starts`. None overlaps another."""
        self._cost = 0
        self._regions: list[Region] | None = None
        self._loaded: dict[Module, None] = {}
        self._unloaded: list[Module] = []

    def at(self, address: int) -> JitModule | None:
        index = bisect_right(self._starts, address)
        if not index or address >= self._spans[index - 1][0]:
            return None
        module = self._spans[index - 1][1]
        return module if module.is_still_mapped() else None

    def search(self, owner: Module) -> None:
        """Its symbols may be local ones, and it may have several of each."""
        for symbol in owner.symbols.named(_ANNOUNCER)[:_MOST_IN_A_MODULE]:
            address = owner.bias + symbol.address
            if symbol.type in (FUNC, NOTYPE) and owner.has_code_at(address):
                self.announcers[address] = owner
        for symbol in owner.symbols.named(_DESCRIPTOR)[:_MOST_IN_A_MODULE]:
            if (address := owner.bias + symbol.address) in owner:
                self._lists[Descriptor(self._view, owner, address, symbol.exported)] = {}

    def take_in(self, files: Changes) -> None:
        """A library takes its lists with it, and may be mapped where a JIT has left an image."""
        for descriptor in [each for each in self._lists if each.owner in files.unloaded]:
            for address in list(self._lists[descriptor]):
                self._remove(descriptor, address)
            del self._lists[descriptor]
            self._headers.pop(descriptor, None)
        self.announcers = {at: m for at, m in self.announcers.items() if m not in files.unloaded}
        for file in files.loaded:
            for module in self._within(file.start, file.end):
                if any(segment.address in file for segment in module.segments):
                    self._drop(module)

    def read_lists(self) -> None:
        """Those that may have changed unannounced."""
        for descriptor in self._lists:
            is_new = descriptor not in self._headers
            if is_new or not (self.is_followed and descriptor.is_announced):
                self._read_list(descriptor)

    def follow(self) -> None:
        """All `announcers` are watched from now on. What they did before was not heard."""
        owners = set(self.announcers.values())
        for descriptor in self._lists:
            was_heard = self.is_followed and descriptor.is_announced
            descriptor.is_announced = descriptor.owner in owners or (
                descriptor.exported and bool(owners)
            )
            if not was_heard:
                self._headers.pop(descriptor, None)
        self.is_followed = True

    def announce(self, announcer: int) -> None:
        """A thread is at the start of that function."""
        own = [each for each in self._lists if each.owner is self.announcers.get(announcer)]
        for descriptor in self._lists:
            header = descriptor.header()
            if own == [descriptor]:
                self._obey(descriptor, header)
                continue
            # The loader may have bound its JIT to this function. Or else another thread is in
            # the middle of a change, and the action may not yet be the one for that entry.
            is_news = header.relevant and header != self._headers.get(descriptor)
            if is_news and (header.action == REGISTER) == descriptor.links(header.relevant):
                self._obey(descriptor, header)

    def changes(self) -> Changes:
        """Since the last call. Unloaded modules have yet to be closed."""
        changes = Changes(list(self._loaded), self._unloaded)
        self._loaded, self._unloaded = {}, []
        for module in changes.loaded:
            module.id = next(self._ids)
        return changes

    def _obey(self, descriptor: Descriptor, header: Header) -> None:
        self._headers[descriptor] = header
        entry = descriptor.entry(header.relevant) if header.is_known else None
        if header.action == UNREGISTER:
            self._remove(descriptor, header.relevant)
        elif header.action == REGISTER and entry:
            self._note(descriptor, entry)
        else:
            self._read_list(descriptor)

    def _read_list(self, descriptor: Descriptor) -> None:
        self._headers[descriptor] = descriptor.header()
        walk, records = descriptor.walk(), self._lists[descriptor]
        if walk.problem:
            self._warn(f"the list of JIT code in {descriptor.owner.name} {walk.problem}")
        is_whole = walk.is_steady and not walk.problem
        for address in records.keys() - {entry.address for entry in walk.entries}:
            if is_whole or not _stands(descriptor, records[address]):
                self._remove(descriptor, address)
        for entry in reversed(walk.entries):
            self._note(descriptor, entry)

    def _note(self, descriptor: Descriptor, entry: Entry) -> None:
        records = self._lists[descriptor]
        record = _Record(entry, descriptor.fingerprint(entry), descriptor.links(entry.address))
        known = records.get(entry.address)
        if known and (known.entry, known.fingerprint) == (entry, record.fingerprint):
            known.is_linked = record.is_linked
            return
        self._remove(descriptor, entry.address)
        if len(records) >= MOST_ENTRIES:
            self._warn(f"{descriptor.owner.name} has more than {MOST_ENTRIES:,} images of JIT code")
            return
        problem = None
        try:
            module = self._read_image(descriptor, record)
        except BadElfError as error:
            module, problem = None, error
        if not _stands(descriptor, record):
            self._cost -= record.cost
            return  # It was freed as it was read.
        records[entry.address] = record
        if module:
            self._admit(descriptor, record, module)
        elif not isinstance(problem, NoCodeError):
            name = descriptor.owner.name
            self._warn(f"the JIT image at {entry.image:#x}, from {name}, is ignored: {problem}")

    def _read_image(self, descriptor: Descriptor, record: _Record) -> JitModule:
        _, address, size = record.entry
        ident = self._view.read(address, min(size, len(descriptor.owner.layout.ident)))
        if not ident.startswith(b"\x7fELF"):
            raise BadElfError("it is not an ELF file" if ident else "it is empty, or not mapped")
        if size > _LARGEST_IMAGE:
            raise BadElfError(f"it claims {size:,} bytes, and the limit is {_LARGEST_IMAGE:,}")
        if self._cost + size > _MOST_BYTES:
            raise BadElfError(f"the images together have more than {_MOST_BYTES:,} bytes")
        record.cost = size
        self._cost += size
        data = self._view.read(address, size)
        if len(data) < size:
            raise BadElfError("it is not all mapped")
        module = JitModule(self._view, data, self._warn)
        if (module.layout, module.cpu) != (descriptor.owner.layout, descriptor.owner.cpu):
            raise BadElfError(f"it is not for {self._view.machine.arch.name}")
        self._check_claims(module)
        return module

    def _check_claims(self, module: JitModule) -> None:
        if len(self._starts) + len(module.segments) > _MOST_SEGMENTS:
            raise BadElfError(f"the images together have more than {_MOST_SEGMENTS:,} sections")
        if any(_end(one) > other.address for one, other in pairwise(module.segments)):
            raise BadElfError("its sections overlap in memory")
        if _end(module.segments[-1]) >> 8 * module.layout.word_size:
            raise BadElfError("it reaches beyond the address space")
        for segment in module.segments:
            if other := self._modules.file_within(segment.address, _end(segment)):
                raise BadElfError(f"it claims addresses that belong to {other.name}")
        for segment in module.code:
            if not all(self._view.read(at, 1) for at in (segment.address, _end(segment) - 1)):
                raise BadElfError(f"it claims code at {segment.address:#x}, which is not mapped")

    def _admit(self, descriptor: Descriptor, record: _Record, module: JitModule) -> None:
        # A JIT may reuse memory without unregistering what was there, so the newer image wins.
        for segment in module.code:
            for older in self._within(segment.address, _end(segment)):
                self._drop(older)
        for segment in module.segments:
            if not self._within(segment.address, _end(segment)):
                index = bisect_left(self._starts, segment.address)
                self._starts.insert(index, segment.address)
                self._spans.insert(index, (_end(segment), module))
        module.is_registered = partial(self._is_registered, descriptor, record)
        module.mapping_harm = partial(self._mapping_harm, descriptor)
        record.module, self.images[module], self._loaded[module] = module, record, None
        self._regions = None

    def _within(self, start: int, end: int) -> list[JitModule]:
        first = bisect_right(self._starts, start)
        if first and self._spans[first - 1][0] > start:
            first -= 1
        spans = self._spans[first : bisect_left(self._starts, end)]
        return list(dict.fromkeys(module for _, module in spans))

    def _remove(self, descriptor: Descriptor, address: int) -> None:
        if record := self._lists[descriptor].pop(address, None):
            self._cost -= record.cost
            if record.module:
                self._drop(record.module)

    def _drop(self, module: JitModule) -> None:
        self.images.pop(module).module = None
        for segment in module.segments:
            index = bisect_left(self._starts, segment.address)
            if index < len(self._spans) and self._spans[index][1] is module:
                del self._starts[index], self._spans[index]
        if module in self._loaded:
            del self._loaded[module]
        else:
            self._unloaded.append(module)

    def _is_registered(self, descriptor: Descriptor, record: _Record) -> bool:
        if record.module is None or (self.is_followed and descriptor.is_announced):
            return record.module is not None
        is_listed = record.is_linked or descriptor.reaches(record.entry.address)
        return is_listed and _stands(descriptor, record)

    def _mapping_harm(self, descriptor: Descriptor, address: int) -> str | None:
        if self.is_followed and not descriptor.is_announced:
            return f"{descriptor.owner.name} has no {_ANNOUNCER.decode()} to say when code is freed"
        if self._regions is None:
            self._regions = [region for region in self._view.regions() if region.shared]
        if any(region.start <= address < region.end for region in self._regions):
            return (
                "it is in a shared mapping, where a trap would reach its file and other processes"
            )
        return None

    def _warn(self, message: str) -> None:
        if message not in self._told and len(self._told) <= _MOST_WARNINGS:
            self._told.add(message)
            is_last = len(self._told) > _MOST_WARNINGS
            self._tell("further problems with JIT images are not reported" if is_last else message)


def _stands(descriptor: Descriptor, record: _Record) -> bool:
    entry = record.entry
    return (
        descriptor.entry(entry.address) == entry
        and (not record.is_linked or descriptor.links(entry.address))
        and descriptor.fingerprint(entry) == record.fingerprint
    )


def _end(segment: Segment) -> int:
    return segment.address + segment.size
