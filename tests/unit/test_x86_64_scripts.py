"""Random scripts, run by the CPU, do what the reference says and can be left at any instruction."""

from collections import Counter
from random import Random
from signal import SIGSEGV, SIGTRAP

import pytest

from ncai_server.arch import ir
from ncai_server.arch.x86_64.instructions import disassemble
from ncai_server.arch.x86_64.registers import X86_64
from support import x86_64_rig as x86
from support.ir import DoubtError, Examples
from support.x86_64_rig import BOARD, COUNTER, DATA, MARK, OVERFLOWS, PROBER, SITE, SP, registers

CODE = bytes.fromhex("0f1f440000 cc")  # A long nop, and a trap.
AROUND = x86.surroundings(len(CODE))
HEADER = 0x8765_4321_0000_0007
RED_ZONE = 128
END = DATA + x86.DATA_SIZE
READABLE = [*range(17), *range(17, 33, 3), 58, 59]


@pytest.fixture(scope="module")
def rig():
    with x86.rig() as rig:
        yield rig


class Case:
    """A thread at a site, and what must come of it."""

    def __init__(self, rig, seed, script=None):
        self.rig, self.seed = rig, seed
        random = Random(seed)
        rig.write(DATA, bytes(each if each > 16 else 0 for each in range(256)) * 32)
        rig.write(SP - RED_ZONE, random.randbytes(1024))
        rig.write(x86.SHARED, bytes(x86.SHARED_SIZE))
        rig.write(SITE, CODE)
        pointer = random.choice([n for n in range(16) if n != 7])
        self.before = rig.scramble(random, **{x86.INTEGER[pointer]: DATA + 4096})
        above = ir.Binary("add", ir.Reg(7), ir.Const(80))
        bases = [above, ir.Reg(pointer), ir.Const(DATA + 5000), ir.Const(END - 200)]
        self.script = script or self._script(random, Examples(random, READABLE, bases * 2))
        self.world = rig.world(self._ranges(random))
        self.count = random.choice((0, 1, 1 << 40))
        self.head = 8 * random.getrandbits(40)
        self.waiting = random.choice((0, 0, 512, BOARD.capacity - 8 * random.randrange(8)))
        rig.set_words(COUNTER, self.count)
        rig.set_words(BOARD.head, self.head)
        rig.set_words(BOARD.tail, self.head - self.waiting)
        self.record = BOARD.ring + self.head % BOARD.capacity
        self.data, self.vectors = rig.read(SP - RED_ZONE, END - SP), rig.vectors
        self.trampoline = rig.install(self.script, AROUND, SITE + 4096)

    def _script(self, random, examples):
        kind = random.random()
        if kind < 0.15:
            return ir.Script(examples.node(4))
        if kind < 0.5:
            return ir.Script(ir.FALSE, ir.TRUE, ir.Record(HEADER, (ir.Word(examples.node(5)),)))
        traps = random.choice((ir.FALSE, ir.Binary("eq", examples.node(2), ir.FALSE)))
        when = random.choice((ir.TRUE, examples.node(3)))
        if kind < 0.6:
            return ir.Script(traps, when, ir.Count(COUNTER))
        fields = tuple(examples.field(2) for _ in range(random.randrange(4)))
        overflows, mark = random.choice((None, OVERFLOWS)), random.choice((None, ir.Const(MARK)))
        return ir.Script(traps, when, ir.Record(HEADER, fields, overflows, mark))

    def _ranges(self, random):
        """The last may be out of date."""
        gap = DATA + 5000 + random.randrange(100)
        below = [(n << 16, n << 16 | 4096) for n in range(1, random.randrange(1, 12))]
        above = [(n << 40, n << 40 | 4096) for n in range(1, random.randrange(1, 12))]
        return [*below, (DATA, gap), (gap + 3, END + random.choice((0, 0, 4096))), *above]

    def outcome(self):
        script, world, effect = self.script, self.world, self.script.effect
        try:
            if world.value(script.traps):
                return "trap"
            if not world.value(script.when) or not effect:
                return "nothing"
        except DoubtError:
            return "doubt"
        if isinstance(effect, ir.Count):
            return "count" if self.count else "trap"
        if self.waiting + effect.size > BOARD.capacity:
            return "overflow" if effect.overflows else "trap"
        try:
            world.record(effect)
        except DoubtError:
            return "void"
        return "record"

    def has_had_effect(self):
        rig = self.rig
        counted = rig.word(COUNTER) != self.count or rig.word(OVERFLOWS)
        return bool(counted) or rig.word(self.record) == HEADER

    def leave(self):
        """What it says must agree with the memory, and it must give all the registers back."""
        rig, context = self.rig, self.rig.context
        done, reserved = self.trampoline.leave(context, rig.read)
        assert registers(context) == registers(self.before), self.seed
        is_open = rig.word(BOARD.head) != self.head and not rig.word(self.record)
        assert reserved == (self.record if is_open else None), self.seed
        return done

    def check_end(self, outcome, stop):
        rig, effect, pc = self.rig, self.script.effect, self.rig.context.pc
        if outcome in ("trap", "doubt", "void"):
            at_trap = (stop, pc) == (SIGTRAP, self.trampoline.trap + 1)
            assert at_trap or (stop == SIGSEGV and outcome != "trap"), self.seed
            assert not self.leave(), self.seed
        else:
            assert (stop, pc) == (SIGTRAP, SITE + len(CODE)), self.seed
        if stop == SIGTRAP:
            assert registers(rig.context) == registers(self.before), self.seed
        assert (rig.read(SP - RED_ZONE, END - SP), rig.vectors) == (self.data, self.vectors), (
            self.seed
        )
        head = self.head + (effect.size if outcome in ("record", "void") else 0)
        assert rig.word(BOARD.head) == head, self.seed
        assert rig.word(COUNTER) == self.count - (outcome == "count"), self.seed
        assert rig.word(OVERFLOWS) == (outcome == "overflow"), self.seed
        assert rig.word(MARK) == (head if outcome == "record" and effect.mark else 0), self.seed
        if outcome == "record":
            expected = self.world.record(effect) + bytes(16)
            assert rig.read(self.record, effect.size + 16) == expected, self.seed
        elif outcome == "void" and stop == SIGTRAP:
            assert rig.word(self.record) == HEADER | ir.VOID, self.seed
        if missed := rig.word(BOARD.missed):
            assert not any(low <= missed < high for low, high in self.world.ranges), self.seed


