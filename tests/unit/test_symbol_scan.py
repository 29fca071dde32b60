"""A symbol table answers its first questions about addresses by a scan, and later ones sorted."""

import random
import subprocess

from ncai_server.symbols.elf import Elf
from ncai_server.symbols.table import SymbolTable

WINDOW = 1 << 16


def library(tmp_path, source):
    """Returns what makes a fresh table of it."""
    path = tmp_path / "library.so"
    argv = ["gcc", "-shared", "-nostdlib", "-x", "assembler", "-", "-o", path]
    subprocess.run(argv, input=source, text=True, check=True)
    data = path.read_bytes()
    return lambda: SymbolTable(Elf(lambda offset, size: data[offset : offset + size]))


def test_both_ways_run_a_label_up_to_the_next_symbol(tmp_path):
    source = (
        f".text\nlong: .zero {WINDOW}\nshort: .zero 9\nsized: .zero 4\n.size sized, 4\n.zero 9\n"
    )
    fresh = library(tmp_path, source)
    sorted_ = fresh()
    assert sorted_.covering(1 << 40) is None
    [first] = sorted_.named(b"long")
    wanted = {5: b"long", WINDOW - 1: b"long", WINDOW + 8: b"short", WINDOW + 9: b"sized"}
    for offset, name in (wanted | {WINDOW + 13: None}).items():
        for table in (fresh(), sorted_):
            found = table.covering(first.address + offset)
            assert (found and found.name) == name


def test_both_ways_find_the_innermost_symbol(tmp_path):
    # Symbols end and start at all distances from a window's edge, and one encloses the rest.
    sizes = [1, 7, WINDOW - 1, WINDOW, WINDOW + 1, 3 * WINDOW, 40_000, 40_000, 300 * WINDOW, 5]
    parts = (f"s{n}: .zero {size}\n.size s{n}, {size}\n.zero 3\n" for n, size in enumerate(sizes))
    source = f".bss\nall: .zero 1\n{''.join(parts)}.size all, .-all\n"
    fresh = library(tmp_path, source)
    sorted_, chance = fresh(), random.Random(1)
    assert sorted_.covering(1 << 40) is None
    for number, size in enumerate(sizes):
        [symbol] = sorted_.named(b"s%d" % number)
        for offset in (-1, 0, chance.randrange(size), size - 1, size):
            expected = symbol.name if 0 <= offset < size else b"all"
            for table in (fresh(), sorted_):
                assert table.covering(symbol.address + offset).name == expected
