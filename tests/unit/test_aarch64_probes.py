"""The code of aarch64 probes, run under qemu-user."""

import random
import struct
from collections import Counter
from pathlib import Path
from signal import SIGSEGV, SIGTRAP

import pytest
from elftools.elf.elffile import ELFFile

from ncai_server.arch import ir
from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import BRK, pack
from ncai_server.arch.aarch64.instructions import disassemble
from ncai_server.arch.probes import Exit
from support.aarch64_probes import (
    BOARD,
    BOARD_SIZE,
    BTI,
    COUNTER,
    DATA,
    GCS,
    LSE,
    MARK,
    MTE,
    NOP,
    OVERFLOWS,
    PROBER,
    READABLE,
    RET,
    SITE,
    STACK,
    UNMAPPED,
    around,
    context_with,
    put_code,
    put_probe,
    reader,
    reset_board,
    state,
)
from support.aarch64_runner import FREE, TAGGED, Runner
from support.ir import OPERATORS, DoubtError, Examples, World, random_word

pytestmark = pytest.mark.heavy

HEADER = 0x8765_4321_0000_0007
BTI_C, BTI_J, PACIASP = 0xD503_245F, 0xD503_249F, 0xD503_233F
LDXR, STXR, RETRY = 0xC85F_7C01, 0xC802_7C01, 0x35FF_FFA2
X0, X1, X2 = map(ir.Reg, range(3))
NEVER = ir.Script(ir.Binary("ult", X0, ir.FALSE))
atomics = pytest.mark.parametrize("hardware", [LSE, {}], ids=["lse", "exclusives"])


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with Runner(tmp_path_factory.mktemp("runner")) as made:
        made.write(DATA.start, bytes(n % 255 + 1 for n in range(len(DATA))))
        made.write(STACK, random.Random(0).randbytes(1024))
        yield made


def context(*first, seed=0):
    rng = random.Random(seed)
    rest = [rng.getrandbits(64) for _ in range(31 - len(first))]
    return context_with([*first, *rest], rng.randrange(16))


def effect(what):
    return ir.Script(ir.FALSE, ir.TRUE, what)


def traps(runner, trampoline, start):
    """Otherwise it has passed. Either way it has the program's registers."""
    end, signal = runner.run(start)
    assert (signal, state(end)) == (SIGTRAP, state(start))
    assert end.pc in (trampoline.trap, SITE + 4)
    return end.pc == trampoline.trap


def recorded(runner, fields, *registers):
    """The bytes after the header, or None after a doubt."""
    record = ir.Record(HEADER, fields, mark=ir.Const(MARK))
    head = 5 * BOARD.capacity - 8
    reset_board(runner, head)
    doubted = traps(runner, put_probe(runner, effect(record)), context(*registers))
    at = BOARD.ring + BOARD.capacity - 8
    assert runner.word(BOARD.head) == head + record.size
    assert runner.word(at) == (HEADER | ir.VOID if doubted else HEADER)
    assert runner.word(MARK) == (0 if doubted else head + record.size)
    assert not any(runner.read(at + record.size, 64))
    return None if doubted else runner.read(at + 8, record.size - 8)


def example(runner, seed):
    """Random registers, what nodes should make of them, and a source of nodes."""
    rng = random.Random(seed)
    values = [random_word(rng) for _ in range(31)]
    pointer = rng.randrange(31)
    values[pointer] = READABLE[1].stop - 100
    start = context_with(values, rng.randrange(16))
    registers = dict(enumerate(values)) | {31: STACK, 32: SITE, 36: runner.thread_pointer}
    world = World(registers, runner.read, [(each.start, each.stop) for each in READABLE])
    # The probe's own frame is below the sp.
    above = ir.Binary("add", ir.Reg(31), ir.Const(256))
    bases = (ir.Reg(pointer), ir.Const(READABLE[3].start + 50), above)
    return start, world, Examples(rng, list(registers), bases)


def test_random_conditions_trap_when_they_should(runner):
    outcomes = Counter()
    for seed in range(1500):
        start, world, examples = example(runner, seed)
        node = examples.node(seed % 6)
        try:
            outcome = bool(world.value(node))
        except DoubtError:
            outcome = "doubt"
        reset_board(runner)
        assert traps(runner, put_probe(runner, ir.Script(node)), start) == bool(outcome), seed
        outcomes[outcome] += 1
    assert min(outcomes[each] for each in (True, False, "doubt")) > 100


