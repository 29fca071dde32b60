"""From an ELF file to its DWARF."""

from collections.abc import Callable

from ncai_server.symbols import elf
from ncai_server.symbols.compression import contents_of, find_section
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.elf import Elf

_SECTIONS = (
    *(b".debug_info", b".debug_types", b".debug_abbrev", b".debug_addr", b".debug_aranges"),
    *(b".debug_str", b".debug_str_offsets", b".debug_line", b".debug_line_str"),
    *(b".debug_loc", b".debug_loclists", b".debug_ranges", b".debug_rnglists", b".debug_sup"),
)


def has_dwarf(file: Elf) -> bool:
    return find_section(file, b".debug_info") is not None


def read_image(file: Elf, progress: Callable[[str], None] = lambda _: None) -> Image:
    found = {name: contents_of(file, name) for name in _SECTIONS}
    return Image(file, {name: each for name, each in found.items() if each}, progress)


def code_range(file: Elf) -> range:
    code = [section for section in file.sections if section.flags & elf.SHF_EXECINSTR]
    start = min((section.address for section in code), default=0)
    return range(start, max((section.address + section.size for section in code), default=0))
