"""expression.complete."""

import contextlib

import pytest

from support.debuggee import Debuggee
from support.programs import build
from support.wire import Wire, dial


@contextlib.contextmanager
def completing(server, source):
    with Wire(dial(server.address), "msgpack") as wire:
        debuggee = Debuggee(wire, wire.call("session.launch", argv=[build(source, "-g")]))
        where = {"thread": debuggee.run_to("stop")["thread"], "frame": 1}
        yield lambda text, **more: debuggee.call("expression.complete", text=text, **where | more)


@pytest.fixture(scope="module")
def c(shared_server):
    with completing(shared_server, "operands") as complete:
        yield complete


def names(result):
    return [each["name"] for each in result["completions"]]


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [
        ("", 0, ["list", "n", "total"]),
        ("1 + corne", 4, ["corner"]),
        ("list->", 6, ["label", "next", "value"]),
        ("n + list->next->ne", 16, ["next"]),
        ("tail.next->next->v", 17, ["value"]),
        ("sizeof(corner . ", 16, ["x", "y"]),
        ("(&head)[n - 21].l", 16, ["label"]),
        ("((struct point *)list)->", 24, ["x", "y"]),
        ("(struct point *)list->v", 22, ["value"]),
        ("$rd", 1, ["rdi", "rdx"]),
        ("$xmm0.f", 6, ["f32", "f64"]),
        ('name == "tot', 9, []),
        ("nonsense.", 9, []),
        ("total.", 6, []),
        ("1.", 2, []),
        (").", 2, []),
    ],
)
def test_what_may_follow(c, text, start, expected):
    result = c(text)
    assert (result["start"], names(result), result["truncated"]) == (start, expected, False)


def test_the_nearest_names_come_first_and_the_rest_are_cut(c):
    result = c("n", limit=4)
    assert result["completions"][:3] == [
        {"name": "n", "kind": "variable", "type": "int"},
        {"name": "name", "kind": "variable"},
        {"name": "numbers", "kind": "variable"},
    ]
    assert (len(result["completions"]), result["truncated"]) == (4, True)


def test_functions_alone_need_no_thread(c):
    found = names(c("ins", only="functions", thread=None, frame=0))
    assert found[0] == "inspect"
    assert "insque" in found
    assert "numbers" not in names(c("n", only="functions"))


def test_cpp_functions_with_or_without_their_scopes(launch):
    debuggee = launch(build("names.cpp", "-g"))
    for text, expected in (("geometry::ar", "geometry::area"), ("are", "area")):
        assert expected in names(debuggee.call("expression.complete", text=text, only="functions"))
