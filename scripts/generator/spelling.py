"""How the contract's names and descriptions are written in Python."""

import json
import keyword
import re
import textwrap
from collections.abc import Iterable

from ncai_protocol.schema import Schema

WIDTH = 100


def snake(name: str) -> str:
    """`keepAlive` becomes `keep_alive`, and `pass` becomes `pass_`."""
    words = re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", name).lower()
    return f"{words}_" if keyword.iskeyword(words) else words


def pascal(name: str) -> str:
    """`thread.setStepMode` becomes `ThreadSetStepMode`."""
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))


def describe(schema: Schema) -> str:
    """A field's description, with its default."""
    default = f"Default: `{json.dumps(schema['default'])}`." if "default" in schema else ""
    return f"{schema.get('description', '')} {default}".strip()


def docstring(summary: str, depth: int, items: Iterable[str] = ()) -> str:
    """A docstring `depth` levels in, with `items` as a list after the summary."""
    margin = "    " * depth
    wrapper = textwrap.TextWrapper(WIDTH - 3, break_on_hyphens=False)
    wrapper.initial_indent, wrapper.subsequent_indent = f'{margin}"""', margin
    lines = wrapper.wrap(_escape(summary))
    wrapper.initial_indent, wrapper.subsequent_indent = f"{margin}- ", f"{margin}  "
    if listed := [line for item in items for line in wrapper.wrap(_escape(item))]:
        lines += ["", *listed]
    return "\n".join(lines) + ('"""' if len(lines) == 1 else f'\n{margin}"""')


def _escape(text: str) -> str:
    return re.sub(r'"(?="|$)', r'\\"', text.replace("\\", "\\\\"))
