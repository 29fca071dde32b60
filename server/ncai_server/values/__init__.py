"""Types, variables and expressions."""

from ncai_server.values.containers import length_of, pointee, pointer_in, string_of, subscript
from ncai_server.values.description import describe
from ncai_server.values.returns import returned_value
from ncai_server.values.text import text_of

__all__ = [
    "describe",
    "length_of",
    "pointee",
    "pointer_in",
    "returned_value",
    "string_of",
    "subscript",
    "text_of",
]
