"""Turns a module of the trio client into its blocking twin."""

import re

WRITTEN_TWICE = {"__init__.py", "connection.py", "entry.py"}
"""The modules that touch trio or threads. Each API has its own."""

_SPELLINGS = [
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\b__a(enter|exit|iter|next)__\b", r"__\1__"),
    (r"\bStopAsyncIteration\b", "StopIteration"),
    (r"\bAbstractAsyncContextManager\b", "AbstractContextManager"),
]


def twin(source: str) -> str:
    """Docstrings are translated too, so that their examples hold for either API."""
    for pattern, replacement in _SPELLINGS:
        source = re.sub(pattern, replacement, source)
    return source
