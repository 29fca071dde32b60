"""Compares the server's variables with gdb's, scalar by scalar."""

import json
import re
import subprocess
from pathlib import Path

_SCRIPT = Path(__file__).with_name("gdb_values_script.py")
_LIBRARIES = ("std::", "alloc::", "core::", "&")
_SETTINGS = (
    "set debuginfod enabled off",
    "set auto-load off",
    "set startup-with-shell off",
    "unset environment",
    "set backtrace past-main",
)


def gdb_dumps(arguments, *commands, gdb="gdb"):
    """What each `dump()` printed: for each frame, its pc, its function and its scalars by path."""
    argv = [gdb, "-batch", "-nx", *(word for each in _SETTINGS for word in ("-iex", each))]
    argv += ["-x", str(_SCRIPT), *(word for each in commands for word in ("-ex", each))]
    done = subprocess.run([*argv, *arguments], capture_output=True, text=True, check=False)
    assert "Python Exception" not in done.stderr, done.stderr
    dumps = [json.loads(line[7:]) for line in done.stdout.splitlines() if line[:7] == "VALUES "]
    assert dumps, done.stderr
    return dumps


class Comparison:
    """`agreed` counts equal numbers. A difference of any kind that matters is in `differences`."""

    def __init__(self, target):
        self._target = target
        self.agreed = 0
        self.withheld = set()
        """The reason and the path of each number that gdb shows and the server will not."""
        self.beyond_gdb = []
        self.differences = []

    def check(self, thread, dump):
        trace = self._target.call("stack.trace", thread=thread, depth=len(dump) + 16)["frames"]
        unmatched = [(n, frame) for n, frame in enumerate(trace) if not frame["synthesized"]]
        for pc, function, expected in dump:
            word = _last_word(function)
            here = [(n, frame) for n, (_, frame) in enumerate(unmatched) if frame["pc"] == pc]
            named = [n for n, frame in here if _last_word(frame.get("function", "")) == word]
            # gdb calls libc's functions by their inner names; we use the exported ones.
            aliased = [
                n
                for n, frame in here
                if frame["moduleName"] == "libc.so.6" and not frame["inlined"]
            ]
            assert named or aliased, f"we have no frame for {function} at {pc:#x}"
            position = (named or aliased)[0]
            index, unmatched = unmatched[position][0], unmatched[position + 1 :]
            variables = self._target.call("stack.variables", thread=thread, frame=index)
            found = {v["name"]: v for v in variables["variables"]}
            pages = {}
            for path, number in expected.items():
                self._compare(
                    f"{function} at {pc:#x}: {path}", number, self._at(found, path, pages)
                )

    def _at(self, variables, path, pages):
        first, *steps = path.split("/")
        variable = variables.get(first)
        for step in steps:
            if variable is None or "reference" not in variable:
                return variable
            number = variable["reference"]
            if number not in pages:
                count = 8 if step[0] == "[" else 1000
                page = self._target.call(
                    "variable.children", reference=number, raw=True, count=count
                )
                pages[number] = page["variables"]
            variable = next((child for child in pages[number] if _is(child, step)), None)
        return variable

    def _compare(self, where, expected, variable):
        if variable is None or "unavailable" in variable or "value" not in variable:
            if expected is None:
                return
            if variable and "unavailable" in variable:
                self.withheld.add((variable["unavailable"], where.rpartition(": ")[2]))
            elif variable and variable["type"].startswith(_LIBRARIES):
                pass  # An empty container has no children, so its members cannot be reached.
            elif not where.rpartition(": ")[2].startswith("__"):
                self.differences.append(f"{where} is {expected}, but here {variable}")
            return
        value = variable["value"]
        if variable["valueType"] == "float":
            value = repr(value)
        elif variable["valueType"] == "bool" and variable["text"].isdigit():
            value = int(variable["text"])
        if expected is None:
            self.beyond_gdb.append(f"{where} is {value}")
        elif value == expected:
            self.agreed += 1
        else:
            self.differences.append(f"{where} is {expected}, but here {value}")


def _is(child, step):
    name, step = (text.replace(" ", "").lower() for text in (child["name"], step))
    return name in (step, step[2:]) or name[0] == step == "*"


def _last_word(function):
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)( const)?", "", function)) != function:
        function = shorter
    return function.rpartition("::")[2].removeprefix("__GI_").strip("_")
