"""C++ and Rust values, shown as what they stand for."""

import re

import pytest

from support.programs import build
from support.variables import stopped_in

SHELF = {
    "brief": '"short"',
    "lengthy": f'"{"y" * 40}"',
    "binary": '"a\\x00b"',
    "wide": '"zürich"',
    "view": '"viewed"',
    "numbers": "{10, 20, 30, 40}",
    "none": "{}",
    "truths": "{true, false, true}",
    "nested": "{{{x = 1, y = 2}}, {{x = 3, y = 4}, {x = 5, y = 6}}}",
    "fixed": "{7, 8, 9}",
    "queue[299]": "0",
    "chain": '{"one", "two"}',
    "forward": "{5, 6}",
    "ages": '{["alice"] = 39, ["bob"] = 41, ["q\\"\\x011"] = 1}',
    'ages["bob"]': "41",
    "squares[2999]": str(2999**2),
    "places": "{[{x = 1, y = 2}] = 112 'p'}",
    "repeated": "{[1] = 2, [1] = 3}",
    "primes": "{2, 3, 5}",
    "names[-2]": '"dos"',
    "aligned": "{[119 'w'] = {number = 77}}",
    "single": "{8}",
    "real": "{1.5}",
    "owned": "ADDRESS -> {x = 11, y = 12}",
    "unowned": "0x0",
    "shared": "ADDRESS (use count 2, weak count 1) -> 13",
    "expired": "ADDRESS (expired, weak count 1)",
    "some": "14",
    "nothing": "nullopt",
    "either": '"right"',
    "triple": "{1, 99 'c', 2.5}",
    "couple": "{first = 3, second = true}",
}
RUST = {
    "number": "-3",
    "word": '"word"',
    "point": "Point { x: 1, y: 2 }",
    "owned": '"grüß"',
    "numbers": "[1, 2, 3]",
    "words": '["a", "b"]',
    "slice": "[2, 3]",
    "array": "[1.5, 2.5]",
    "tuple": "(1, -2, 'é')",
    "length": "Metres(2.5)",
    "shapes": "[Empty, Circle(4), Rectangle { width: 2, height: 3 }]",
    "level": "Low",
    "some": "Some(5)",
    "none": "None",
    "named": 'Some("niche")',
    "unnamed": "None",
    "failed": 'Err("no")',
    "list": "Link(1, Link(2, End))",
    "counted": "ADDRESS (strong 1, weak 0) -> 6",
    "shared": "ADDRESS (strong 1, weak 0) -> Point { x: 8, y: 9 }",
    "map": '{"key": 1}',
    "set": "[3]",
    "queue": "[1, 2, 3]",
    "vast": str(2**128 - 1),
    "unit": "()",
    "path": '"/tmp"',
    "cell": "4",
    "boxed": '"boxed"',
}


def masked(text):
    return re.sub("0x[0-9a-f]{6,}", "ADDRESS", text)


def in_cpp(launch, compiler="g++", level="-O0"):
    return stopped_in(launch(build("values.cpp", "-g", level, compiler=compiler)))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_standard_library_is_readable(launch, compiler, level):
    here = in_cpp(launch, compiler, level)
    assert {name: masked(here.text(f"shelf.{name}")) for name in SHELF} == SHELF
    assert here.check_expressions(here.evaluate("shelf"), 3) > 100


@pytest.mark.only_on("x86_64", reason="it runs an i386 program")
def test_the_standard_library_is_readable_on_i386(launch):
    here = in_cpp(launch, level="-m32")
    assert {name: masked(here.text(f"shelf.{name}")) for name in SHELF} == SHELF
    assert here.evaluate("animal")["dynamicType"] == "zoo::Duck"
    assert here.text("duck.legs") == "4"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_classes_bases_and_references(launch, compiler):
    here = in_cpp(launch, compiler)
    animal = here.evaluate("animal")
    assert (animal["type"], animal["dynamicType"]) == ("zoo::Animal *", "zoo::Duck")
    names = [child["name"] for child in here.children(animal)]
    assert names == ["zoo::Swimmer", "zoo::Flyer", "id", "diet"]
    assert here.check_expressions(animal, 3) + here.check_expressions(here.evaluate("duck"), 3) > 20
    assert here.text("visitors") == "-1"

    here.target.run()
    times = here.evaluate("times")
    assert (times["type"], times["value"]) == ("const int &", 3)
    expected = {
        "visitors": "12",
        "::visitors": "-1",
        "id": "2",
        "self.id": "1",
        "legs": "4",
        "self.legs": "4",
        "born": "3",
        "zoo::Animal::born": "3",
        "diet": "zoo::Diet::Meat",
        "Diet::Plants": "zoo::Diet::Plants",
    }
    assert {name: here.text(name) for name in expected} == expected

    here.target.run()
    assert here.values() == {"args#0": 1, "args#1": 2}
    assert here.text(here.variables()[1]["expression"]) == "2"


def test_a_map_is_paged_in_order_and_a_container_can_be_seen_raw(launch):
    here = in_cpp(launch)
    squares = here.evaluate("shelf.squares")
    assert squares["childCount"] == 3000
    found = [child for start in (0, 1000, 2000) for child in here.children(squares, start=start)]
    assert [(c["name"], c["value"]) for c in found] == [(f"[{n}]", n * n) for n in range(3000)]
    assert [child["name"] for child in here.children(squares, raw=True)] == ["_M_t"]
    here.set("shelf.truths[1]", "true")
    here.set('shelf.ages["bob"]', "42")
    assert here.text("shelf.truths") == "{true, true, true}"
    assert here.text('shelf.ages["bob"]') == "42"


def test_corrupt_containers_say_what_is_wrong(launch):
    here = in_cpp(launch)
    assert "corrupt: its length is -3" in here.evaluate("backwards")["unavailable"]
    assert "not in mapped memory" in here.evaluate("absurd")["unavailable"]
    looped = here.evaluate("looped")
    page = here.target.call("variable.children", reference=looped["reference"])
    assert [child["value"] for child in page["variables"]] == [1, 2]
    assert "cycle after 2 elements" in page["message"]
    assert "cycle" in looped["text"]


def test_objects_that_are_not_constructed_yet_can_be_listed(launch):
    target = launch(build("values.cpp", "-g", "-O0", compiler="g++"))
    thread = target.run_to("main")["thread"]
    variables = target.call("stack.variables", thread=thread)["variables"]
    [shelf] = [variable for variable in variables if variable["name"] == "shelf"]
    members = target.call("variable.children", reference=shelf["reference"])["variables"]
    assert len(members) == shelf["childCount"] > 30
    for member in members:
        if "reference" in member:
            target.call("variable.children", reference=member["reference"], count=50)


@pytest.mark.parametrize("level", ["-Copt-level=0", "-Copt-level=2"])
def test_rust_is_readable(launch, level):
    here = stopped_in(launch(build("values.rs", "-g", level, compiler="rustc")))
    variables = here.variables()
    found = {v["name"]: masked(v["text"]) for v in variables}
    gone = {"slice": "[<optimised out>, <optimised out>]"}
    assert found == RUST or (level.endswith("2") and found == RUST | gone)
    assert sum(here.check_expressions(variable, 3) for variable in variables) > 40
    assert here.text("TOTAL") == "17"
