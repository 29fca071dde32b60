"""Code runs under a jump as it does without, from whichever of its instructions it is entered."""

from random import Random
from signal import SIGTRAP

import pytest

from ncai_server.arch import ir
from ncai_server.arch.x86_64.instructions import disassemble
from ncai_server.arch.x86_64.probes.jumps import jumps
from support import x86_64_rig as x86
from support.x86_64_rig import PROBER, SITE, SP, registers

NEVER = ir.Script(ir.Binary("ult", ir.Reg(5), ir.FALSE))
ENDBR64 = "f30f1efa"
ROOM = 256
ONWARD = SITE + 200

# Branches lead to the traps that fill the room, and operands to the data beyond it.
PLAIN = [
    *("55", "53", "5b", "4157", "9c", "fc", "f9", "90"),  # push, pop, pushf, cld, stc, nop
    *("31c0", "85ff", "4889e5", "4839f7", "4811d8", "4883ec18", "48897c24f8", "b878563412"),
    "488b0500010000",  # mov rax, [rip + 256]
    "488d3d00010000",  # lea rdi, [rip + 256]
    "833d0001000007",  # cmp dword [rip + 256], 7
    "66c705000100003412",  # mov word [rip + 256], 0x1234
    "f048ff0500010000",  # lock inc qword [rip + 256]
    "f30f6f0500010000",  # movdqu xmm0, [rip + 256]
    *(f"7{when:x}60" for when in range(0, 16, 3)),
    *("0f8470000000", "3e7560"),
]
LAST = [
    *("c3", "f3c3", "c20800", "eb60", "e970000000", "f2e970000000", "ff2424"),  # ret, jmp
    *("e870000000", "67e870000000", "666648e870000000"),  # call
]


@pytest.fixture(scope="module")
def rig():
    with x86.rig() as rig:
        yield rig


def random_function(random):
    parts = [ENDBR64] if random.random() < 0.2 else []
    parts += random.choices(PLAIN, k=random.randrange(4))
    parts += random.choices(LAST if random.random() < 0.4 else PLAIN)
    return bytes.fromhex("".join(parts))


def start(rig, seed, pc):
    rig.write(SITE + ROOM, Random(seed).randbytes(64))
    rig.set_words(SP - 256, *[ONWARD] * 64)
    context = rig.scramble(Random(seed), **dict.fromkeys(("rbp", "rbx", "r15"), ONWARD))
    context.jump(pc)
    rig.context = context


def state(rig, pc):
    context = rig.context
    above = context.sp - 128
    memory = rig.read(above, SP + 256 - above), rig.read(SITE + ROOM, 64)
    # What lay below the red zone at the site may have been overwritten.
    kept = memory[0][max(SP - 128 - above, 0) :]
    return pc, registers(context), kept, memory[1], rig.vectors


def outcome(rig, seed, pc, trampoline=None):
    """After one instruction. A trap in the jump is redirected, as the tracer would."""
    start(rig, seed, pc)
    if trampoline and pc != SITE and rig.read(pc, 1) == b"\xcc":
        start(rig, seed, trampoline.relocated[pc])
    assert rig.step() == SIGTRAP
    now = rig.context.pc
    return state(rig, trampoline.originals.get(now, now) if trampoline else now)


def to_the_end(rig, seed):
    start(rig, seed, SITE)
    return rig.run(), state(rig, rig.context.pc)


def test_displaced_instructions_do_what_they_did(rig):
    kinds = set()
    for seed in range(500):
        random = Random(seed)
        code = random_function(random)
        rig.write(SITE, (code + b"\x90" * 16).ljust(ROOM, b"\xcc"))
        around = x86.surroundings(len(code))
        addresses = [each.address for each in disassemble(code, SITE, "intel")]
        steps = {pc: outcome(rig, seed, pc) for pc in addresses}
        whole = to_the_end(rig, seed)
        low = SITE + random.choice((-1 << 31, 0, random.randrange(-1 << 31, 1 << 31)))
        trampoline = rig.install(NEVER, around, low, random.randrange(4))
        if not trampoline:
            continue
        assert to_the_end(rig, seed) == whole, seed
        jump_start = SITE + 4 * code.hex().startswith(ENDBR64)
        assert rig.read(SITE, jump_start - SITE) == code[: jump_start - SITE]
        for pc in trampoline.relocated.keys() & addresses:
            assert trampoline.originals[trampoline.relocated[pc]] == pc
            assert outcome(rig, seed, trampoline.relocated[pc], trampoline) == steps[pc], seed
            if pc > jump_start:
                assert outcome(rig, seed, pc, trampoline) == steps[pc], seed
                kinds.add("trap" if rig.read(pc, 1) == b"\xcc" else "kept")
        kinds.add(len(trampoline.jump))
    assert kinds == {"trap", "kept", 5, 6, 7, 8}


def test_a_trampoline_without_its_trap_runs_on(rig):
    rig.write(SITE, bytes.fromhex("b878563412 cc"))
    trampoline = rig.install(ir.Script(ir.TRUE), x86.surroundings(6))
    rig.write(trampoline.trap, PROBER.nop)
    before = rig.scramble(Random(1))
    assert (rig.run(), rig.context.pc) == (SIGTRAP, SITE + 6)
    assert registers(rig.context) == registers(before) | {"rax": 0x12345678}


