"""`{1, {2, 3}}`: a struct or an array, spelt by its parts, for an argument or a result."""

import re
from typing import NamedTuple

from ncai_server.values import types
from ncai_server.values.expressions import BadExpression, Expression, parse
from ncai_server.values.expressions.expression import check_length
from ncai_server.values.types import Kind, Member, Type

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[][(){},]""", re.DOTALL)
# As C designates a member, and as the server shows one.
_DESIGNATOR = re.compile(r"\s*\.?([A-Za-z_]\w*)\s*=(?!=)")
_DEEPEST = 32


class Braces(NamedTuple):
    parts: list[tuple[str | None, "Given"]]
    """Each may name its member."""


Given = Expression | Braces


def parse_given(text: str, depth: int = 0) -> Given:
    check_length(text)
    if not text.lstrip().startswith("{"):
        return parse(text)
    if depth > _DEEPEST:
        raise BadExpression("the braces are nested too deeply", 0)
    start, level, pieces = text.index("{") + 1, 0, []
    for token in _TOKEN.finditer(text, start):
        if not level and token[0] in ",}":
            pieces.append((start, text[start : token.start()]))
            start = token.end()
            if token[0] == "}":
                break
        elif len(token[0]) == 1:
            level += (token[0] in "([{") - (token[0] in ")]}")
    else:
        raise BadExpression("a `}` is missing", len(text))
    if text[start:].strip():
        raise BadExpression("nothing can follow the closing `}`", start)
    if not pieces[-1][1].strip():
        pieces.pop()
    return Braces([_part(piece, at, depth) for at, piece in pieces])


def _part(text: str, position: int, depth: int) -> tuple[str | None, Given]:
    named = _DESIGNATOR.match(text)
    start = named.end() if named else 0
    try:
        return named[1] if named else None, parse_given(text[start:], depth + 1)
    except BadExpression as error:
        raise BadExpression(error.reason, position + start + error.position) from None


def places_in(type: Type, braces: Braces) -> list[tuple[Member, Given]]:
    """Where each part goes. As in C, one without a name follows the one before."""
    plain, members = type.plain, list(type.members)
    if isinstance(plain, types.Array):
        bits, count = 8 * (plain.target.size or 0), min(plain.count or 0, len(braces.parts))
        members = [Member("", plain.target, index * bits) for index in range(count)]
    elif type.kind is not Kind.RECORD or type.layout.variants:
        raise BadExpression(f"{type.name} cannot be given in braces", 0)
    names, index = [member.name for member in members], 0
    places: list[tuple[Member, Given]] = []
    for name, part in braces.parts:
        if name is not None and name not in names:
            raise BadExpression(f"{type.name} has no member `{name}`", 0)
        index = index if name is None else names.index(name)
        if index >= len(members) or (type.is_union and places):
            raise BadExpression(f"the braces hold more than {type.name} does", 0)
        places.append((members[index], part))
        index += 1
    return places
