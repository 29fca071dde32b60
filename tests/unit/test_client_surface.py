"""What the client has promised, and what it costs to import."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ncai import errors, types
from ncai._failures import from_wire
from ncai._record import as_event
from support.surface import surface

ROOT = Path(__file__).parents[2]
SNAPSHOTS = sorted(ROOT.glob("tests/released/python-client-*.json"))


def still_accepts(old: list[str], new: list[str]) -> bool:
    """Every call that fitted the old parameters fits the new, with the same meaning."""
    kept = [next((n for n in new if o == n or n.startswith(f"{o}=")), None) for o in old]
    positions = [[p for p in each if p and p[0] != "*"] for each in (kept, new)]
    return (
        None not in kept
        and positions[0] == positions[1][: len(positions[0])]
        and all("=" in added for added in new if added not in kept)
    )


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.stem)
def test_nothing_released_is_removed_or_changed(snapshot):
    now = surface()
    for name, old in json.loads(snapshot.read_text()).items():
        assert name in now
        is_class = name.rpartition(".")[2][0].isupper()
        assert set(old) <= set(now[name]) if is_class else still_accepts(old, now[name]), name


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        (["a", "b=1", "c=2", "*k", "*more=None"], True),
        (["a=0", "b=1", "*k=None"], True),
        (["a", "b=2", "*k"], False),
        (["a", "c=2", "b=1", "*k"], False),
        (["a", "b=1", "*k", "*more"], False),
        (["a", "b=1"], False),
    ],
)
def test_only_additions_count_as_compatible(new, accepted):
    assert still_accepts(["a", "b=1", "*k"], new) is accepted


def test_both_apis_have_the_same_names_and_parameters():
    blocking, trio = {}, {}
    for name, parameters in surface().items():
        if name.startswith(("ncai.trio.", "ncai.testing.trio.")):
            plain = name.replace(".trio", "").replace("__a", "__")
            trio[plain] = [parameter for parameter in parameters if parameter != "async"]
        elif not name.startswith(("ncai.errors.", "ncai.types.")):
            blocking[name] = parameters
    assert blocking == trio


def test_generated_files_are_fresh():
    done = subprocess.run([ROOT / "scripts/generate", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_client_needs_nothing_of_the_server_or_of_linux():
    code = """
import sys
import ncai
assert [name for name in sys.modules if name.startswith(("ncai", "msgpack"))] == ["ncai"]
ncai.connect
unwanted = {"trio", "jsonschema", "ncai_server", "ptrace", "fcntl", "termios", "subprocess"}
assert not unwanted & sys.modules.keys(), unwanted & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_what_a_newer_server_sends_is_tolerated():
    raw = {"session": 1, "seq": 2, "kind": "teleport", "suspended": "none", "whither": "away"}
    event = as_event(raw)
    assert type(event) is types.Event
    assert (event.kind, event.thread, event.raw["whither"]) == ("teleport", None, "away")
    error = from_wire({"code": 9999, "message": "no", "data": {"name": "NEW"}})
    assert (type(error), error.code, error.name) == (errors.ServerError, 9999, "NEW")
