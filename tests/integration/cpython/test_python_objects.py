"""Python objects in C variables and in Python frames. The oracle is the program's own `repr`."""

import json
import os
import random
import re
import subprocess
from contextlib import contextmanager, suppress

import pytest

from ncai_server.runtimes.cpython.objects import contents
from ncai_server.runtimes.cpython.objects.classes import Heap
from ncai_server.runtimes.cpython.objects.layout import Build, Layout
from ncai_server.runtimes.cpython.objects.reprs import Bounds, Repr
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.memory import Memory
from support import cli, cpython
from support.cores import open_core
from support.debuggee import Debuggee, asleep, until
from support.programs import build
from support.variables import Stopped
from support.wire import Wire, dial

SEED = 20
ONE_BUILD = pytest.mark.parametrize("looking", ["debian"], indirect=True)
"""For what no version changes. Debian's interpreter has no debug information."""


@contextmanager
def started(version):
    argv = cpython.command(version, "objects", cpython.extension(version, "looker"), SEED)
    with cpython.Python(argv) as program:
        program.samples, program.reprs = json.loads(program.hear())
        asleep(program)
        yield program


@contextmanager
def attached(server, program, **params):
    with Wire(dial(server.address)) as wire:
        target = Debuggee(wire, wire.call("session.attach", pid=program.pid, **params))
        yield target
        target.call("session.detach")
    assert "Traceback" not in server.log, server.log


def frames_of(target, thread):
    """Each function's innermost frame."""
    frames = target.call("stack.trace", thread=thread)["frames"]
    return {
        each.get("function", "").rpartition(".")[2]: Stopped(target, thread, index)
        for index, each in reversed(list(enumerate(frames)))
    }


@pytest.fixture(scope="module", params=[*cpython.VERSIONS, "debian"])
def looking(request, server):
    """The frame of the extension's `look`."""
    with started(request.param) as program, attached(server, program) as target:
        target.break_at(target.address("looking"))
        program.tell("look")
        frame = Stopped(target, target.run()["thread"], 1)
        frame.reprs, frame.locals = program.reprs, json.loads(program.hear())
        yield frame


def parts(frame, expression, **params):
    return {c["name"]: c["text"] for c in frame.children(frame.evaluate(expression), **params)}


def refusal(frame, expression, name="BAD_EXPRESSION"):
    params = {"thread": frame.thread, "frame": frame._frame, "expression": expression}
    return str(frame.target.fails(name, "expression.evaluate", **params))


def test_the_layouts_are_those_of_the_headers(version):
    [include] = cpython.include_flags(version)
    program = build("cpython/object_layout.c", "-w", include, f"{include}/internal/mimalloc")
    printed = dict(map(str.split, subprocess.check_output([program], text=True).splitlines()))
    ours = Layout(Build((3, int(version[2:4])), version.endswith("t")))
    assert len(printed) > 40
    assert {name: str(getattr(ours, name)) for name in printed} == printed


def test_objects_print_as_their_repr(looking):
    children = looking.children(looking.evaluate("samples"))
    assert len(children) > 250
    assert [child["text"] for child in children] == looking.reprs
    assert not any(child.get("truncated") for child in children)


def test_every_kind_of_pointer_is_followed_and_keeps_its_value(looking):
    found = {each["name"]: each for each in looking.variables()}
    address = looking.evaluate("(void *)list")["value"]
    for name in ("list", "sized"):
        shown = [found[name][key] for key in ("text", "value", "dynamicType", "childCount")]
        assert shown == ["[1, 'two', [3.0]]", address, "list", 3]
    assert found["type"]["text"] == "<class 'list'>"
    assert found["entry"]["text"] == "{number = 7, object = [1, 'two', [3.0]]}"
    assert found["counter"]["text"] == f"<looker.Counter object at {found['counter']['value']:#x}>"
    assert (found["nothing"]["text"], found["unfilled"]["text"]) == ("0x0", "(<NULL>, <NULL>)")


