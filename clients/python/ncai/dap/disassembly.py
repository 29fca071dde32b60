"""Exactly the instructions that an editor asks for, those before an address too."""

from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Json
from ncai.errors import InvalidAddress

_USUAL_BYTES = 6
_RUN_UP_BYTES = 128
_MOST_AT_ONCE = 2000


async def around(debuggee: Debuggee, address: int, offset: int, count: int) -> list[Json]:
    """`count` of them, from `offset` instructions after `address`. Filler has only an address."""
    before = await _backward(debuggee, address, -offset) if offset < 0 else []
    after = await _forward(debuggee, address, max(offset + count, 0))
    return (before + after)[max(offset, 0) :][:count]


async def _forward(debuggee: Debuggee, address: int, count: int) -> list[Json]:
    found: list[Json] = []
    while len(found) < count and (more := await _decode(debuggee, address, count - len(found))):
        found += more
        address = _end(more[-1])
    return found + _filler(address, address + count - len(found))


async def _backward(debuggee: Debuggee, address: int, count: int) -> list[Json]:
    """Code of varying length cannot be read backwards. But a decoding that starts well before, at
    any byte, soon falls into step; so its first instructions are dropped, and the rest kept."""
    floor = await _start_of_mapping(debuggee, address)
    found: list[Json] = []
    while len(found) < count and address > floor:
        kept_from = max(address - (count - len(found)) * _USUAL_BYTES - _RUN_UP_BYTES, floor)
        run = await _between(debuggee, max(kept_from - _RUN_UP_BYTES, floor), address)
        found = [each for each in run if each["address"] >= kept_from] + found
        address = found[0]["address"]
    return (_filler(address - max(count - len(found), 0), address) + found)[-count:]


async def _between(debuggee: Debuggee, start: int, end: int) -> list[Json]:
    found: list[Json] = []
    while start < end:
        more = await _decode(debuggee, start, (end - start) // 3 + 1)
        if not (fitting := [each for each in more if _end(each) <= end]):
            break
        found += fitting
        start = _end(fitting[-1])
    return found + _filler(start, end)


async def _start_of_mapping(debuggee: Debuggee, address: int) -> int:
    for region in (await debuggee.call("memory.map"))["regions"]:
        if region["address"] < address <= region["address"] + region["size"]:
            return int(region["address"])
    return address


async def _decode(debuggee: Debuggee, address: int, count: int) -> list[Json]:
    try:
        result = await debuggee.call(
            "code.disassemble", address=address, count=min(count, _MOST_AT_ONCE)
        )
    except InvalidAddress:
        return []
    instructions: list[Json] = result["instructions"]
    return instructions


def _end(instruction: Json) -> int:
    return int(instruction["address"] + instruction["size"])


def _filler(start: int, end: int) -> list[Json]:
    return [{"address": address % (1 << 64)} for address in range(start, end)]
