"""Generates `ncai.errors`: an exception for each row of the error table."""

from ncai_protocol.errors import Code

from .spelling import docstring, pascal

_BASES = ["ConnectionLost", "Error", "ServerError", "Unreachable"]


def class_name(code: Code) -> str:
    return pascal(code.name.lower())


def module() -> str:
    codes = [code for code in Code if code is not Code.NONE]
    lines = [
        '"""What the client raises: a `ServerError` for each row of the error table, and the two',
        'failures of a connection."""',
        f"from ncai._failures import {', '.join(_BASES)}",
        f"__all__ = {[*_BASES, *map(class_name, codes)]}",
    ]
    for code in codes:
        bases = "ServerError, TimeoutError" if code is Code.TIMEOUT else "ServerError"
        lines += [
            f"class {class_name(code)}({bases}):",
            docstring(code.meaning, 1),
            f"    code = {code.value}",
            f'    name = "{code.name}"',
        ]
    return "\n".join(lines)