def test_random_records_have_the_right_bytes(runner):
    doubts = 0
    for seed in range(1000):
        start, world, examples = example(runner, seed)
        fields = [examples.field(1 + seed % 5) for _ in range(1 + seed % 3)]
        if not seed % 10:
            # With so many in use, the scratch registers are among those that it reads.
            fields += [ir.Word(ir.Reg(n)) for n in range(31)]
        try:
            wanted = b"".join(map(world.field, fields))
        except DoubtError:
            wanted, doubts = None, doubts + 1
        registers = [start.get(f"x{n}") for n in range(31)]
        assert recorded(runner, tuple(fields), *registers) == wanted, seed
    assert 100 < doubts < 700


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_operator_at_the_edges(runner, operator):
    edges = [n & ir.MASK for n in (0, 1, -1, 63, 64, 255, 4095, -4095, 4096, -4096, 1 << 63)]
    for left in edges:
        start = context(left, *edges)
        world = World({n: start.get(f"x{n}") for n in range(31)}, runner.read)
        sure = {}
        for index, right in enumerate(edges, 1):
            for pair in ((X0, ir.Const(right)), (ir.Const(right), X0), (X0, ir.Reg(index))):
                node = ir.Binary(operator, *pair)
                try:
                    sure[node] = world.value(node)
                except DoubtError:
                    assert recorded(runner, (ir.Word(node),), left, *edges) is None
        # As a condition it takes other instructions.
        sure |= {ir.Choice(node, ir.TRUE, ir.FALSE): int(bool(n)) for node, n in sure.items()}
        data = recorded(runner, tuple(map(ir.Word, sure)), left, *edges)
        assert dict(zip(sure, memoryview(data).cast("Q"), strict=True)) == sure


def test_a_record_can_hold_every_register(runner):
    vectors = [0x0101_0101_0101_0101 * n for n in range(32)]
    runner.set_vectors(vectors)
    numbers = [*range(33), 36, *range(64, 128)]
    data = recorded(runner, tuple(ir.Word(ir.Reg(n)) for n in numbers))
    integers = [context().get(f"x{n}") for n in range(31)]
    wanted = (*integers, STACK, SITE, runner.thread_pointer, *vectors, *vectors)
    assert struct.unpack(f"<{len(numbers)}Q", data) == wanted


def test_the_clock_advances(runner):
    first, second = (recorded(runner, (ir.Word(ir.Clock()),)) for _ in range(2))
    assert 0 < int.from_bytes(first, "little") < int.from_bytes(second, "little")


@pytest.mark.parametrize("length", [1, 2, 7, 8, 15, 32, 33, 255, 512])
def test_a_block_is_copied_only_if_all_of_it_is_readable(runner, length):
    span, fields = READABLE[2], (ir.Block(X0, length), ir.Word(X0))
    for at in (span.start, span.stop - length):
        wanted = runner.read(at, length) + bytes(-length % 8) + struct.pack("<Q", at)
        assert recorded(runner, fields, at) == wanted
    for at, missed in ((span.start - 1, span.start - 1), (span.stop - length + 1, span.stop)):
        assert recorded(runner, fields, at) is None
        assert runner.word(BOARD.missed) == missed


def test_a_text_ends_at_its_nul_its_size_or_the_readable_memory(runner):
    end, fields = READABLE[4].stop, (ir.Text(X0, 16),)
    runner.write(end - 40, b"short\0" + b"x" * 34)
    assert recorded(runner, fields, end - 40) == b"short".ljust(16, b"\0")
    assert recorded(runner, fields, end - 16) == b"x" * 16
    assert recorded(runner, fields, 0) == bytes(16)
    assert recorded(runner, fields, end - 15) is None
    assert runner.word(BOARD.missed) == end
    runner.write(end - 1, b"\0")
    assert recorded(runner, fields, end - 3) == b"xx".ljust(16, b"\0")


def test_a_pointers_tag_is_ignored(runner):
    at = READABLE[0].start
    fields = (ir.Word(ir.Load(X0, 8)), ir.Block(X0, 8), ir.Text(X0, 8))
    assert recorded(runner, fields, 0xAB << 56 | at) == runner.read(at, 8) * 3
    assert recorded(runner, fields, 1 << 55 | at) is None


def test_memory_tags_are_not_checked(runner):
    script, start = ir.Script(ir.Load(X0, 8, checked=False)), context(3 << 56 | TAGGED)
    put_probe(runner, script)
    assert runner.run(start)[1] == SIGSEGV
    trampoline = put_probe(runner, script, hardware=MTE)
    assert not traps(runner, trampoline, start)
    stops = list(boundaries(runner, trampoline, start, lambda: None))
    assert len({state(each)["status"] for each in stops}) == 2
    for stopped in stops:
        trampoline.leave(stopped, runner.read)
        assert state(stopped) == state(start)


