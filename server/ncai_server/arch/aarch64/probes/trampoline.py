"""Lays out a trampoline, and takes a thread back out of it.

prologue    pushes a frame with the scratch registers, and keeps the status in some of them
script      falls through if there is nothing to trap for
epilogue
copies      of the patch's instructions, and the jump back
asides      what is seldom run
epilogue, trap, and a jump to the copies for when the trap has become a nop
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from ncai_server.arch import ir
from ncai_server.arch.aarch64 import encoding, relocation
from ncai_server.arch.aarch64.encoding import SIZE, SP, pack
from ncai_server.arch.aarch64.probes import assembler, patches
from ncai_server.arch.aarch64.probes.assembler import NZCV, TCO, ZERO, Assembler, Label, Progress
from ncai_server.arch.aarch64.probes.effects import Effects, nodes_of
from ncai_server.arch.aarch64.probes.features import Features
from ncai_server.arch.aarch64.probes.values import FRAME, Values
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Context
from ncai_server.arch.probes import Exit, Patch

_ALIGNMENT = 16
_STATUS_BITS = {NZCV: 0xF << 28, TCO: 1 << 25}


class _Changed(IntEnum):
    """What a thread no longer has as the program left it. Each includes those before it."""

    NOTHING, STACK_POINTER, REGISTERS, STATUS = range(4)


class Blueprint:
    def __init__(
        self, patch: Patch, script: ir.Script, board: ir.Board | None, cpu: Features
    ) -> None:
        self._patch = patch
        self._script = script
        self._board = board
        code, passed, copies = Assembler(), Label(), Label()
        values = Values(code, patch.site, board, nodes_of(script))
        self._run_script(code, values, Effects(code, values, cpu.lse), passed)
        if not code.words:
            # Otherwise a step through the jump would seem to be one of the displaced instruction.
            code.emit(assembler.NOP)
        # A stale pointer's tag is no error to the interpreter, and its fault may be raised later.
        changes = {NZCV: code.sets_flags, TCO: code.loads and cpu.mte}
        self._status = {name: values.unused() for name, changed in changes.items() if changed}
        """The register that keeps each part of the status."""
        self._saved = values.saved
        self._changes: list[_Changed] = []
        """For each instruction."""
        prologue = self._prologue()
        self._entry = len(prologue)

        code.progress = Progress(done=True)
        self._epilogue(code, passed)
        code.bind(copies)
        for _ in range(len(patch.instructions) - 1 + relocation.ROOM // SIZE):
            code.emit(0)
        code.emit_asides()
        code.progress = Progress()
        self._epilogue(code, values.doubt)
        self._trap = SIZE * (self._entry + len(code.words))
        code.emit(encoding.BRK)
        code.jump(copies)

        self._copies = SIZE * (self._entry + copies.index)
        self._code = pack(*prologue, *code.link())
        self._history = [Progress()] * self._entry + code.history
        self._changes += [_Changed.NOTHING] * (len(self._history) - len(self._changes))
        self.size = len(self._code) + -len(self._code) % _ALIGNMENT
        near = patches.anchors(patch.instructions[-1])
        low = max(0, *(address - distance + SIZE for address, distance in near))
        self.reach = range(low, min(address + distance for address, distance in near) - self.size)

    def first(self, low: int) -> int | None:
        address = max(low, self.reach.start)
        address += -address % _ALIGNMENT
        return address if address in self.reach else None

    def place(self, address: int) -> "Trampoline":
        *pads, displaced = self._patch.instructions
        starts = range(address + self._copies, address + self.size, SIZE)
        relocated = {each.address: starts[n] for n, each in enumerate(self._patch.instructions)}
        moved = patches.copy(displaced, relocated[displaced.address])
        copies = b"".join(pad.raw for pad in pads) + moved.code
        return Trampoline(
            address=address,
            code=self._code[: self._copies] + copies + self._code[self._copies + len(copies) :],
            jump=pack(patches.branch(self._patch.start, address)),
            trap=address + self._trap,
            relocated=relocated,
            originals={copy: original for original, copy in relocated.items()} | moved.originals,
            blueprint=self,
        )

    def leave(self, offset: int, context: Context, read: Read) -> Exit:
        outcome = self._outcome(self._history[offset // SIZE], context)
        changed = self._changes[offset // SIZE]
        for name, register in self._status.items() if changed >= _Changed.STATUS else ():
            bits = _STATUS_BITS[name]
            context.set("pstate", context.get("pstate") & ~bits | _get(context, register) & bits)
        if changed >= _Changed.REGISTERS:
            frame = read(context.sp, 8 * len(self._saved))
            # It is short only if the process has died, or has unmapped this thread's stack.
            for index, register in enumerate(self._saved[: len(frame) // 8]):
                value = int.from_bytes(frame[8 * index : 8 * index + 8], "little")
                context.set(f"x{register}", value)
        if changed >= _Changed.STACK_POINTER:
            context.set("sp", context.sp + FRAME)
        return outcome

    def _outcome(self, progress: Progress, context: Context) -> Exit:
        done, head, proof = progress
        if proof and _get(context, proof[0]) != _get(context, proof[1]):
            return Exit(False)
        if head is None:
            return Exit(done)
        board, record = self._board, self._script.effect
        assert board
        assert isinstance(record, ir.Record)
        return Exit(False, board.ring + (_get(context, head) - record.size) % board.capacity)

    def _run_script(self, code: Assembler, values: Values, effects: Effects, passed: Label) -> None:
        script = self._script
        values.branch(script.traps, True, values.doubt, 0)
        if script.when == ir.FALSE:
            return
        values.branch(script.when, False, passed, 0)
        if isinstance(script.effect, ir.Count):
            effects.count(script.effect)
        elif script.effect:
            assert self._board
            effects.record(script.effect, self._board, passed)

    def _prologue(self) -> Sequence[int]:
        code, saved = Assembler(), self._saved
        if saved:
            code.push(saved[0], saved[1], FRAME)
            self._changes.append(_Changed.NOTHING)
        for index in range(2, len(saved), 2):
            code.store_pair(saved[index], saved[index + 1], SP, 8 * index)
            self._changes.append(_Changed.STACK_POINTER)
        for name, register in self._status.items():
            code.read_system(register, name)
        if TCO in self._status:
            code.emit(assembler.IGNORE_TAGS)
        self._changes += [_Changed.REGISTERS] * (len(code.words) - len(self._changes))
        return code.words

    def _epilogue(self, code: Assembler, label: Label) -> None:
        saved = self._saved
        code.bind(label)
        for name, register in self._status.items():
            code.write_system(name, register)
        self._note(code, _Changed.STATUS)
        for index in range(2, len(saved), 2):
            code.load_pair(saved[index], saved[index + 1], SP, 8 * index)
        if saved:
            code.pop(saved[0], saved[1], FRAME)
        self._note(code, _Changed.REGISTERS)

    def _note(self, code: Assembler, changed: _Changed) -> None:
        """For the instructions since the last note."""
        count = self._entry + len(code.words) - len(self._changes)
        self._changes += [changed if self._saved else _Changed.NOTHING] * count


@dataclass(frozen=True, slots=True)
class Trampoline:
    address: int
    code: bytes
    jump: bytes
    trap: int
    relocated: Mapping[int, int]
    originals: Mapping[int, int]
    blueprint: Blueprint

    def leave(self, context: Context, read: Read) -> Exit:
        return self.blueprint.leave(context.pc - self.address, context, read)


def _get(context: Context, register: int) -> int:
    return 0 if register == ZERO else context.get(f"x{register}")
