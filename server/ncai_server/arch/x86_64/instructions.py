"""Decoding, by capstone."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import capstone

from ncai_server.arch.machine import Flow, Instruction

LONGEST = 15

# capstone decodes all that it is given before it yields anything.
_WINDOW = 1024

_STEMS = {
    "call": Flow.CALL,
    "lcall": Flow.CALL,
    "ret": Flow.RETURN,
    "retf": Flow.RETURN,
    "syscall": Flow.SYSCALL,
    "sysenter": Flow.SYSCALL,
    "pushf": Flow.SAVES_FLAGS,
    "popf": Flow.LOADS_FLAGS,
    "iret": Flow.LOADS_FLAGS,
}
_FLOWS = {stem + size: flow for stem, flow in _STEMS.items() for size in ("", "q", "d", "l")}
_CALL_NEXT = b"\xe8\0\0\0\0"
_STRING_OPERATIONS = ("movs", "stos", "lods", "cmps", "scas", "ins", "outs")


def _drop_other_cpus() -> None:
    """capstone imports the constants of all its CPUs, which would cost each tracer 2 MB."""
    for name in [name for name in vars(capstone) if name.endswith("_const")]:
        if name != "x86_const":
            for module in (name, name.removesuffix("_const").replace("sysz", "systemz")):
                if hasattr(capstone, module):
                    vars(getattr(capstone, module)).clear()
                    sys.modules.pop(f"capstone.{module}", None)
                    delattr(capstone, module)


_drop_other_cpus()


@cache
def _decoder(syntax: str, bits: int) -> Any:
    mode = capstone.CS_MODE_64 if bits == 64 else capstone.CS_MODE_32
    decoder = capstone.Cs(capstone.CS_ARCH_X86, mode)
    if syntax == "att":
        decoder.syntax = capstone.CS_OPT_SYNTAX_ATT
    return decoder


def disassemble(code: bytes, address: int, syntax: str, bits: int = 64) -> Iterator[Instruction]:
    decoder = _decoder(syntax, bits)
    done = 0
    while done < len(code):
        before = done
        window = code[done : done + _WINDOW]
        for _, size, mnemonic, operands in decoder.disasm_lite(window, address + done):
            flow = _flow(mnemonic, operands)
            if bits == 32 and code.startswith(_CALL_NEXT, done):
                # This is how code learns its own address. Nothing will return.
                flow = Flow.PLAIN
            direct = flow in (Flow.CALL, Flow.JUMP) and operands.startswith("0x")
            target = int(operands, 16) if direct and operands.isalnum() else None
            text = f"{mnemonic} {operands}".rstrip()
            yield Instruction(address + done, code[done : done + size], text, flow, target)
            done += size
        if done == before:
            yield Instruction(address + done, window[:1], "(bad)", Flow.PLAIN, valid=False)
            done += 1


def stub_slot(entry: bytes, address: int) -> int | None:
    # jmp [rip + displacement], perhaps after endbr64 and a bnd prefix.
    jump = entry.removeprefix(b"\xf3\x0f\x1e\xfa").removeprefix(b"\xf2")
    if not jump.startswith(b"\xff\x25"):
        return None
    end = address + len(entry) - len(jump) + 6
    return end + int.from_bytes(jump[2:6], "little", signed=True)


def _flow(mnemonic: str, operands: str) -> Flow:
    # A prefix comes as part of the mnemonic: `rep stosb`, `notrack jmp`, `repz ret`.
    prefix, _, name = mnemonic.rpartition(" ")
    if prefix.startswith("rep") and name.startswith(_STRING_OPERATIONS):
        return Flow.REPEATS
    if name.startswith(("j", "loop")):
        return Flow.JUMP
    if name == "int" and operands.endswith("0x80"):
        return Flow.SYSCALL
    return _FLOWS.get(name, Flow.PLAIN)