@atomics
def test_a_full_ring_traps_or_counts_the_loss(runner, hardware):
    for overflows in (None, OVERFLOWS):
        record = ir.Record(HEADER, (ir.Word(X0),), overflows)
        trampoline = put_probe(runner, effect(record), hardware=hardware)
        reset_board(runner, head=BOARD.capacity + 64 - 16, tail=64)
        outcomes = [traps(runner, trampoline, context()) for _ in range(3)]
        assert outcomes == [False, not overflows, not overflows]
        assert runner.word(BOARD.head) == BOARD.capacity + 64
        assert runner.word(OVERFLOWS) == (2 if overflows else 0)


@atomics
def test_a_count_traps_once_it_has_run_out(runner, hardware):
    trampoline = put_probe(runner, effect(ir.Count(COUNTER)), hardware=hardware)
    reset_board(runner, counter=2)
    assert [traps(runner, trampoline, context()) for _ in range(4)] == [False, False, True, True]
    assert runner.word(COUNTER) == 0


@atomics
def test_threads_count_and_record_exactly(runner, hardware):
    threads, calls, board = 8, 20_000, BOARD._replace(capacity=0x40000)
    put_probe(runner, effect(ir.Count(COUNTER)), [RET], hardware)
    reset_board(runner, counter=threads * calls + 1)
    runner.call_in_threads(context(), threads, calls)
    assert runner.word(COUNTER) == 1

    record = ir.Record(HEADER, (ir.Word(X0), ir.Word(X1)), OVERFLOWS)
    put_probe(runner, effect(record), [RET], hardware, board)
    runner.call_in_threads(context(), threads, calls)
    kept = board.capacity // record.size
    assert runner.word(BOARD.head) == kept * record.size
    assert runner.word(OVERFLOWS) == threads * calls - kept
    seen = Counter()
    for header, thread, call in struct.iter_unpack("<3Q", runner.read(board.ring, kept * 24)):
        assert (header, call) == (HEADER, seen[thread])
        seen[thread] += 1


def test_without_lse_there_is_none_of_it(runner):
    for what in (ir.Count(COUNTER), ir.Record(HEADER, (), OVERFLOWS)):
        for hardware in (LSE, {}):
            words = encoding.unpack(put_probe(runner, effect(what), hardware=hardware).code)
            assert any(map(encoding.updates_atomically, words)) == bool(hardware)


def boundaries(runner, trampoline, start, prepare):
    """The registers at each instruction of the instrumentation that a run comes to."""
    for index, word in enumerate(encoding.unpack(trampoline.code)):
        at = trampoline.address + 4 * index
        if at not in trampoline.originals:
            prepare()
            runner.set_code(at, pack(BRK))
            stopped, _ = runner.run(start)
            runner.set_code(at, pack(word))
            if stopped.pc == at:
                yield stopped


def assert_left_rightly(runner, trampoline, stopped, start, before):
    """What `leave` says must be what has happened to the board."""
    done, reserved = trampoline.leave(stopped, runner.read)
    assert state(stopped) == state(start)
    head, counter = before
    header = runner.word(BOARD.ring + head % BOARD.capacity)
    is_open = runner.word(BOARD.head) != head and not header
    assert reserved == (BOARD.ring + head % BOARD.capacity if is_open else None)
    assert done == (header == HEADER or runner.word(COUNTER) != counter or runner.word(OVERFLOWS))
    return done, is_open


FIELDS = (ir.Word(ir.Load(X0, 4)), ir.Block(X1, 43), ir.Text(X2, 8))
GOOD = READABLE[1].start


@atomics
@pytest.mark.parametrize(
    ("what", "pointer", "room", "stages"),
    [
        (ir.Count(COUNTER), GOOD, 0, {(True, False)}),
        (ir.Record(HEADER, FIELDS, mark=ir.Const(MARK)), GOOD, 512, {(False, True), (True, False)}),
        (ir.Record(HEADER, FIELDS), 8, 512, {(False, True)}),
        (ir.Record(HEADER, FIELDS), GOOD, 0, set()),
        (ir.Record(HEADER, FIELDS, OVERFLOWS), GOOD, 0, {(True, False)}),
    ],
    ids=["count", "record", "doubt", "full", "drop"],
)
def test_a_thread_can_leave_at_every_instruction(runner, hardware, what, pointer, room, stages):
    script = ir.Script(ir.Binary("slt", X0, ir.Const(7)), X1, what)
    trampoline = put_probe(runner, script, hardware=hardware and hardware | MTE)
    start, head = context(GOOD, GOOD, pointer), 3 * BOARD.capacity - 16

    def prepare():
        reset_board(runner, head, head + room - BOARD.capacity, counter=9)

    met = {
        assert_left_rightly(runner, trampoline, stopped, start, (head, 9))
        for stopped in boundaries(runner, trampoline, start, prepare)
    }
    assert met == {(False, False), *stages}


