"""Reading aarch64 code from its bits, against capstone and the call frame information of a libc."""

import struct
from pathlib import Path

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.machine import MACHINE
from ncai_server.arch.machine import Flow

pytestmark = pytest.mark.heavy

LIBC = Path("/usr/aarch64-linux-gnu/lib/libc.so.6")
SP, FP, LR = 31, 29, 30


@pytest.fixture(scope="module")
def libc():
    """Its code is mapped at its file offsets."""
    data = LIBC.read_bytes()
    with LIBC.open("rb") as file:
        entries = ELFFile(file).get_dwarf_info().EH_CFI_entries()
    functions = [each for each in entries if isinstance(each, FDE)][::12]
    return (lambda address, size: data[address : address + size]), functions


def instructions(read, function):
    start, size = function["initial_location"], function["address_range"]
    return MACHINE.disassemble(read(start, size), start, "")


def test_the_bits_say_what_the_disassembler_says(libc):
    read, functions = libc
    flows = {"bl": Flow.CALL, "blr": Flow.CALL, "ret": Flow.RETURN, "svc": Flow.SYSCALL}
    flows |= dict.fromkeys(("b", "br", "cbz", "cbnz", "tbz", "tbnz"), Flow.JUMP)
    met = set()
    for each in (each for function in functions for each in instructions(read, function)):
        name, word = each.text.split()[0].partition(".")[0], encoding.unpack(each.raw)[0]
        met.add(name)
        assert each.flow is flows.get(name, Flow.PLAIN), each
        if each.target is not None:
            assert each.text.endswith(f"#{each.target:#x}"), each
        if name in ("adr", "adrp"):
            assert each.text.endswith(f"#{encoding.adr_value(word, each.address):#x}"), each
        if name.startswith(("ld", "st")) and "[" in each.text:
            assert encoding.only_stores(word) == name.startswith("st"), each
    assert met >= {*flows, "adrp", "stp", "ldrsw"}


def test_frames_read_from_code_agree_with_the_call_frame_information(libc):
    read, functions = libc
    right = wrong = unknown = 0
    for function in functions:
        rows = function.get_decoded().table
        for call in instructions(read, function):
            row = [row for row in rows if row["pc"] <= call.address][-1]
            if call.flow is not Flow.CALL or LR not in row or row["cfa"].reg != SP:
                continue
            frames = MACHINE.frames
            shape = frames.infer(read, call.end, True, None)
            shape = shape or next(frames.infer_from_start(read, call.end, 0), None)
            if shape is None:
                unknown += 1
                continue
            # GCC keeps the frame pointer at the frame record.
            above = {SP: 0, FP: row["cfa"].offset + row[LR].arg - 8}
            found = [above[base] + offset for base, offset in (shape.address, shape.slots[LR])]
            agrees = found == [row["cfa"].offset, row["cfa"].offset + row[LR].arg]
            right, wrong = right + agrees, wrong + (not agrees)
    assert right > 500
    assert wrong + unknown < right / 100


def test_what_is_out_of_reach_is_not_moved():
    def moved(word, distance):
        [instruction] = MACHINE.disassemble(struct.pack("<I", word), 1 << 30, "")
        return MACHINE.relocate(instruction, (1 << 30) + distance)

    nop, literal_load, adr, tbz = 0xD503201F, 0x58000040, 0x10000040, 0x36000040
    assert moved(literal_load, 1 << 19)
    assert not moved(literal_load, 1 << 21)
    assert moved(adr, 1 << 26).code[8:] == struct.pack("<Q", (1 << 30) + 8)
    assert sorted(moved(tbz, 1 << 26).originals.values()) == [(1 << 30) + 4, (1 << 30) + 8]
    assert not moved(nop, 1 << 28)