def test_children_are_items_and_attributes(looking):
    assert parts(looking, "list") == {"[0]": "1", "[1]": "'two'", "[2]": "[3.0]"}
    assert parts(looking, "point") == {"x": "1", "y": "[2]", "ob_type": "'mine'"}
    assert parts(looking, 'named["crowded"]') == {f"a{n}": str(n) for n in range(40)}
    assert parts(looking, 'named["slotted"]') == {"first": "1", "extra": "2"}
    assert parts(looking, 'named["replaced"]') == {"fresh": "2"}
    assert parts(looking, 'named["error"]') == {"args": "('bad', 2)"}
    assert list(parts(looking, 'named["dict"]'))[:3] == ["['a']", "[2]", "[(3,)]"]
    tags = [looking.text(f'named["tagged"][{n}].tag') for n in range(4)]
    assert tags == ["'int'", "'tuple'", "'list'", "'str'"]


def test_freed_and_damaged_objects_say_so(looking):
    for child in looking.children(looking.evaluate("freed")):
        # The float's free list, and `malloc` for the large bytes, may write over the type.
        freed = "freed \\w+|no Python" if child["name"] in ("[0]", "[6]") else "freed \\w+"
        assert re.fullmatch(rf"<({freed}) object at 0x\w+>", child["text"])
        assert "dynamicType" not in child
    for name in ("garbage", "unmapped"):
        variable = looking.evaluate(name)
        assert variable["text"] == f"<no Python object at {variable['value']:#x}>"
    for name, kind in (("overlong", "list"), ("astray", "list"), ("boastful", "dict")):
        assert looking.text(f"&{name}").startswith(f"<damaged {kind} object at ")
    assert "has been freed" in looking.evaluate("freed[3].len()")["unavailable"]


def test_python_frames_have_their_variables(looking):
    frames = frames_of(looking.target, looking.thread)
    assert [name for name, _ in looking.locals] == ["generator", "inner", "outer", "Body", "begin"]
    for function, expected in looking.locals:
        found = frames[function].variables()
        assert {each["name"]: each["text"] for each in found} == expected
        for each in found:
            assert frames[function].text(each["expression"]) == each["text"]
    arguments = [v["name"] for v in frames["outer"].variables() if v["scope"] == "argument"]
    assert arguments == ["captured", "plain", "keyword", "rest", "more"]
    shades = [frames[function].text("shade") for function in ("outer", "inner")]
    assert shades == ["'the local one'", "'the global one'"]
    for name in ("gone", "later"):
        assert frames["outer"].evaluate(name)["unavailable"] == "it is not bound"
    module = {each["name"]: each["text"] for each in frames["<module>"].variables()}
    assert module["LIMIT"] == "10"
    assert "__builtins__" not in module


@ONE_BUILD
def test_a_repr_that_would_have_to_be_run_is_not_imitated(looking):
    texts = [re.sub(r"0x\w+", "…", text) for text in parts(looking, 'named["spelt"]').values()]
    assert texts == [
        "<__main__.Spelt size=3>",
        "<__main__.Colour 1>",
        "<__main__.Pair (1, 2)>",
        "<collections.defaultdict {'a': []}>",
        "<collections.deque object at …>",
        "<__main__.new\\nline object at …>",
    ]


@ONE_BUILD
def test_texts_are_bounded_and_children_are_paged(looking):
    children = looking.children(looking.evaluate('named["long"]'))
    assert all(each["truncated"] and len(each["text"]) < 5000 for each in children)
    text, data, number, items, deep, _ = (each["text"] for each in children)
    assert (text, data) == (f"'{'x' * 4096}'...", f"b'{'y' * 4096}'...")
    assert re.fullmatch(r"<int of about 301\d\d digits\.\.\.>", number)
    assert re.fullmatch(r"\[0, 1, 2, [\d, ]{390,400}\.\.\.\]", items)
    assert deep == "[[[[[[[...]]]]]]]"
    assert looking.text('named["long"]').startswith(f"['{'x' * 200}'..., b'y")
    assert parts(looking, 'named["long"][3]', start=99_999) == {"[99999]": "99999"}
    assert parts(looking, 'named["table"]', start=2998) == {"[2998]": "-2998", "[2999]": "-2999"}
    members = looking.evaluate('named["set"]')
    pages = [looking.children(members, start=start) for start in (0, 1000, 2000)]
    assert [child["text"] for page in pages for child in page] == list(map(str, range(3000)))


