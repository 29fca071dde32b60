"""Numbers in gdb's formats, as `print/x` and `x/4xw` name them."""

import struct

from ncai._core.cpu import Cpu
from ncai.cli.prompt.process import Record
from ncai.cli.prompt.syntax import Refusal

LETTERS = "xduotcaz"
_ESCAPES = {7: r"\a", 8: r"\b", 9: r"\t", 10: r"\n", 13: r"\r", 39: r"\'", 92: r"\\"}


def checked(letter: str) -> str:
    if letter and letter not in list(LETTERS):
        raise Refusal(f"there is no format /{letter}; there are {', '.join(LETTERS)}")
    return letter


def of_scalar(variable: Record, letter: str) -> str | None:
    """None if no format is asked for, or none applies."""
    if not letter or variable.get("valueType") not in ("int", "bool", "pointer"):
        return None
    return of_integer(int(variable["value"]), variable.get("bits") or 8 * variable["size"], letter)


def of_integer(value: int, bits: int, letter: str) -> str:
    unsigned = value % (1 << bits)
    signed = unsigned - (unsigned >> (bits - 1) << bits)
    match letter:
        case "d":
            return str(signed)
        case "u":
            return str(unsigned)
        case "o":
            return f"0{unsigned:o}" if unsigned else "0"
        case "t":
            return f"{unsigned:b}"
        case "z":
            return f"0x{unsigned:0{(bits + 3) // 4}x}"
        case "c":
            byte = unsigned & 0xFF
            return f"{byte - (byte >> 7 << 8)} '{_character(byte)}'"
        case _:
            return f"{unsigned:#x}"


def of_memory(data: bytes, letter: str, cpu: Cpu) -> str:
    if letter == "f":
        order = "<" if cpu.byte_order == "little" else ">"
        [value] = struct.unpack(order + ("f" if len(data) == 4 else "d"), data)
        return f"{value:.9g}" if len(data) == 4 else repr(value)
    bits = 8 * len(data)
    shown = of_integer(cpu.number(data), bits, "z" if letter == "x" else letter)
    return shown.zfill(bits) if letter == "t" else shown


def of_string(data: bytes) -> str:
    special = {39: "'", 34: r"\""}
    return '"' + "".join(special.get(byte) or _character(byte) for byte in data) + '"'


def _character(byte: int) -> str:
    return _ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
