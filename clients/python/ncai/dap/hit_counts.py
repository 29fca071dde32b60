"""A breakpoint's `hitCondition`. The server counts, so a hit that is passed over costs no trip."""

import re
from dataclasses import dataclass

from ncai.dap.request import Refusal

_FORM = re.compile(r"\s*(>=|>|==|=|%|)\s*([0-9]{1,9})\s*")


@dataclass(frozen=True, slots=True)
class HitCount:
    ignore: int = 0
    once: bool = False
    repeats: bool = False
    """After each stop, as many are ignored again."""


def parse(text: str | None) -> HitCount:
    if text is None or not text.strip():
        return HitCount()
    form = _FORM.fullmatch(text)
    if form is None or (int(form[2]) == 0 and form[1] not in (">", ">=")):
        raise Refusal(f"bad hit count {text!r}: expected 5, >=5, >5, ==5 or %5, counting from 1")
    operator, number = form[1], int(form[2])
    ignore = number if operator == ">" else max(number - 1, 0)
    return HitCount(ignore, once=operator in ("=", "=="), repeats=operator == "%" and ignore > 0)
