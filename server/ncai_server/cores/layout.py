"""Which file was mapped where.

The kernel and gcore list that in a note. Without it, as in QEMU's cores, it follows from the
auxiliary vector, the loader's list, and the segments of each file.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from ncai_server.cores.file import ET_EXEC, Header
from ncai_server.cores.files import PAGE, Evidence, MappedFile, Places, build_id_of
from ncai_server.cores.memory import Memory
from ncai_server.cores.notes import Mapping, Notes
from ncai_server.linux.procfs import AT_BASE, AT_ENTRY, AT_PHDR
from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError, Elf, Segment

AT_PHNUM, AT_EXECFN, AT_SYSINFO_EHDR = 5, 31, 33

_PT_INTERP = 3
_DT_MIPS_RLD_MAP, _DT_MIPS_RLD_MAP_REL, _EM_MIPS = 0x70000016, 0x70000035, 8
_LONGEST_LIST = _LONGEST_PATH = 4096


class Layout:
    def __init__(self, memory: Memory, notes: Notes, places: Places) -> None:
        self._memory = memory
        self._places = places
        self._arch = places.core.cpu.arch
        self.auxiliary = dict(notes.auxiliary)
        self.files: dict[Mapping, MappedFile] = {}
        self.unplaced: list[MappedFile] = []
        """Modules of which neither the headers nor the file are to be had."""
        self.program: MappedFile | None = None
        if AT_ENTRY not in self.auxiliary:
            self._recognise_program()
        if notes.mappings:
            self._take(notes.mappings)
        else:
            self._reconstruct(notes)

    def _take(self, mappings: list[Mapping]) -> None:
        latest: dict[tuple[bytes, bool], MappedFile] = {}
        entry = self.auxiliary[AT_ENTRY]
        mappings = sorted(mappings)
        own = next((m.path for m in mappings if m.start <= entry < m.end), None)
        last_end = 0
        for mapping in mappings:
            key = mapping.path, mapping.deleted
            file = latest.get(key)
            # A small library's later segments start in its first page too.
            if not file or not (mapping.offset or file.goes_on_at(mapping.start, last_end)):
                page = b"" if mapping.offset else self._memory.dumped(mapping.start, PAGE)
                fits = self._fits_program if mapping.path == own else None
                file = MappedFile(self._places, mapping.path, Evidence(page, fits), mapping.deleted)
                file.start, latest[key] = mapping.start - mapping.offset, file
            self.files[mapping], last_end = file, mapping.end
            if mapping.start <= entry < mapping.end:
                self.program = file
        if given := self._places.executable:
            # A program that was started as `ld.so PROGRAM` is not the one with the entry point.
            wanted = build_id_of(given)
            same = (file for file in self.files.values() if wanted and file.build_id == wanted)
            self.program = next(same, self.program)
            if self.program:
                self.program.insist_on(given)
        self._memory.back(dict(self.files))

    def _reconstruct(self, notes: Notes) -> None:
        path = self._text(self.auxiliary.get(AT_EXECFN, 0)) or notes.command.partition(b" ")[0]
        headers = self.auxiliary.get(AT_PHDR, 0)
        start = headers // PAGE * PAGE
        evidence = Evidence(self._memory.dumped(start, PAGE), self._fits_program)
        path = self._places.executable or path or b"program"
        self.program = program = MappedFile(self._places, path, evidence)
        if self._places.executable:
            program.insist_on(self._places.executable)
        if not program.loads:
            self.unplaced.append(program)
            return
        bias = start - program.loads[0].address // PAGE * PAGE
        self._place(program, bias)
        segments = {segment.type: segment for segment in program.segments}
        loader = self._text(bias + segments[_PT_INTERP].address) if _PT_INTERP in segments else b""
        listed = list(self._listed(segments.get(elf.PT_DYNAMIC), bias))
        if not listed and (base := self.auxiliary.get(AT_BASE)):
            listed = [(base, loader, 0)]  # It died before the loader had begun its list.
        for bias, name, dynamic in listed:
            is_known = self._memory.mappings.at(dynamic) or self._is_vdso(bias, name)
            name = name or (loader if bias == self.auxiliary.get(AT_BASE) else b"")
            if name and not is_known:
                evidence = Evidence(self._memory.dumped(bias, PAGE), self._fits(bias, dynamic))
                self._place(MappedFile(self._places, name, evidence), bias)

    def _is_vdso(self, bias: int, name: bytes) -> bool:
        return bias == self.auxiliary.get(AT_SYSINFO_EHDR) or name.startswith(
            (b"linux-vdso", b"linux-gate")
        )

    def _place(self, file: MappedFile, bias: int) -> None:
        if not file.loads:
            self.unplaced.append(file)
            return
        file.start = bias + file.loads[0].address // PAGE * PAGE
        placed = {}
        for segment in file.loads:
            start, end = bias + segment.address, bias + segment.address + segment.file_size
            offset = segment.offset - start % PAGE
            if segment.file_size and min(start, offset) >= 0 and end + PAGE < 1 << 64:
                placed[Mapping(start - start % PAGE, end + -end % PAGE, offset, file.path)] = file
        self.files |= placed
        self._memory.back(dict(placed))

    def _listed(self, dynamic: Segment | None, bias: int) -> Iterator[tuple[int, bytes, int]]:
        """The bias, name and dynamic section of each entry in the loader's list."""
        word = self._arch.word_size
        debug = self._debug_record(bias + dynamic.address, dynamic.size) if dynamic else 0
        link = self._word(debug + word) if debug else 0
        seen: set[int] = set()
        while link and link not in seen and len(seen) < _LONGEST_LIST:
            seen.add(link)
            address, name, entries, link = (self._word(link + index * word) for index in range(4))
            yield address, self._text(name), entries

    def _debug_record(self, dynamic: int, size: int) -> int:
        word, is_mips = self._arch.word_size, self._places.core.machine == _EM_MIPS
        for at in range(dynamic, dynamic + min(size, PAGE), 2 * word):
            tag, value = self._word(at), self._word(at + word)
            if tag == elf.DT_DEBUG and value:
                return value
            # MIPS has its dynamic section read-only, so the loader writes elsewhere.
            if is_mips and tag == _DT_MIPS_RLD_MAP_REL:
                return self._word((at + value) % (1 << 8 * word))
            if is_mips and tag == _DT_MIPS_RLD_MAP:
                return self._word(value)
        return 0

    def _fits_program(self, image: Elf, header: Header) -> bool:
        known, loads = self.auxiliary, [s for s in image.segments if s.type == elf.PT_LOAD]
        if not loads or AT_PHDR not in known:
            return bool(loads)
        bias = known[AT_PHDR] - (loads[0].address - loads[0].offset + header.segments_at)
        count = known.get(AT_PHNUM, header.segment_count)
        same = (bias + header.entry, header.segment_count) == (known[AT_ENTRY], count)
        return same and self._agrees(image, bias)

    def _fits(self, bias: int, dynamic: int) -> Callable[[Elf, Header], bool]:
        def fits(image: Elf, header: Header) -> bool:
            found = [bias + s.address for s in image.segments if s.type == elf.PT_DYNAMIC]
            return (not dynamic or dynamic in found) and self._agrees(image, bias)

        return fits

    def _agrees(self, image: Elf, bias: int) -> bool:
        """Whether its constants are as in the core, where any were dumped."""
        for segment in image.segments:
            if segment.type == elf.PT_LOAD and segment.flags == elf.PF_R:
                # Stripping changes the ELF header.
                skip = 0 if segment.offset else 64
                size = max(0, min(segment.file_size - skip, PAGE))
                dumped = self._memory.dumped(bias + segment.address + skip, size)
                if image.read(segment.offset + skip, len(dumped)) != dumped:
                    return False
        return True

    def _recognise_program(self) -> None:
        """gcore writes its notes last, so a truncated core of its has none."""
        self.auxiliary[AT_ENTRY] = 0
        for load in self._memory.loads:
            image = Evidence(self._memory.dumped(load.start, PAGE)).image
            header = Header.read(image.read) if image else None
            if not image or not header:
                continue
            with suppress(BadElfError, StopIteration):
                if header.type == ET_EXEC or any(s.type == _PT_INTERP for s in image.segments):
                    first = next(s for s in image.segments if s.type == elf.PT_LOAD)
                    entry = load.start - first.address // PAGE * PAGE + header.entry
                    self.auxiliary |= {AT_ENTRY: entry, AT_PHDR: load.start + header.segments_at}
                    return

    def _word(self, address: int) -> int:
        data = self._memory.read(address, self._arch.word_size)
        return int.from_bytes(data, self._arch.byte_order)

    def _text(self, address: int) -> bytes:
        return self._memory.read(address, _LONGEST_PATH).partition(b"\0")[0] if address else b""
