"""A core is not trusted, and constants among the code get decoded too."""

import random

import pytest

from ncai_server.arch import machines

CPUS = ("arm", "ppc64le", "s390x", "mipsel")


@pytest.mark.parametrize("name", CPUS)
def test_any_bytes_can_be_listed_and_unwound(name):
    cpu, code = machines.named(name), random.Random(name).randbytes(8192)
    frames = cpu.frames

    def read(address, size):
        assert address >= 0
        return code[address : address + size]

    for syntax in ("intel", "thumb", "arm"):
        assert b"".join(each.raw for each in cpu.disassemble(code[:-1], 0, syntax)) == code[:-1]
    for pc in (*range(0, len(code), 256), len(code) - 2, len(code), len(code) + 4):
        shapes = [frames.infer(read, pc, False, None), *frames.infer_from_start(read, pc, 0)]
        if frames.own_table:
            shapes.append(frames.own_table[1](read, pc, 64, 1 << 31))
        assert all(shape.address[0] in frames.general for shape in shapes if shape)
        assert not frames.returns_from_signal(read, pc)


def test_a_short_register_set_gives_what_it_has():
    assert machines.named("arm").dumped({1: bytes(range(10)), 0x400: b"1"}) == {
        "r0": bytes(range(4)),
        "r1": bytes(range(4, 8)),
    }