@atomics
@pytest.mark.parametrize(
    "what", [ir.Count(COUNTER), ir.Record(HEADER, ())], ids=["count", "record"]
)
def test_an_update_that_another_thread_has_beaten_is_not_done(runner, hardware, what):
    trampoline, start = put_probe(runner, effect(what), hardware=hardware), context()
    words = dict(enumerate(encoding.unpack(trampoline.code)))
    is_update = encoding.updates_atomically if hardware else encoding.stores_exclusively
    [update] = [trampoline.address + 4 * n for n, word in words.items() if is_update(word)]
    for later in range(1, 3 if hardware else 2):
        reset_board(runner, head=0, counter=9)
        runner.set_code(update, pack(BRK))
        before, _ = runner.run(start)
        reset_board(runner, head=8, counter=8)
        runner.set_code(trampoline.address, trampoline.code)
        runner.set_code(update + 4 * later, pack(BRK))
        after, _ = runner.run(before)
        runner.set_code(trampoline.address, trampoline.code)
        end, _ = runner.run(after)
        assert (end.pc, state(end)) == (SITE + 4, state(start))
        assert (runner.word(BOARD.head), runner.word(COUNTER)) in ((16, 8), (8, 7))
        assert trampoline.leave(after, runner.read) == Exit(False)
        assert state(after) == state(start)


def test_a_thread_can_leave_after_a_fault(runner):
    trampoline = put_probe(runner, effect(ir.Record(HEADER, FIELDS)))
    for registers in ((UNMAPPED.start,), (GOOD, UNMAPPED.start), (GOOD, GOOD, UNMAPPED.start)):
        reset_board(runner)
        stopped, signal = runner.run(start := context(*registers))
        assert signal == SIGSEGV
        assert assert_left_rightly(runner, trampoline, stopped, start, (0, 0)) == (False, True)
    start.set("sp", UNMAPPED.stop)
    stopped, signal = runner.run(start)
    assert (signal, trampoline.leave(stopped, runner.read)) == (SIGSEGV, Exit(False))
    assert state(stopped) == state(start)


def test_with_a_nop_for_its_trap_it_needs_no_tracer(runner):
    trampoline = put_probe(runner, ir.Script(ir.Binary("ule", X0, X0)))
    assert traps(runner, trampoline, context())
    runner.set_code(trampoline.trap, PROBER.nop)
    assert not traps(runner, trampoline, context())


def test_it_writes_nothing_above_the_stack_pointer_or_to_the_board_unasked(runner):
    reset_board(runner)
    before = runner.read(STACK, 256), runner.read(FREE, BOARD_SIZE)
    script = ir.Script(ir.Binary("eq", ir.Load(X0, 1), ir.FALSE), ir.FALSE, ir.Count(COUNTER))
    assert not traps(runner, put_probe(runner, script), context(GOOD))
    assert (runner.read(STACK, 256), runner.read(FREE, BOARD_SIZE)) == before


def test_a_test_for_equality_takes_four_instructions(runner):
    trampoline = put_probe(runner, ir.Script(ir.Binary("eq", X0, ir.Const(-77 & ir.MASK))))
    code = trampoline.code[: trampoline.relocated[SITE] - trampoline.address]
    names = [each.text.split()[0] for each in disassemble(code, 0, "")]
    assert names == ["stp", "add", "cbz", "ldp"]


MOVED = {
    "add": [0x9100_0400], "adds": [0xB100_0400], "push": [0xA9BF_7BFD],
    "adr": [0x1000_0103], "adrp": [0xB000_0003], "literal": [0x5800_0043, BRK, 0x1234, 0x5678],
    "b": [0x1400_0005], "back": [0x17FF_FFFC], "bl": [0x9400_0005], "br": [0xD61F_0020],
    "ret": [0xD65F_0020], "b.eq": [0x5400_00A0], "b.ne": [0x5400_00A1], "cbz": [0xB400_00A0],
    "cbnz": [0xB500_00A0], "tbz": [0x3600_00A0], "tbnz": [0x3700_00A0],
    "paciasp": [PACIASP], "bti": [BTI_C],
}  # fmt: skip