@ONE_BUILD
def test_c_keeps_its_meaning(looking):
    assert list(parts(looking, "list", raw=True)) == ["ob_base", "ob_item", "allocated"]
    assert list(parts(looking, "counter")) == ["ob_base", "count", "label"]
    assert list(parts(looking, "text")) == ["ob_refcnt", "ob_type"]
    assert list(parts(looking, '(PyObject *)named["empty"]')) == ["ob_refcnt", "ob_type"]
    assert "reference" not in looking.evaluate('named["empty"]')
    assert looking.evaluate("calling")["dynamicType"] == "frame"
    assert looking.text("list->ob_item[1]") == "'two'"
    assert looking.text("point->ob_type->tp_name").endswith('"Point"')
    assert looking.evaluate("list[0]")["type"] == "PyListObject"
    assert looking.evaluate("text == counter->label && text != 0")["value"] == 1
    assert looking.set("nothing", "list.0")["value"] == looking.evaluate("(long)list.0")["value"]
    looking.set("nothing", "0")


@ONE_BUILD
def test_the_expression_of_a_child_evaluates_to_it(looking):
    outer = frames_of(looking.target, looking.thread)["outer"]
    for frame, name in ((looking, "args"), (looking, "point"), (looking, "list"), (outer, "plain")):
        assert frame.check_expressions(frame.evaluate(name), 3) >= 3
    for frame in (looking, outer):
        for child in frame.children(frame.evaluate('named["dict"]')):
            assert frame.text(child["expression"]) == child["text"]


@ONE_BUILD
def test_expressions_compute_with_python_objects(looking):
    outer = frames_of(looking.target, looking.thread)["outer"]
    for frame, expression, text in (
        (looking, 'text == "héllo" && text != "h" && text.len() == 5', "1"),
        (looking, "point.x + point.y[0] + list.2[-1]", "6"),
        (looking, 'named["dict"]["nul\\0"] * 10 + named["dict"]["nul"]', "56"),
        (looking, 'named["dict"][2]', "'b'"),
        (outer, "keyword * (digit) - LIMIT", "2.5"),
        (outer, "(digit) - 1", "4"),
        (outer, "long >> 99", "2"),
        (outer, "(digit << 62) >> 62", "5"),
        (outer, 'plain[plain[0]]["k"]', "'v'"),
        (outer, "captured < shade && rest.len() == 2", "1"),
        (outer, "digit > 4 ? captured : rest", "'cell'"),
        (outer, "rest->ob_type", "<class 'tuple'>"),
    ):
        assert frame.text(expression) == text, expression
    for expression, why in (
        ("plain + 1", "a Python list is not a number"),
        ("plain[2]", "out of range"),
        ('plain["k"]', "is an integer"),
        ('more["absent"]', "no such key"),
        ("more['k']", "single quotes make a number"),
        ("captured == 'c'", "single quotes make a number"),
        ("more[(1, 2)]", "makes no tuple"),
        ("digit[0]", "has no items"),
        ("digit.len()", "has no length"),
        ('named["long"][2] > 0', "128 bits"),
        ("plain.append", "no attribute `append` is stored in the Python list"),
        ("environ", "write `::environ`"),
    ):
        assert why in refusal(outer, expression)
    params = {"thread": outer.thread, "frame": outer._frame, "value": "0"}
    for place in ("digit", "plain[0]"):
        error = outer.target.fails("ILLEGAL_ARGUMENT", "variable.set", expression=place, **params)
        assert "read-only" in str(error)


@ONE_BUILD
def test_attributes_are_completed(looking):
    params = {"thread": looking.thread, "frame": 1, "text": 'named["slotted"].'}
    found = looking.target.call("expression.complete", **params)["completions"]
    assert [each["name"] for each in found] == ["extra", "first", "ob_refcnt", "ob_type"]


@ONE_BUILD
def test_a_core_shows_the_same(looking, tmp_path):
    path = tmp_path / "core"
    looking.target.call("session.writeCore", path=str(path))
    core = open_core(looking.target.wire, path)
    frames = frames_of(core, looking.thread)
    assert list(parts(frames["look"], "samples").values()) == looking.reprs
    assert frames["outer"].text("plain") == "[1, {'k': 'v'}]"
    core.call("session.detach")


@pytest.fixture(scope="module")
def echoing():
    with started("debian") as program:
        yield program


