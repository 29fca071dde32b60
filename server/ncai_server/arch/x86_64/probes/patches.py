"""Which instructions a jump at a site would displace, and whether it may."""

from collections.abc import Sequence
from contextlib import suppress

from ncai_server.arch.frames import Read
from ncai_server.arch.ir import UnfitError
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.probes import Patch, Surroundings
from ncai_server.arch.x86_64.instructions import LONGEST, disassemble
from ncai_server.arch.x86_64.probes import displaced, jumps

_ENDBR64 = b"\xf3\x0f\x1e\xfa"
_FURTHEST = len(_ENDBR64) + jumps.MOST_PREFIXES + jumps.LENGTH


def patches(read: Read, site: int, around: Surroundings) -> Sequence[Patch]:
    code = read(site, _FURTHEST + LONGEST)
    start = site + len(_ENDBR64) if code.startswith(_ENDBR64) else site
    decoded = []
    for instruction in disassemble(code, site, "intel"):
        decoded.append(instruction)
        if instruction.end >= start + jumps.MOST_PREFIXES + jumps.LENGTH:
            break
    found = [_patch(decoded, site, start, start + jumps.LENGTH, around)]
    # A longer jump is only of use to move an instruction's start out of the top byte.
    if any(each.address > start for each in found[0].instructions):
        with suppress(UnfitError):
            for prefixes in range(1, jumps.MOST_PREFIXES + 1):
                patch = _patch(decoded, site, start, start + prefixes + jumps.LENGTH, around)
                if patch != found[-1] and any(jumps.jumps(patch)):
                    found.append(patch)
    return found


def _patch(
    decoded: Sequence[Instruction], site: int, start: int, end: int, around: Surroundings
) -> Patch:
    """For a jump that ends there."""
    covered = [each for each in decoded if each.address < end]
    if end > around.room or not covered or covered[-1].end < end:
        raise UnfitError("the function ends before a jump would")
    moved: list[Instruction] = []
    ended = False
    for each in covered:
        outside = around.function is not None and each.address not in around.function
        if each.address > site:
            _require_no_target(each, covered, around)
        if (ended or outside) and not _is_padding(each):
            if outside:
                raise UnfitError("the function ends before a jump would")
            raise UnfitError(f"its jump would cover the target of a branch, at {each.address:#x}")
        # In a function, even a `nop` after a jump may be a case of a switch.
        if ended and (outside or (around.function is None and each.text == "int3")):
            if not all(map(_is_padding, covered[len(moved) :])):
                raise UnfitError("the function ends before a jump would")
            break
        if objection := displaced.objection(each, around.shadow_stack):
            raise UnfitError(f"its jump would cover {objection}, at {each.address:#x}")
        if moved and moved[-1].flow is Flow.CALL:
            raise UnfitError(f"its jump would cover a call's return address, {each.address:#x}")
        moved.append(each)
        ended = ended or not displaced.falls_through(each)
    if moved[-1].end > around.room:
        raise UnfitError("the function ends before a jump would")
    patch = Patch(site, start, max(moved[-1].end, end), moved)
    # A branch may skip a prefix, as old glibc does with `lock`.
    for address in range(site + 1, patch.end):
        if address in around.targets:
            raise UnfitError(f"its jump would cover the target of a branch, at {address:#x}")
    return patch


def _require_no_target(
    instruction: Instruction, covered: Sequence[Instruction], around: Surroundings
) -> None:
    """Not even just after a landing pad: a branch there would seem to have passed the site."""
    address = instruction.address
    is_own = any(each.target == address for each in covered)
    if is_own or address in around.targets or instruction.raw == _ENDBR64:
        raise UnfitError(f"its jump would cover the target of a branch, at {address:#x}")


def _is_padding(instruction: Instruction) -> bool:
    return instruction.text.partition(" ")[0] in ("nop", "int3")
