"""What the CPUs that are read, but never controlled, have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NoReturn

import capstone

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.abi import Abi, DataModel
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.registers import Arch

# capstone decodes all that it is given before it yields anything.
_WINDOW = 1024
_LONGEST_FUNCTION = 32 << 10
_BLOCK = 1024


@cache
def _decoder(family: int, mode: int) -> Any:
    # Only `disasm_lite` is used, so none of capstone's constants for a CPU need be loaded.
    return capstone.Cs(family, mode)


def decode_one(family: int, mode: int, code: bytes, address: int) -> tuple[int, str, str] | None:
    """Its size, mnemonic and operands."""
    for _, size, mnemonic, operands in _decoder(family, mode).disasm_lite(code, address, 1):
        return size, mnemonic, operands
    return None


def listing(
    family: int,
    mode: int,
    code: bytes,
    address: int,
    flow_of: Callable[[str, str], tuple[Flow, int | None]],
    size_of: Callable[[bytes], int],
) -> Iterator[Instruction]:
    """`size_of` gives the length of an instruction that cannot be decoded."""
    done = 0
    while done < len(code):
        before, window = done, code[done : done + _WINDOW]
        decoded = _decoder(family, mode).disasm_lite(window, address + done)
        for _, size, mnemonic, operands in decoded:
            text, raw = f"{mnemonic} {operands}".rstrip(), code[done : done + size]
            yield Instruction(address + done, raw, text, *flow_of(mnemonic, operands))
            done += size
        if done == before:
            raw = window[: size_of(window)]
            yield Instruction(address + done, raw, "(bad)", Flow.PLAIN, valid=False)
            done += len(raw)


def number(operand: str) -> int | None:
    try:
        return int(operand.removeprefix("#"), 0)
    except ValueError:
        return None


def backwards(read: Read, pc: int, step: int) -> Iterator[tuple[int, bytes]]:
    """Each address before `pc` at which its function may start, with the next few bytes."""
    end = pc
    while end > max(pc - _LONGEST_FUNCTION, 0):
        start = (end - 1) // _BLOCK * _BLOCK
        code = read(start, end - start + 4)
        if len(code) < end - start:
            return
        for at in range(end - start - step, -1, -step):
            yield start + at, code[at : at + 6]
        end = start


def fields(arch: Arch, names: Iterable[str | None], raw: bytes, size: int) -> dict[str, bytes]:
    """The registers in an array of slots of one size. A short array gives those that it has."""
    found = {}
    for index, name in enumerate(names):
        slot = raw[index * size : (index + 1) * size]
        if name and len(slot) == size:
            wanted = arch.register(name).size
            found[name] = slot[:wanted] if arch.byte_order == "little" else slot[-wanted:]
    return found


def numbered(stem: str, count: int, first: int = 0) -> Sequence[str]:
    return [f"{stem}{n}" for n in range(first, first + count)]


def no_restart(read: Read, pc: int) -> None:
    """Only in a live thread is a system call restarted, and its number lost."""


def abi(
    thread_pointer: int,
    program_block: Callable[[int, int, int], int],
    static_block: Callable[[int], int],
    dtv_offset: int,
    data: DataModel,
) -> Abi:
    """All that a dead process needs of an ABI: no function in it is seen to return."""
    return Abi(
        thread_pointer,
        program_block,
        static_block,
        dtv_offset,
        returned=_never_returned,
        returned_address=None,
        integer_results=(),
        float_results=(),
        slices={},
        data=data,
    )


def _never_returned(*_: object) -> NoReturn:
    raise RpcError(Code.NOT_AVAILABLE, "results are known only on CPUs that are debugged live")
