"""What is left of an ELF file that has no section headers: the tables that the loader reads.

That is all that memory holds of a deleted library. The tables are dressed up as sections here, so
that the readers of symbols, versions and relocations need not know the difference.
"""

from functools import cached_property

from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError, Elf, Reader, Section, Segment
from ncai_server.symbols.relocations import relocation_rows
from ncai_server.symbols.table import symbol_rows

_DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ = 2, 4, 5, 6, 7, 8
_DT_STRSZ, _DT_JMPREL, _DT_GNU_HASH, _DT_VERSYM = 10, 23, 0x6FFFFEF5, 0x6FFFFFF0
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_DT_REL, _DT_RELSZ, _DT_PLTREL, _DT_MIPS_SYMTABNO = 17, 18, 20, 0x70000011
_SHT_STRTAB = 3
_SHN_LORESERVE = 0xFF00
_GNU_HASH_HEADER = 16
_LARGEST_DYNAMIC = 64 << 10
_LARGEST_VERSIONS = 256 << 10
_LARGEST_TABLE = 256 << 20
_CHAIN_CHUNK = 4096

_NOTHING = Section(*[0] * 10)


class DynamicElf(Elf):
    """Its offsets are the module's own addresses."""

    def __init__(self, headers: Elf, read_address: Reader, bias: int | None = None) -> None:
        """`bias` is given if `read_address` reads a loaded image."""
        self.read = read_address
        self.layout, self.machine = headers.layout, headers.machine
        self.segments = headers.segments
        self._bias, self._is_loaded = bias or 0, bias is not None

    @cached_property
    def sections(self) -> list[Section]:
        if not {_DT_SYMTAB, _DT_STRTAB, _DT_STRSZ} <= self._entries.keys():
            return []
        of_stubs = elf.SHT_REL if self._entries.get(_DT_PLTREL) == _DT_REL else elf.SHT_RELA
        relocations = [
            self._table(kind, start, self._entries.get(size, 0))
            for kind, start, size in (
                (elf.SHT_RELA, _DT_RELA, _DT_RELASZ),
                (elf.SHT_REL, _DT_REL, _DT_RELSZ),
                (of_stubs, _DT_JMPREL, _DT_PLTRELSZ),
            )
            if start in self._entries
        ]
        # A hash table need not count the imports.
        used = (row[2] + 1 for table in relocations for row in relocation_rows(self, table))
        count = max(self._hashed(), max(used, default=0))
        symbols = self._table(elf.SHT_DYNSYM, _DT_SYMTAB, count * self.layout.symbol.size)
        tables = [symbols, *relocations]
        if _DT_VERSYM in self._entries:
            tables.append(self._table(elf.SHT_VERSYM, _DT_VERSYM, 2 * count))
        for kind, tag in ((elf.SHT_VERDEF, _DT_VERDEF), (elf.SHT_VERNEED, _DT_VERNEED)):
            if tag in self._entries:
                # These are chains, which end by themselves.
                size = min(self._room(self._address(tag)), _LARGEST_VERSIONS)
                tables.append(self._table(kind, tag, size))
        # A symbol gives the number of its section, which has to exist and be loaded.
        homes = (row[3] for row in symbol_rows(self, symbols) if row[3] < _SHN_LORESERVE)
        lost = [_NOTHING, *[_NOTHING._replace(flags=elf.SHF_ALLOC)] * max(homes, default=0)]
        strings = self._table(_SHT_STRTAB, _DT_STRTAB, self._entries[_DT_STRSZ])
        return [*lost, strings, *(table._replace(link=len(lost)) for table in tables)]

    @cached_property
    def named_sections(self) -> dict[bytes, Section]:
        return {}

    @cached_property
    def soname(self) -> bytes | None:
        strings = next(self.of_type(_SHT_STRTAB), None)
        offset = self._entries.get(elf.DT_SONAME)
        return elf.string_at(self.contents(strings), offset) if strings and offset else None

    def at_address(self, address: int, size: int) -> bytes:
        return self.read(address, min(size, self._room(address)))

    def unrelocated_word(self, address: int) -> int | None:
        # In a loaded image the loader has overwritten it.
        return None if self._is_loaded else super().unrelocated_word(address)

    @cached_property
    def _entries(self) -> dict[int, int]:
        for segment in self.segments:
            if segment.type == elf.PT_DYNAMIC:
                size = min(segment.file_size, _LARGEST_DYNAMIC)
                return self.dynamic_entries(self.at_address(segment.address, size))
        return {}

    def _address(self, tag: int) -> int:
        # glibc adds the bias to some entries, in place. musl adds it to none.
        value = self._entries[tag]
        return value - self._bias if self._segment_at(value - self._bias) else value

    def _table(self, kind: int, tag: int, size: int) -> Section:
        address = self._address(tag)
        if size > min(self._room(address), _LARGEST_TABLE):
            raise BadElfError("its dynamic section is corrupt")
        return Section(0, kind, elf.SHF_ALLOC, address, address, size, 0, 0, 0, 0)

    def _hashed(self) -> int:
        """Nothing states the number of symbols, but a hash table reaches the last of them."""
        if self.machine == elf.EM_MIPS and _DT_MIPS_SYMTABNO in self._entries:
            return self._entries[_DT_MIPS_SYMTABNO]
        if _DT_HASH in self._entries:
            # On s390x alone its entries have 64 bits. This is the low half of the second.
            wide = self.machine == elf.EM_S390 and self.layout.word_size == 8
            return self._words(self._address(_DT_HASH) + (12 if wide else 4), 1)[0]
        if _DT_GNU_HASH not in self._entries:
            return 0
        at = self._address(_DT_GNU_HASH)
        buckets, first, filter_words, _ = self._words(at, 4)
        at += _GNU_HASH_HEADER + self.layout.word_size * filter_words
        last = max(self._words(at, buckets), default=0)
        if last < first:
            return first
        at += 4 * (buckets + last - first)
        while chain := self._words(at, min(self._room(at), _CHAIN_CHUNK) // 4):
            for word in chain:
                last += 1
                if word & 1:
                    return last
            at += 4 * len(chain)
        raise BadElfError("its hash table is corrupt")

    def _words(self, address: int, count: int) -> list[int]:
        if 4 * count > min(self._room(address), _LARGEST_TABLE):
            raise BadElfError("its hash table is corrupt")
        return list(self.layout.numbers("I", self.exactly(address, 4 * count)))

    def _room(self, address: int) -> int:
        segment = self._segment_at(address)
        return segment.address + segment.file_size - address if segment else 0

    def _segment_at(self, address: int) -> Segment | None:
        loaded = (each for each in self.segments if each.type == elf.PT_LOAD)
        return next((each for each in loaded if 0 <= address - each.address < each.file_size), None)
