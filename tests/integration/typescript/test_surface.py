"""What the TypeScript package has promised, and what it ships."""

import json
import re

import pytest

from support import node, typescript

# The first test to run installs and compiles, and the others wait for it.
pytestmark = pytest.mark.timeout(600)

SNAPSHOTS = sorted(node.ROOT.glob("tests/released/typescript-client-*.json"))


def has_only_grown(old, new):
    """All of the old declaration is there in order, and whatever joins it is optional."""
    words, later = (re.findall(r"\w+\??|\S", each) for each in (old, new))
    remaining = iter(later)
    required = [set(re.findall(r"(\w+):", each)) for each in (old, new)]
    return all(word in remaining for word in words) and required[1] <= required[0]


def test_nothing_released_is_removed_or_changed():
    now = typescript.surface()
    assert SNAPSHOTS
    for snapshot in SNAPSHOTS:
        for name, old in json.loads(snapshot.read_text()).items():
            assert name in now
            new = now[name]
            # Which of the protocol's fields may become optional is for its own snapshots to say.
            if name.startswith("generated/"):
                # A method may gain its first parameter, or the first field of its result.
                old = re.sub(r"Record<string, never>|\bobject\b(?!\??:)", "", old)
                old, new = (re.sub(r"\??:", "?:", each) for each in (old, new))
            assert has_only_grown(old, new), name


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ('go(to: "a" | "b" | "c", by?: number, also?: string): void', True),
        ('go(to: "a" | "b", by?: number, also: string): void', False),
        ('go(to: "a" | "b", by: number): void', False),
        ('go(to: "a", by?: number): void', False),
        ('go(to: "a" | "b", by?: bigint): void', False),
    ],
)
def test_only_additions_count_as_compatible(new, accepted):
    assert has_only_grown('go(to: "a" | "b", by?: number): void', new) is accepted


def test_the_package_brings_one_dependency_and_only_what_is_compiled():
    modules = typescript.project() / "node_modules"
    installed = json.loads((modules / ".package-lock.json").read_text())["packages"]
    assert set(installed) == {"node_modules/ncai", "node_modules/@msgpack/msgpack"}
    assert {path.name for path in (modules / "ncai").iterdir()} == {"dist", "package.json"}
