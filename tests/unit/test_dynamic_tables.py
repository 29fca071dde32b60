"""A library's symbols by its dynamic segment alone, against those by its sections."""

import contextlib
import random
import subprocess
from pathlib import Path

import pytest

from ncai_server.symbols.dynamic import DynamicElf
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.relocations import read_relocations
from ncai_server.symbols.table import SymbolTable
from support.programs import plugin

GLOB_DAT, JUMP_SLOT, IRELATIVE = 6, 7, 37


def image_of(data):
    return Elf(lambda offset, size: bytes(data[offset : offset + size]))


def facts(image):
    table = SymbolTable(image)
    relocations = read_relocations(image, frozenset({GLOB_DAT, JUMP_SLOT}), IRELATIVE)
    return list(table), table.imports, relocations, image.soname


def of_gcc(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


@pytest.mark.parametrize(
    "library",
    [
        lambda: of_gcc("libc.so.6"),
        lambda: of_gcc("libstdc++.so.6"),
        lambda: plugin(2, "-s", "-Wl,--hash-style=sysv"),
        lambda: plugin(2, "-s", "-Wl,--hash-style=gnu"),
    ],
)
def test_the_loaders_tables_say_all_that_the_sections_do(library):
    whole = image_of(Path(library()).read_bytes())
    expected = facts(whole)
    assert expected[0]
    assert facts(DynamicElf(whole, whole.at_address)) == expected


def test_damaged_tables_are_refused_or_read_but_never_crash_the_reader():
    data, chance = Path(plugin(2, "-s", "-Wl,--hash-style=gnu")).read_bytes(), random.Random(2)
    whole = image_of(data)
    names = (b".dynamic", b".gnu.hash", b".dynsym", b".gnu.version_d", b".rela.dyn")
    survived = 0
    for _ in range(300):
        damaged, section = bytearray(data), whole.named_sections[chance.choice(names)]
        for _ in range(4):
            damaged[section.offset + chance.randrange(section.size)] = chance.randrange(256)
        with contextlib.suppress(BadElfError):
            survived += bool(facts(DynamicElf(whole, image_of(damaged).at_address)))
    assert 0 < survived < 300
