"""Python's values, as the protocol wants places and expressions."""

import math
import os
import re
from typing import Any

from ncai._options import Assignable, Place

_FILE_AND_LINE = re.compile(r"(.*[^:]):([0-9]+)")


def place_params(place: Place) -> dict[str, Any]:
    if isinstance(place, tuple):
        return {"file": os.fspath(place[0]), "line": place[1]}
    if not isinstance(place, str):
        return {"address": place}
    if found := _FILE_AND_LINE.fullmatch(place):
        return {"file": found[1], "line": int(found[2])}
    return {"function": place}


def as_expression(value: Assignable) -> str:
    """A `str` is an expression already; `bytes` become a string literal."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return '"' + "".join(f"\\{byte:03o}" for byte in value) + '"'
    if not isinstance(value, float):
        return f"{value:d}"
    if math.isfinite(value):
        return value.hex()
    return "0.0 / 0" if math.isnan(value) else f"{math.copysign(1, value)} / 0"
