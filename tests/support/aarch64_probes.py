"""A probe at a site of the runner's code, with a board, data and a stack in its shared memory."""

import struct

from ncai_server.arch import ir
from ncai_server.arch.aarch64.context import Arm64Context
from ncai_server.arch.aarch64.encoding import BRK, pack
from ncai_server.arch.aarch64.probes.prober import Arm64Prober
from ncai_server.arch.probes import Surroundings
from support.aarch64_runner import CODE, FREE

AT_HWCAP, AT_HWCAP2 = 16, 26
LSE, GCS = {AT_HWCAP: 1 << 8}, {AT_HWCAP: 1 << 32}
BTI, MTE = {AT_HWCAP2: 1 << 17}, {AT_HWCAP2: 1 << 18}
NOP, RET = 0xD503_201F, 0xD65F_03C0

SITE, TRAMPOLINE = CODE + 0x40, CODE + 0x1000
BOARD = ir.Board(
    head=FREE, tail=FREE + 64, ring=FREE + 0x2000, capacity=0x1000, ranges=FREE + 0x200,
    missed=FREE + 128,
)  # fmt: skip
COUNTER, OVERFLOWS, MARK = FREE + 192, FREE + 200, FREE + 208
BOARD_SIZE = 0x4000
DATA = range(FREE + 0x50000, FREE + 0x51000)
READABLE = [range(DATA.start + n * 0x300, DATA.start + n * 0x300 + 0x200) for n in range(5)]
UNMAPPED = range(0x4000_0000, 0x4000_1000)
"""The board has it as readable, as it would if that had only just gone."""
STACK = FREE + 0x58000
PROBER = Arm64Prober()


def around(hardware=(), targets=(), room=SITE + 32):
    return Surroundings(None, room, frozenset(targets), False, dict(hardware))


def reader(words, start=SITE):
    code = bytes(start - CODE) + pack(*words)
    return lambda address, size: code[address - CODE : address - CODE + size]


def put_code(runner, words):
    """With traps all around."""
    runner.set_code(CODE, pack(BRK) * 64)
    runner.set_code(SITE, pack(*words))


def put_probe(runner, script, words=(NOP,), hardware=(), board=BOARD):
    surroundings = around(hardware)
    [patch] = PROBER.patches(reader(words), SITE, surroundings)
    blueprint = PROBER.assemble(patch, script, board, surroundings)
    trampoline = blueprint.place(blueprint.first(TRAMPOLINE))
    assert len(trampoline.code) <= blueprint.size
    put_code(runner, words)
    runner.set_code(trampoline.address, trampoline.code)
    runner.set_code(patch.start, trampoline.jump)
    return trampoline


def reset_board(runner, head=0, tail=None, counter=0):
    runner.write(FREE, bytes(BOARD_SIZE))
    runner.set_words(BOARD.head, head)
    runner.set_words(BOARD.tail, head if tail is None else tail)
    runner.set_words(COUNTER, counter)
    spans = [*READABLE, UNMAPPED]
    runner.set_words(BOARD.ranges, len(spans), *(at for s in spans for at in (s.start, s.stop)))


def context_with(registers, flags=0):
    """At the site."""
    return Arm64Context(struct.pack("<34Q", *registers, STACK, SITE, flags << 28))


def state(context):
    """What a probe must not change."""
    names = [*(f"x{n}" for n in range(31)), "sp"]
    return {name: context.get(name) for name in names} | {"status": context.get("pstate") >> 24}
