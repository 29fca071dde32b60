"""Memory and code"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from ncai.cli.prompt import formats, views
from ncai.cli.prompt.commands.table import command
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.screen import FAINT, FUNCTION
from ncai.cli.prompt.syntax import Refusal, split, with_format
from ncai.errors import InvalidAddress

_UNITS = {"b": 1, "h": 2, "w": 4, "g": 8}
_LONGEST_STRING = 200
_MOST_UNITS = 1 << 16
_MOST_INSTRUCTIONS = 5000
_WITHOUT_SYMBOL = 20


@command("x", "[/COUNT FORMAT UNIT] [ADDRESS]", operand="expression")
def examine(debugger: Debugger, argument: str) -> None:
    """Show memory, as in `x/8xg $sp`. Without an address it goes on.

    Formats: those of `print`, f float, s string, i instruction. Units: b, h, w, g: 1 to 8 bytes.
    """
    process = debugger.process
    spelling, expression = with_format(argument)
    parts = re.fullmatch(rf"([1-9][0-9]*)?([{formats.LETTERS}fsibhwg]{{0,2}})", spelling)
    if parts is None or (count := int(parts[1] or 1)) > _MOST_UNITS:
        raise Refusal(f"/{spelling} is no count up to {_MOST_UNITS}, format and unit; see `help x`")
    letter, unit, at = debugger.examined
    letter = next((each for each in parts[2] if each not in _UNITS), letter)
    pointer = "w" if process.cpu.word_size == _UNITS["w"] else "g"
    usual = {"a": pointer, "c": "b", "f": "w" if unit == "w" else "g"}.get(letter, unit)
    unit = next((each for each in parts[2] if each in _UNITS), usual)
    if letter == "f" and unit not in "wg":
        raise Refusal("a float's unit is w or g")
    if expression:
        at = process.address_of(expression)
    elif at is None:
        raise Refusal("give an address")
    if letter == "i":
        code = _code(process, at, count)
        debugger.overview.list_code(code)
        at = code[-1]["address"] + code[-1]["size"]
    elif letter == "s":
        for _ in range(count):
            at = _string(debugger, at)
    else:
        _units(debugger, at, count, _UNITS[unit], letter)
        at += count * _UNITS[unit]
    debugger.examined, debugger.again = (letter, unit, at), f"x/{count}"


@command("disassemble", "[ADDRESS | START,END | START,+SIZE]", "disas", operand="expression")
def disassemble(debugger: Debugger, argument: str) -> None:
    """Show a function's code with its source lines; by default the selected frame's."""
    process, screen = debugger.process, debugger.screen
    flags, argument = with_format(argument)
    if flags.strip("sm"):
        raise Refusal("of gdb's modifiers only /s and /m are understood, and they are the default")
    first, *rest = split(argument, ",")
    if not first:
        process.stopped_thread()
    start = process.address_of(first) if first else process.frame["pc"]
    if rest:
        end = process.address_of(rest[0]) + (start if rest[0].startswith("+") else 0)
        count = max(1, min(end - start, _MOST_INSTRUCTIONS))
        code = [each for each in _code(process, start, count) if each["address"] < end]
    else:
        code = _function(process, start)
    for _, run in groupby(code, lambda each: each.get("function")):
        for index, instructions in enumerate(_by_line(list(run))):
            head = instructions[0]
            if not index and "function" in head:
                screen.say((head["function"], FUNCTION), ":")
            if "line" in head and "file" in head:
                source = debugger.sources.get(head["file"]).lines[head["line"] - 1 : head["line"]]
                words = "".join(source).expandtabs().strip()
                screen.say(" ", views.position(head), (f"  {words}", FAINT))
            debugger.overview.list_code(instructions)
    if len(code) == _MOST_INSTRUCTIONS:
        screen.note(f"Cut off after {_MOST_INSTRUCTIONS:,} instructions")


def _by_line(code: list[Record]) -> Iterator[list[Record]]:
    return (list(run) for _, run in groupby(code, lambda i: (i.get("file"), i.get("line"))))


def _function(process: Process, address: int) -> list[Record]:
    symbol = process.call("symbol.resolve", address=address)
    if "function" not in symbol:
        return _code(process, address, _WITHOUT_SYMBOL)
    code: list[Record] = []
    at, page = address - symbol["offset"], 250
    while len(code) < _MOST_INSTRUCTIONS:
        found = _code(process, at, page)
        inside = list(takewhile(lambda each: each.get("function") == symbol["function"], found))
        code += inside
        if len(inside) < page:
            break
        at = found[-1]["address"] + found[-1]["size"]
    return code


def _code(process: Process, address: int, count: int) -> list[Record]:
    code: list[Record] = process.call("code.disassemble", address=address, count=count)[
        "instructions"
    ]
    if not code:
        raise Refusal(f"address {address:#x} is not mapped")
    return code


def _read(process: Process, address: int, size: int) -> tuple[bytes, InvalidAddress | None]:
    """As much as is mapped, and why that is not all."""
    try:
        return process.call("memory.read", address=address, size=size)["data"], None
    except InvalidAddress as error:
        readable = error.data.get("readable", 0)
        return _read(process, address, readable)[0] if readable else b"", error


def _string(debugger: Debugger, address: int) -> int:
    data, error = _read(debugger.process, address, _LONGEST_STRING)
    string, nul, _ = data.partition(b"\0")
    if data:
        more = "" if nul else "..."
        debugger.screen.say(views.address(address), ":  ", formats.of_string(string), more)
    if error and not nul:
        raise error
    return address + len(string + nul)


def _units(debugger: Debugger, address: int, count: int, size: int, letter: str) -> None:
    process = debugger.process
    data, error = _read(process, address, count * size)
    units = [data[at : at + size] for at in range(0, len(data) - size + 1, size)]
    cells = [formats.of_memory(each, letter, process.cpu) for each in units]
    if letter == "a":
        addresses = [process.cpu.number(each) for each in units]
        replies = [process.send("symbol.resolve", address=each) for each in addresses]
        for index, reply in enumerate(replies):
            try:
                found = reply.result()
            except InvalidAddress:
                continue
            cells[index] = f"{cells[index]} {views.symbol(found)}".rstrip()
    across = 1 if letter == "a" else min(8, 16 // size)
    width = max(map(len, cells), default=0) if across > 1 else 0
    for at in range(0, len(cells), across):
        row = "  ".join(cell.rjust(width) for cell in cells[at : at + across])
        debugger.screen.say(views.address(address + at * size), ":  ", row)
    if error:
        raise error
