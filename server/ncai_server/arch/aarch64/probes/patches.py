"""Where a jump may go, and the copy of what it displaces.

The jump is one instruction like any other, so no branch, return or signal frame leads into it.
"""

import struct

from ncai_server.arch.aarch64 import encoding, relocation
from ncai_server.arch.aarch64.encoding import LR, SIZE, pack
from ncai_server.arch.aarch64.exclusives import exclusive_at
from ncai_server.arch.aarch64.instructions import disassemble
from ncai_server.arch.aarch64.probes.assembler import BRANCH
from ncai_server.arch.aarch64.probes.features import features
from ncai_server.arch.frames import Read
from ncai_server.arch.ir import UnfitError
from ncai_server.arch.machine import Flow, Instruction, Relocated
from ncai_server.arch.probes import Patch, Surroundings

BRANCH_REACH, _LITERAL_REACH = 128 << 20, 1 << 20

_LANDING_PADS = (0xD503_245F, 0xD503_249F, 0xD503_24DF)  # bti c, j and jc
_SIGNING_PADS = (0xD503_233F, 0xD503_237F)  # paciasp and pacibsp
_PACM = 0xD503_24FF
_SIGRETURN = (0xD280_1168, encoding.SVC)
_LOADS_LINK = 0x5800_0000 | 2 << 5 | LR


def patch_at(read: Read, site: int, around: Surroundings) -> Patch:
    instructions = [_instruction(read, site, around)]
    # Without branch target identification, a landing pad can be moved like anything else.
    if features(around.hardware).bti:
        if _word(instructions[0]) in _LANDING_PADS:
            instructions.append(_instruction(read, site + SIZE, around))
            if site + SIZE in around.targets or _word(instructions[1]) in _LANDING_PADS:
                raise UnfitError("a branch leads to the instruction after its landing pad")
        if _word(instructions[-1]) in _SIGNING_PADS:
            raise UnfitError("the instruction that signs the return address is a landing pad too")
    displaced = instructions[-1]
    if obstacle := _obstacle(read, displaced, around):
        raise UnfitError(obstacle)
    return Patch(site, displaced.address, displaced.end, instructions)


def anchors(instruction: Instruction) -> list[tuple[int, int]]:
    """The addresses that its copy must stay near, each with how near."""
    word = _word(instruction)
    found = [(instruction.address, BRANCH_REACH), (instruction.end, BRANCH_REACH)]
    if instruction.target is not None:
        found.append((instruction.target, BRANCH_REACH))
    if encoding.is_literal_load(word):
        found.append((instruction.address + SIZE * encoding.signed(word, 5, 19), _LITERAL_REACH))
    return found


def copy(instruction: Instruction, address: int) -> Relocated:
    """At an address that is near its anchors."""
    if instruction.flow is Flow.CALL and instruction.target is not None:
        code = pack(_LOADS_LINK, branch(address + SIZE, instruction.target))
        link = struct.pack("<Q", instruction.end)
        return Relocated(code + link, {address + SIZE: instruction.target})
    relocated = relocation.relocate(instruction, address)
    assert relocated
    return relocated


def branch(address: int, target: int) -> int:
    assert -BRANCH_REACH <= target - address < BRANCH_REACH
    return BRANCH | (target - address) // SIZE & (1 << 26) - 1


def _instruction(read: Read, address: int, around: Surroundings) -> Instruction:
    if address % SIZE:
        raise UnfitError("no instruction starts there")
    code = read(address, SIZE)
    if len(code) < SIZE or address + SIZE > around.room:
        raise UnfitError("the function is too short")
    return next(disassemble(code, address, ""))


def _word(instruction: Instruction) -> int:
    return int.from_bytes(instruction.raw, "little")


def _obstacle(read: Read, instruction: Instruction, around: Surroundings) -> str | None:
    word, address = _word(instruction), instruction.address
    if instruction.flow is Flow.SYSCALL:
        return "a system call cannot be moved"
    if encoding.is_dead_end(word):
        return "a trap instruction cannot be moved"
    if not instruction.valid:
        return "the instruction there is not known"
    if instruction.flow is Flow.CALL:
        if instruction.target is None:
            return "an indirect call cannot be moved"
        if around.shadow_stack or features(around.hardware).gcs:
            return "a call cannot be moved where there may be a guarded control stack"
    if instruction.target is not None and abs(instruction.target - address) > BRANCH_REACH:
        return "the branch there leads out of the address space"
    is_exclusive = encoding.loads_exclusively(word) or encoding.stores_exclusively(word)
    if is_exclusive or exclusive_at(read, address):
        return "it is in an exclusive sequence, whose store a probe would fail"
    if _is_prefix(word) or _is_prefix(encoding.word_at(read, address - SIZE)) or _is_mops(word):
        return "the instruction there must stay next to its neighbour"
    if (word, encoding.word_at(read, instruction.end)) == _SIGRETURN:
        return "unwinders know the return from a signal handler by its code"
    return None


def _is_prefix(word: int) -> bool:
    """Either form of movprfx, or pacm."""
    return word & 0xFFFF_FC00 == 0x0420_BC00 or word & 0xFF3E_E000 == 0x0410_2000 or word == _PACM


def _is_mops(word: int) -> bool:
    """One of the three instructions that together copy or fill memory."""
    return word & 0xFB20_0C00 == 0x1900_0400