ALL_OUTCOMES = {"trap", "nothing", "doubt", "count", "overflow", "void", "record"}


def test_scripts_do_what_the_reference_does(rig):
    seen = Counter()
    for seed in range(1500):
        case = Case(rig, seed)
        outcome, stop = case.outcome(), rig.run()
        case.check_end(outcome, stop)
        seen.update((outcome, stop))
    assert seen.keys() == ALL_OUTCOMES | {SIGTRAP, SIGSEGV}
    assert seen["record"] > 500


def test_a_thread_can_leave_at_every_instruction(rig):
    seen = set()
    for seed in range(10_000, 10_200):
        case = Case(rig, seed)
        outcome, trampoline = case.outcome(), case.trampoline
        seen.add(outcome)
        stop, progress = rig.step(), []
        while stop == SIGTRAP and (pc := rig.context.pc) not in trampoline.originals:
            progress.append(case.leave())
            if outcome != "nothing":
                assert progress[-1] == case.has_had_effect(), seed
            if pc == trampoline.trap + 1:
                break
            stop = rig.step()
        else:
            assert stop != SIGTRAP or progress[-1], seed
            stop = rig.run() if stop == SIGTRAP else stop
        assert progress == sorted(progress), seed
        case.check_end(outcome, stop)
    assert seen == ALL_OUTCOMES


@pytest.mark.parametrize("effect", [ir.Count(COUNTER), ir.Record(HEADER, ())])
def test_a_thread_that_loses_a_race_has_done_nothing_and_tries_again(rig, effect):
    case = Case(rig, 1, ir.Script(ir.FALSE, ir.TRUE, effect))
    word = COUNTER if isinstance(effect, ir.Count) else BOARD.head
    rig.set_words(COUNTER, 5)
    rig.set_words(BOARD.head, 0)
    rig.set_words(BOARD.tail, 0)
    while rig.read(rig.context.pc, 1) != b"\xf0":
        assert rig.step() == SIGTRAP
    rig.set_words(word, 64)
    rig.step()
    assert case.trampoline.leave(rig.context, rig.read) == (False, None)
    rig.run()
    assert rig.word(word) == (63 if word == COUNTER else 72)
    assert rig.word(BOARD.ring + 64) == (0 if word == COUNTER else HEADER)


def test_a_stack_without_room_is_a_fault_that_can_be_left(rig):
    case = Case(rig, 1, ir.Script(ir.Reg(5)))
    case.before = rig.scramble(Random(2), rsp=DATA + RED_ZONE + 64)
    assert rig.run() == SIGSEGV
    assert not case.leave()