@pytest.mark.parametrize("name", MOVED)
def test_a_moved_instruction_does_what_it_did_in_one_step(runner, name):
    start = context(1, SITE + 40)
    put_code(runner, MOVED[name])
    wanted, _ = runner.run(start)
    trampoline = put_probe(runner, NEVER, MOVED[name])
    end, _ = runner.run(start)
    assert (end.pc, state(end)) == (wanted.pc, state(wanted))
    for at in trampoline.originals.keys() - trampoline.relocated.values():
        runner.set_code(at, pack(BRK))
    end, _ = runner.run(start)
    assert (trampoline.originals.get(end.pc, end.pc), state(end)) == (wanted.pc, state(wanted))


def test_a_landing_pad_stays(runner):
    trampoline = put_probe(runner, NEVER, [BTI_C, *MOVED["add"]], BTI)
    [patch] = PROBER.patches(reader([BTI_C, NOP]), SITE, around(BTI))
    assert (patch.start, patch.end) == (SITE + 4, SITE + 8)
    assert {trampoline.originals[at] for at in trampoline.relocated.values()} == {SITE, SITE + 4}
    end, _ = runner.run(context(1))
    assert (end.pc, state(end)) == (SITE + 8, state(context(1)) | {"x0": 2})


@pytest.mark.parametrize(
    ("words", "index", "surroundings", "reason"),
    [
        ([encoding.SVC], 0, around(), "system call"),
        ([BRK], 0, around(), "trap instruction"),
        ([0xFFFF_FFFF], 0, around(), "not known"),
        ([0xD63F_0020], 0, around(), "indirect call"),
        (MOVED["bl"], 0, around(GCS), "guarded control stack"),
        ([PACIASP, NOP], 0, around(BTI), "signs the return address"),
        ([BTI_C, NOP], 0, around(BTI, targets=[SITE + 4]), "branch leads"),
        ([BTI_C, BTI_J], 0, around(BTI), "branch leads"),
        ([BTI_C, NOP], 0, around(BTI, room=SITE + 4), "too short"),
        *(([LDXR, NOP, STXR, RETRY], n, around(), "exclusive") for n in range(4)),
        *(([0x0420_BC20, 0x04C0_0040], n, around(), "neighbour") for n in range(2)),
        ([0xD280_1168, encoding.SVC], 0, around(), "signal handler"),
        ([NOP, NOP], 0.5, around(), "no instruction starts"),
    ],
)
def test_what_cannot_be_moved_is_refused(words, index, surroundings, reason):
    with pytest.raises(ir.UnfitError, match=reason):
        PROBER.patches(reader(words), SITE + int(4 * index), surroundings)


def test_what_cannot_be_compiled_is_refused():
    [patch] = PROBER.patches(reader([NOP]), SITE, around())
    wide = deep = X0
    for _ in range(16):
        wide = ir.Binary("mul", wide, wide)
    for _ in range(5000):
        deep = ir.Extend(deep, 8, True)
    for node, reason in ((wide, "too long"), (deep, "too deeply"), (ir.Reg(48), "number 48")):
        with pytest.raises(ir.UnfitError, match=reason):
            PROBER.assemble(patch, ir.Script(node), None, around())


@pytest.mark.parametrize("word", [NOP, 0x1500_0000, 0x9700_0000, 0x547F_FFE0, 0x5880_0000])
def test_a_trampoline_works_from_either_end_of_its_reach(word):
    [patch] = PROBER.patches(reader([word]), SITE, around())
    blueprint = PROBER.assemble(patch, NEVER, None, around())
    reach = blueprint.reach
    assert blueprint.first(reach.stop) is None
    for address in (blueprint.first(0), blueprint.first(reach.stop - 16)):
        trampoline = blueprint.place(address)
        assert encoding.target_of(*encoding.unpack(trampoline.jump), SITE) == address
        for at, original in trampoline.originals.items():
            [copy] = encoding.unpack(trampoline.code[at - address :][:4])
            assert original == SITE or encoding.target_of(copy, at) == original


def test_nearly_every_function_of_a_libc_takes_a_probe():
    """Its code is mapped at its file offsets."""
    path = Path("/usr/aarch64-linux-gnu/lib/libc.so.6")
    data = path.read_bytes()
    with path.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        entries = {each["st_value"] for each in symbols if each["st_info"]["type"] == "STT_FUNC"}
    refused = []
    for site in entries - {0}:
        try:
            PROBER.patches(lambda at, size: data[at : at + size], site, around(room=site + 32))
        except ir.UnfitError as error:
            refused.append(str(error))
    assert len(refused) < len(entries) / 100, Counter(refused)
