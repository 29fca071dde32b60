"""The command line only grows, and every command explains itself."""

import json
import shlex
from pathlib import Path

import pytest

from support.cli import commands, flags

SNAPSHOTS = sorted(Path(__file__).parents[1].glob("released/commands-*.json"))


def breaks(released, now):
    for path, old in released.items():
        if (new := now.get(path)) is None:
            yield f"{path} is gone"
            continue
        for name, traits in old.items():
            if name not in new:
                yield f"{path} has lost {name}"
            elif ("switch" in traits) != ("switch" in new[name]):
                yield f"{path} {name} has changed whether it takes a value"
            elif "repeats" in traits and "repeats" not in new[name]:
                yield f"{path} {name} no longer repeats"
        for name, traits in new.items():
            if "required" in traits and "required" not in old.get(name, ()):
                yield f"{path} now requires {name}"


def test_what_was_released_still_works():
    assert SNAPSHOTS
    for snapshot in SNAPSHOTS:
        assert list(breaks(json.loads(snapshot.read_text()), flags())) == []


@pytest.mark.parametrize(
    "now",
    [
        {},
        {"c": {"--a": ["switch"]}},
        {"c": {"--a": [], "1": ["repeats"]}},
        {"c": {"--a": ["switch"], "1": []}},
        {"c": {"--a": ["switch"], "1": ["repeats"], "--b": ["required"]}},
    ],
)
def test_a_break_is_noticed(now):
    assert len(list(breaks({"c": {"--a": ["switch"], "1": ["repeats"]}}, now))) == 1


@pytest.mark.parametrize("path", [path for path in commands() if path != "ncai"])
def test_help_has_examples_and_their_options_exist(path):
    command = commands()[path]
    lines = f"{command.help}\n{command.epilog}".partition("Example")[2].splitlines()
    examples = [line[line.index(path) :] for line in lines if path in line]
    assert examples
    for example in examples:
        words = shlex.split(example.partition(")")[0] if "completion" in path else example)
        own = words[: words.index("--")] if "--" in words else words
        if not command.context_settings.get("allow_interspersed_args", True):
            own = own[:3]
        used = {word.partition("=")[0] for word in own if word.startswith("--")}
        assert used <= flags()[path].keys()
