"""Frames worked out from code alone, against what the compiler recorded for the C library."""

import re
from collections import Counter
from pathlib import Path

import pytest

from ncai_server.arch import machines
from support import cross
from support.call_sites import Library

pytestmark = pytest.mark.heavy

SAMPLE = 250


def measured(shape, abi):
    """Its size, and where the return address is from its end."""
    if shape is None or shape.address[0] != abi.sp or abi.link not in shape.slots:
        return None
    return shape.address[1], shape.slots[abi.link][1] - shape.address[1]


@pytest.mark.parametrize("cpu", cross.PORTS)
def test_frames_are_inferred_as_they_were_compiled(cpu):
    library = Library(cpu)
    abi, recorded = library.cpu.frames, library.recorded()
    returns = [address for address in library.returns() if recorded(address)]
    assert len(returns) > 2000
    assert all(abi.follows_call(library.read, address) for address in returns)
    outcomes = Counter()
    for address in returns[:: len(returns) // SAMPLE]:
        shape = abi.infer(library.read, address, True, None)
        shape = shape or next(abi.infer_from_start(library.read, address, 0), None)
        found = measured(shape, abi)
        outcomes["right" if found == recorded(address) else "wrong" if found else "unknown"] += 1
    # The unwinder then still checks that a frame leads to a return address.
    assert outcomes["right"] >= 0.97 * outcomes.total(), outcomes
    assert outcomes["wrong"] <= 0.01 * outcomes.total(), outcomes


def test_arms_own_tables_are_read_as_readelf_reads_them():
    library = Library("arm")
    abi, recorded, table = library.cpu.frames, library.recorded(), library.exidx()
    _, look_up = abi.own_table
    returns = [address for address in library.returns() if recorded(address)]
    found = [measured(look_up(library.read, *table, address - 1), abi) for address in returns]
    assert found == [recorded(address) for address in returns]
    assert len(set(found)) > 30


def test_thumb_is_told_from_arm_by_its_looks():
    # The program's own code and memcpy are Arm, and most of the C library is Thumb.
    program = cross.build("arm", "portable_crash", "-O2", "-marm", "-static")
    image, cpu = Path(program).read_bytes(), machines.named("arm")
    listing = cross.tool("arm", "objdump", "-d", "--section=.text", program)
    outcomes = Counter()
    for address, raw in re.findall(r"^ +(\w+[048c]):\t(\w+)[\w ]*\t[a-z]", listing, re.MULTILINE):
        offset = int(address, 16) - 0x10000
        judged = cpu.instruction_set(lambda at, size: image[at : at + size], offset, None)
        outcomes["arm" if len(raw) == 8 else "thumb", judged] += 1
    assert outcomes["thumb", "thumb"] > 100 * outcomes["thumb", "arm"]
    assert outcomes["arm", "arm"] > 10 * outcomes["arm", "thumb"]