@pytest.mark.parametrize("operator", ["sdiv", "srem"])
@pytest.mark.parametrize("divisor", [ir.Const(ir.MASK), ir.Reg(1)])
def test_the_one_quotient_that_overflows_is_a_doubt(rig, operator, divisor):
    node = ir.Binary("and", ir.Binary(operator, ir.Reg(0), divisor), ir.FALSE)
    case = Case(rig, 1, ir.Script(node))
    for dividend, end in ((1 << 63, case.trampoline.trap + 1), ((1 << 63) + 1, SITE + len(CODE))):
        rig.scramble(Random(1), rax=dividend, rdx=ir.MASK)
        assert (rig.run(), rig.context.pc) == (SIGTRAP, end)


def test_an_address_outside_the_ranges_is_named_and_not_read(rig):
    case = Case(rig, 1, ir.Script(ir.Load(ir.Reg(5), 8)))
    rig.world([(DATA, END)])
    for address, missed in ((END + 5, END + 5), (END - 7, END), (ir.MASK, ir.MASK), (8, 8)):
        rig.scramble(Random(1), rdi=address)
        assert (rig.run(), rig.context.pc) == (SIGTRAP, case.trampoline.trap + 1)
        assert rig.word(BOARD.missed) == missed


def test_a_range_that_an_earlier_pass_found_is_not_trusted(rig):
    loads = ir.Choice(ir.Reg(4), ir.Load(ir.Reg(5), 1), ir.Load(ir.Reg(5), 2))
    case = Case(rig, 1, ir.Script(ir.Binary("and", loads, ir.FALSE)))
    passes = (([(DATA, END)], 1, SITE + len(CODE)), ([], 0, case.trampoline.trap + 1))
    for ranges, which, end in passes:
        rig.scramble(Random(1), rdi=DATA, rsi=which)
        rig.world(ranges)
        assert (rig.run(), rig.context.pc) == (SIGTRAP, end)


def test_the_vector_registers_of_avx512_are_read(rig):
    """By the disassembler's word, as the CPU may not have them."""
    rig.write(SITE, CODE)
    [patch] = PROBER.patches(rig.read, SITE, AROUND)
    for name in (f"xmm{number}" for number in range(16, 32)):
        blueprint = PROBER.assemble(patch, ir.Script(ir.Reg(X86_64.dwarf(name))), None, AROUND)
        code = blueprint.place(blueprint.first(0)).code
        assert f"vmovq rax, {name}" in [each.text for each in disassemble(code, 0, "intel")]


def test_a_search_ends_whatever_the_table_holds(rig):
    case = Case(rig, 1, ir.Script(ir.Binary("or", ir.Load(ir.Reg(5), 8), ir.TRUE)))
    for seed in range(100):
        random = Random(seed)
        rig.write(BOARD.ranges, random.randbytes(2048))
        rig.set_words(BOARD.ranges, random.choice((0, random.randrange(100), 1 << 63, ir.MASK)))
        case.before = rig.scramble(random)
        assert rig.run() in (SIGTRAP, SIGSEGV)
        assert not case.leave()


def test_the_clock_is_the_one_that_the_server_reads(rig):
    record = ir.Record(HEADER, (ir.Word(ir.Clock()),))
    case = Case(rig, 1, ir.Script(ir.FALSE, ir.TRUE, record))
    rig.set_words(BOARD.tail, case.head)
    before = PROBER.clock()
    rig.run()
    assert before < rig.word(case.record + 8) < PROBER.clock()
    assert registers(rig.context) == registers(case.before)


def test_a_long_chain_takes_few_registers(rig):
    for flip in (1, -1):
        node = ir.Reg(0)
        for number in range(100):
            node = ir.Binary("sub", *(node, ir.Extend(ir.Reg(number % 16), 8, True))[::flip])
        case = Case(rig, 1, ir.Script(ir.Binary("ne", node, ir.Const(0))))
        case.check_end(case.outcome(), rig.run())


def test_what_cannot_be_compiled_is_unfit(rig):
    vast = deep = ir.Reg(0)
    for _ in range(60):
        vast = ir.Choice(vast, vast, vast)
    for _ in range(5000):
        deep = ir.Extend(deep, 8, True)
    rig.write(SITE, CODE)
    [patch] = PROBER.patches(rig.read, SITE, AROUND)
    for node, around, why in (
        (vast, AROUND, "too large"),
        (deep, AROUND, "too large"),
        (ir.Reg(33), AROUND, "cannot read the register"),
        (ir.Reg(58), AROUND._replace(hardware={}), "thread pointer"),
    ):
        with pytest.raises(ir.UnfitError, match=why):
            PROBER.assemble(patch, ir.Script(node), None, around)