def test_an_address_can_be_cast_without_debug_information(server):
    script = "import sys; kept = {'a': [1]}; print('ready'); print(id(kept)); sys.stdin.read()"
    argv = [cpython.python("debian"), "-ISuc", script]
    with cpython.Python(argv) as program, attached(server, program) as target:
        anywhere, kept = Stopped(target, None, 0), f"(PyObject *){program.hear()}"
        assert anywhere.text(kept) == "{'a': [1]}"
        assert anywhere.text(f"({kept})->ob_refcnt") == "1"
        assert anywhere.check_expressions(anywhere.evaluate(kept), 2) == 2


def test_an_unknown_version_has_plain_pointers(server):
    script = "import sys, looker; print('ready'); sys.stdin.readline(); looker.echo([1])"
    argv = [cpython.python("3.9"), "-ESuc", script]
    with (
        cpython.Python(argv, cwd=cpython.extension("3.9", "looker")) as program,
        attached(server, program) as target,
    ):
        target.break_at("echo", module="looker.so")
        program.tell()
        value = Stopped(target, target.run()["thread"], 0).evaluate("value")
        assert value["text"] == hex(value["value"])


class Damaged:
    """A process's memory, with some words of each page replaced."""

    def __init__(self, memory, chance):
        self._memory, self._chance = memory, chance

    def read(self, address, size):
        try:
            data = bytearray(os.pread(self._memory.fileno(), size, address))
        except OSError:
            return b""
        chance = self._chance
        for _ in range(len(data) // 512):
            here, there = (8 * chance.randrange(len(data) // 8) for _ in range(2))
            number = chance.choice([0, 2**64 - 1, chance.getrandbits(chance.randint(1, 64))])
            word = chance.choice([number.to_bytes(8, "little"), data[there : there + 8]])
            data[here : here + 8] = word
        return bytes(data)


def test_damaged_memory_gives_a_bounded_line_or_a_reason(echoing):
    build, texts = Build((3, int(cpython.config("debian")["VERSION"][2:]))), []
    with open(f"/proc/{echoing.pid}/mem", "rb", buffering=0) as memory:
        for seed in range(20):
            heap = Heap(Memory(Damaged(memory, random.Random(seed)), "CPython"), build)
            with suppress(UnreadableError):
                for address in heap.sequence(echoing.samples):
                    texts.append(Repr(heap, Bounds(400, 4096, 200, 6)).text(address))
                    with suppress(UnreadableError):
                        contents.attributes(heap, address)
    assert all(text.isprintable() and len(text) < 50_000 for text in texts)
    for outcome in ("<damaged ", "<no Python object ", "<freed ", "{'self': {...}}"):
        assert any(outcome in text for text in texts)


def test_recording_takes_a_trap_and_shows_each_object_as_it_was(server, echoing):
    with attached(server, echoing, probes=True) as target:
        logged = target.break_at(
            "echo", suspend="none", condition="value.0 % 2", log="got {value}", collect=["value"]
        )
        [place] = logged["locations"]
        assert place["mechanism"] != "probe"
        target.call("session.resume")
        echoing.tell("echo")
        assert echoing.hear() == "echoed"
        target.call("session.suspend")
        events = target.events()
        logs = [event["message"] for event in target.events("debugOutput")]
        collected = [event["collected"][0]["text"] for event in events if "collected" in event]
        assert (logs, collected) == (["got [1, 'n1']", "got [3, 'n3']"], ["[1, 'n1']", "[3, 'n3']"])
        target.call("breakpoint.clear", breakpoint=logged["breakpoint"])
        [place] = target.break_at("echo", suspend="none", collect=["value"])["locations"]
        assert "Python object" in place["reason"]
        [place] = target.break_at("PyInit_looker", suspend="none", collect=["$sp"])["locations"]
        assert place["mechanism"] == "probe"


def test_a_trace_shows_arguments_and_results(server, echoing):
    options = ("--server", server.address, "--module", "looker.so", "--count", "1")
    argv = [*cli.NCAI, "trace", *options, str(echoing.pid), "echo"]

    def has_seen_a_call():
        echoing.tell("echo")
        assert echoing.hear() == "echoed"
        with suppress(subprocess.TimeoutExpired):
            trace.wait(0.05)
        return trace.returncode is not None

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(argv, text=True, env=cli.clean_environment(), **pipes) as trace:
        try:
            until(has_seen_a_call)
        finally:
            trace.kill()
        output = trace.stdout.read()
    call = r"echo\(self=<module 'looker' .*, value=(\[\d, 'n\d'\])\) = \1"
    assert re.search(call, output), output
