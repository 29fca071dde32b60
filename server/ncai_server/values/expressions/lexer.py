"""Text to tokens. Literals come out as finished nodes."""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.syntax import Constant, Integer, Node, Null, Register, String


class Kind(Enum):
    WORD = auto()
    QUOTED = auto()
    """A name between backquotes, which may hold any other character."""
    LITERAL = auto()
    OPERATOR = auto()
    END = auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    position: int
    literal: Node | None = None

    @property
    def end(self) -> int:
        return self.position + len(self.text)


_DIGITS = r"[0-9](?:['_]?[0-9])*"
_HEX_DIGITS = r"[0-9a-f](?:['_]?[0-9a-f])*"
_TOKEN = re.compile(
    rf"""
      (?P<space>\s+)
    | (?P<real>
          0x(?:{_HEX_DIGITS}\.?|(?:{_HEX_DIGITS})?\.{_HEX_DIGITS})p[-+]?[0-9]+
        | (?:(?:{_DIGITS})?\.{_DIGITS}|{_DIGITS}\.)(?:e[-+]?[0-9]+)?
        | {_DIGITS}e[-+]?[0-9]+
      )(?P<precision>\w*)
    | (?P<integer>0x{_HEX_DIGITS}|0b[01](?:['_]?[01])*|{_DIGITS})(?P<suffix>\w*)
    | (?P<word>[^\W\d][\w$]*)
    | \$(?P<register>\w+)
    | `(?P<quoted>[^`]+)`
    | '(?P<character>(?:[^'\\]|\\.)*)'
    | "(?P<string>(?:[^"\\]|\\.)*)"
    | (?P<operator>->|::|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|[~?:,.()\[\]])
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_FIELD = re.compile(r"[0-9]+")
_SUFFIX = re.compile(r"u?l{0,2}|l{1,2}u")
_ESCAPE = re.compile(
    r"\\(?:(?P<octal>[0-7]{1,3})|x(?P<hex>[0-9a-fA-F]+)"
    r"|(?P<unicode>u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(?P<plain>.))",
    re.DOTALL,
)
_PLAIN_ESCAPES = dict(zip("abefnrtv\\'\"?", b"\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
_PRECISIONS = {"": "double", "f": "float", "l": "long double"}


def tokens_of(text: str) -> list[Token]:
    """The last is always END."""
    tokens: list[Token] = []
    position = 0
    while position < len(text):
        # In `pair->0.1` the digits are two fields of Rust tuples, not a fraction.
        if tokens and tokens[-1].text in ("->", ".") and (field := _FIELD.match(text, position)):
            tokens.append(Token(Kind.WORD, field[0], position))
            position = field.end()
            continue
        found = _TOKEN.match(text, position)
        if found is None:
            character = text[position]
            if character in "'\"`":
                raise BadExpression(f"this {character} is never closed", position)
            raise BadExpression(f"unexpected character {character!r}", position)
        if not found["space"]:
            tokens.append(_token(found))
        position = found.end()
    return [*tokens, Token(Kind.END, "", len(text))]


def _token(found: re.Match[str]) -> Token:
    text, position = found[0], found.start()
    literal: Node
    if found["operator"]:
        return Token(Kind.OPERATOR, text, position)
    if found["quoted"]:
        return Token(Kind.QUOTED, text, position)
    if text in ("true", "false"):
        literal = Constant(position, int(text == "true"), "bool")
    elif text in ("NULL", "nullptr"):
        literal = Null(position)
    elif found["word"]:
        return Token(Kind.WORD, text, position)
    elif found["register"]:
        literal = Register(position, found["register"])
    elif found["integer"]:
        literal = _integer(found)
    elif found["real"]:
        literal = _real(found)
    elif found["string"] is not None:
        literal = String(position, _unescape(found["string"], position + 1))
    else:
        literal = _character(found["character"], position)
    return Token(Kind.LITERAL, text, position, literal)


def _without_separators(digits: str) -> str:
    return digits.replace("'", "").replace("_", "").lower()


def _integer(found: re.Match[str]) -> Integer:
    digits, suffix = _without_separators(found["integer"]), found["suffix"].lower()
    base = {"0x": 16, "0b": 2}.get(digits[:2], 8 if digits[0] == "0" else 10)
    if not _SUFFIX.fullmatch(suffix) or (base == 8 and set(digits) & set("89")):
        raise BadExpression(f"{found[0]} is not a number", found.start())
    value = int(digits, base)
    if value >> 128:
        raise BadExpression("the number is too large for any integer type", found.start())
    return Integer(found.start(), value, base == 10, "u" in suffix, suffix.count("l"))


def _real(found: re.Match[str]) -> Constant:
    digits, precision = _without_separators(found["real"]), found["precision"].lower()
    if precision not in _PRECISIONS:
        raise BadExpression(f"{found[0]} is not a number", found.start())
    try:
        value = float.fromhex(digits) if digits.startswith("0x") else float(digits)
    except (OverflowError, ValueError):
        value = math.inf
    if value == math.inf:
        raise BadExpression("the number is too large for a double", found.start())
    return Constant(found.start(), value, _PRECISIONS[precision])


def _character(body: str, position: int) -> Constant:
    data = _unescape(body, position + 1)
    if len(data) == 1:
        return Constant(position, data[0], "char")
    decoded = data.decode(errors="surrogateescape")
    if len(decoded) != 1:
        raise BadExpression('single quotes hold one character; a string is in "these"', position)
    return Constant(position, ord(decoded), "char32_t")


def _unescape(body: str, position: int) -> bytes:
    data, done = bytearray(), 0
    try:
        for escape in _ESCAPE.finditer(body):
            data += body[done : escape.start()].encode()
            data += _escaped(escape, position + escape.start())
            done = escape.end()
        return bytes(data + body[done:].encode())
    except UnicodeEncodeError:
        raise BadExpression("the text is not valid Unicode", position) from None


def _escaped(escape: re.Match[str], position: int) -> bytes:
    try:
        if escape["octal"]:
            return bytes([int(escape["octal"], 8)])
        if escape["hex"]:
            return bytes([int(escape["hex"], 16)])
        if escape["unicode"]:
            return chr(int(escape["unicode"][1:], 16)).encode()
        return bytes([_PLAIN_ESCAPES[escape["plain"]]])
    except (KeyError, OverflowError, ValueError):
        raise BadExpression(f"{escape[0]} is not a valid escape", position) from None