def test_a_string_instruction_can_be_left_between_rounds(rig):
    rig.write(SITE, bytes.fromhex("f3aa 4889e5 cc"))  # rep stosb
    trampoline = rig.install(NEVER, x86.surroundings(6))
    context = rig.scramble(Random(1), rdi=SP + 512, rcx=2)
    context.jump(trampoline.relocated[SITE])
    rig.context = context
    for left, pc in ((1, SITE), (0, SITE + 2)):
        rig.step()
        assert (rig.context.get("rcx"), trampoline.originals[rig.context.pc]) == (left, pc)


def patches(text, size=None, site=SITE, **more):
    code = bytes.fromhex(text)
    around = x86.surroundings(size or len(code), **more)
    if site != SITE:
        around = around._replace(function=None, room=site + 64)
    return around, PROBER.patches(lambda _, count: code.ljust(count, b"\x90"), site, around)


@pytest.mark.parametrize(
    ("code", "more", "why"),
    [
        ("31c0 0f05 c3", {}, "a system call"),
        ("31c0 cd80 c3", {}, "a system call"),
        ("53 ffd0 5b c3", {}, "an indirect call"),
        ("ff1500010000", {}, "an indirect call"),
        ("53 e800010000", {"shadow_stack": True}, "shadow stack"),
        ("9d 4889e5 c3", {}, "loads the flags"),
        ("d9e8 4889e5 c3", {}, "x87"),
        ("cc 4889e5 c3", {}, "a trap"),
        ("4889e5 0f0b", {}, "a trap"),
        ("e260 4889e5", {}, "`loop`"),
        ("e360 4889e5", {}, "`jrcxz`"),
        ("c7f860000000", {}, "transaction"),
        ("678b0500010000", {}, "an operand"),
        ("55 06 4889e5", {}, "no known instruction"),
        ("55 4889e5 c3", {"targets": [SITE + 1]}, "target of a branch"),
        ("f048ff07 c3", {"targets": [SITE + 1]}, "target of a branch"),
        ("90 ffcf 75fc c3", {}, "target of a branch"),
        (f"{ENDBR64} b878563412", {"targets": [SITE + 4]}, "target of a branch"),
        (f"31c0 {ENDBR64}", {}, "target of a branch"),
        ("c3 b878563412", {}, "target of a branch"),
        ("31c0 c3 55 4889e5", {"size": 3}, "function ends"),
        ("31c0 c3 90 55 4889e5", {"size": 3}, "function ends"),
        ("31c0 c3", {"room": 4}, "function ends"),
        (f"{ENDBR64} c3", {"room": 8}, "function ends"),
    ],
)
def test_a_site_that_cannot_take_a_jump_says_why(code, more, why):
    with pytest.raises(ir.UnfitError, match=why):
        patches(code, **more)


def test_a_jump_to_a_missing_weak_function_is_unfit():
    with pytest.raises(ir.UnfitError, match="no code"):
        patches("e9fbefbfff", site=0x401000)


def test_a_site_that_cannot_be_read_is_unfit():
    with pytest.raises(ir.UnfitError):
        PROBER.patches(lambda *_: b"", SITE, x86.surroundings(16))


@pytest.mark.parametrize("padding", ["cccccccc", "0f1f4000", "6690 6690", "662e0f1f840000000000"])
def test_a_short_function_borrows_the_padding_after_it(padding):
    _, [patch] = patches("c3" + padding, size=1, targets=[SITE])
    assert ([each.text for each in patch.instructions], patch.end) == (["ret"], SITE + 5)


def test_a_nop_in_a_function_may_be_branched_to():
    _, [patch] = patches("eb60 90 6690 c3")
    assert [each.address - SITE for each in patch.instructions] == [0, 2, 3]


@pytest.mark.parametrize(
    "code", ["55 4889e5 4883ec10", "4157 4156 4155 4154", "4883ec08 e800010000", "55 53 50 51 52"]
)
def test_a_program_at_a_low_address_has_room_for_common_prologues(code):
    around, found = patches(code, site=0x401000)
    assert any(PROBER.assemble(each, NEVER, None, around).first(16 << 20) for each in found)


def test_a_trampoline_stays_within_reach_of_an_operand():
    around, [patch] = patches("488b0500000070")
    blueprint, target = PROBER.assemble(patch, NEVER, None, around), SITE + 7 + 0x7000_0000
    assert blueprint.first(blueprint.reach.stop) is None
    for address in (blueprint.first(0), blueprint.reach[-1]):
        trampoline = blueprint.place(address)
        at = trampoline.relocated[SITE]
        raw = trampoline.code[at - address :]
        assert at + 7 + int.from_bytes(raw[3:7], "little", signed=True) == target


def test_the_first_address_that_a_jump_can_lead_to_is_the_lowest():
    random = Random(1)
    for code in ("55 b878563412", "31c0 b878563412", "55 53 b878563412"):
        [jump] = jumps(patches(code)[1][0]._replace(end=SITE + 5))
        low = SITE + random.randrange(-1 << 30, 1 << 30)
        for address in reversed(range(low, jump.first(low + (1 << 16)) + 1)):
            if jump.to(address):
                lowest = address
            assert jump.first(address) == lowest
