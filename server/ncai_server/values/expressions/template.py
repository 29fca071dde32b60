"""The message of a log point: text with expressions in braces."""

import re
from dataclasses import dataclass

from ncai_protocol.errors import RpcError
from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.expression import Expression, check_length, parse
from ncai_server.values.scope import Scope
from ncai_server.values.text import text_of

# A brace inside a quoted literal or name does not end the expression.
_PART = re.compile(
    r"""(?P<text>[^{}]+)|(?P<brace>\{\{|\}\})
    |\{(?P<expression>(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|`[^`]*`|[^{}])*+)\}""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Template:
    text: str
    parts: tuple[str | Expression, ...]

    def render(self, scope: Scope) -> str:
        """An expression that fails shows why in its place, so the rest is not lost."""
        return "".join(part if isinstance(part, str) else _show(part, scope) for part in self.parts)


def parse_template(text: str) -> Template:
    check_length(text)
    parts: list[str | Expression] = []
    position = 0
    while position < len(text):
        found = _PART.match(text, position)
        if found is None:
            brace = text[position]
            raise BadExpression(f"this {brace} has no partner; write {brace * 2} for one", position)
        if found["expression"] is None:
            parts.append(found["text"] or found["brace"][0])
        else:
            try:
                parts.append(parse(found["expression"]))
            except BadExpression as error:
                raise BadExpression(error.reason, position + 1 + error.position) from None
        position = found.end()
    return Template(text, tuple(parts))


def _show(expression: Expression, scope: Scope) -> str:
    try:
        return text_of(expression.evaluate(scope))
    except BadExpression as error:
        return f"<{error.reason}>"
    except RpcError as error:
        return f"<{error.message}>"
