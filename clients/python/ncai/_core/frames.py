"""What every client makes of a stack's frames, which are as the server sent them."""

import re
from collections.abc import Sequence
from typing import Any

Frame = dict[str, Any]

_PYTHON = re.compile(r"(lib)?python(\d[\d.]*[a-z]*(-dbg)?)?(\.so[\d.]*)?")
_EVALUATES = ("_PyEval_EvalFrame", "_TAIL_CALL_")
_PYTHONS_NAME = re.compile(r"_?Py[A-Z_]")
_PASSES_A_CALL_ON = re.compile(
    r"_?PyEval_(Eval|Vector)|_?PyObject_(\w*Call|Vectorcall)|_?PyVectorcall_|_TAIL_CALL_"
    r"|\w*vectorcall|cfunction_call$|(call_function|do_call_core|trace_call_function)$|py::"
)


def is_tail_call(frame: Frame) -> bool:
    """An interpreted call has no place on the stack either."""
    return bool(frame.get("synthesized")) and frame.get("managedDepth", -1) < 0


def is_pythons_own(frame: Frame) -> bool:
    """Whether it is in a file that has nothing but the interpreter."""
    return bool(_PYTHON.fullmatch(frame.get("moduleName", "")))


def machinery(frames: Sequence[Frame], start: int = 0) -> set[int]:
    """The numbers, from `start`, of CPython's own frames that add nothing to its Python ones.

    Those above the first Python frame say what that is doing, so most of them are not among these.
    """
    first = next((n for n, each in enumerate(frames) if each.get("language") == "python"), None)
    if first is None:
        return set()
    # A program that has the interpreter linked in has code of its own in the same file.
    hosts = {f.get("module") for f in frames if f.get("function", "").startswith(_EVALUATES)}
    found = set()
    for number, frame in enumerate(frames):
        name = frame.get("function", "")
        if frame["managedDepth"] >= 0:
            continue
        passes_on = _PASSES_A_CALL_ON.match(name)
        if "module" not in frame:
            is_own = name.startswith("py::")
        else:
            is_named_so = passes_on or _PYTHONS_NAME.match(name)
            is_own = is_pythons_own(frame) or bool(frame["module"] in hosts and is_named_so)
        if is_own and (number > first or passes_on):
            found.add(start + number)
    return found - {0}


def instrumentation(frame: Frame) -> str:
    """Of a frame or a scope whose IL a profiler has rewritten: where it is in each of the two."""
    if "instrumentedOffset" not in frame:
        return ""
    running = f"instrumented IL_{frame['instrumentedOffset']:04x}"
    if "offset" not in frame:
        return running
    return f"{'' if frame.get('exact', True) else 'near '}IL_{frame['offset']:04x}, {running}"
