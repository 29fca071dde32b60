"""Variables of C programs, as the source says they are."""

import math

import pytest

from support.cpu import CPU, x86_only
from support.debuggee import Debuggee
from support.programs import build, line_of
from support.variables import Stopped, stopped_in

GLOBALS = {
    "counter": ("int", "7"),
    "tiny": ("signed char", "-5 '\\xfb'"),
    "huge": ("unsigned long long", "18446744073709551615"),
    "single": ("float", "0.1"),
    "extended": ("long double", "1.1"),
    "endless": ("double", "-inf"),
    "colour": ("enum colour", "BLUE"),
    "odd_colour": ("enum colour", "3"),
    "rights": ("enum access", "READ | EXECUTE"),
    "frame.corner": ("struct point [2]", "{{x = 1, y = 2}, {x = 3, y = 4}}"),
    "bits": (
        "struct bits",
        "{low = 5, negative = -3, set = true, wide = 1099511627775, how = WRITE}",
    ),
    "tight": ("struct tight", "{tag = 116 't', straddling = 123456789, after = -9}"),
    "word": ("union word", "{whole = 1065353216, bytes = {0, 0, 128, 63}, real = 1}"),
    "tagged": ("struct tagged", "{kind = 1, number = 65, letter = 65 'A', inner = 9}"),
    "grid": ("int [2][3]", "{{1, 2, 3}, {4, 5, 6}}"),
    "text": ("char [16]", '"a\\"b\\n\\xff1"'),
    "unterminated": ("char [3]", '"abc"'),
    "nothing": ("char * const", "0x0"),
    "wild": ("char *", "0x8 <address 0x8 is not mapped>"),
    "GREEN": ("enum colour", "GREEN"),
    "inspect::calls": ("int", "42"),
}


def inspecting(launch, *flags, compiler="gcc"):
    program = build("values", "-g", *flags, compiler=compiler)
    return stopped_in(launch(program), stops=2)


@pytest.mark.parametrize("flags", ["-gdwarf-5", "-gdwarf-4"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_kind_of_type_reads_as_declared(launch, compiler, flags):
    here = inspecting(launch, flags, compiler=compiler)
    found = {name: here.evaluate(name) for name in GLOBALS}
    assert {name: (v["type"], v["text"]) for name, v in found.items()} == GLOBALS
    assert here.text("wave") == "1.5 - 2i"
    assert here.text("greeting").endswith(' "hello"')
    assert here.text("wide").endswith(' "zürich"')
    assert here.text("operation") == f"{here.target.address('twice'):#x} <twice>"
    assert here.evaluate("operation")["type"] == "int (*)(int)"
    assert here.evaluate("row")["type"] == "int (*)[3]"
    assert here.evaluate("bits.negative")["bits"] == 5
    table = here.evaluate("table")
    assert (table["type"], table["size"]) == ("int [2][3]", 24)
    assert table["text"] == "{{0, 1, 2}, {10, 11, 12}}"


def test_a_frame_lists_arguments_then_locals_and_marks_the_shadowed(launch):
    here = inspecting(launch)
    listed = [(v["name"], v["scope"], v.get("shadowed", False)) for v in here.variables()]
    arguments = [(name, "argument", False) for name in ("rows", "columns", "origin", "scale")]
    assert listed == [
        *arguments,
        ("calls", "local", False),
        ("table", "local", False),
        ("shade", "local", True),
        ("shade", "local", False),
    ]
    assert [v["value"] for v in here.variables() if v["name"] == "shade"] == [1, 2]
    assert here.text("shade") == "2"
    assert here.text("origin", frame=2) == "{x = 1, y = -20}"
    here.target.fails("ILLEGAL_ARGUMENT", "stack.variables", thread=here.thread, frame=50)


def test_a_frame_without_debug_information_says_so(launch):
    here = stopped_in(launch(build("values")), stops=2)
    answer = here.target.call("stack.variables", thread=here.thread, frame=1)
    assert answer["variables"] == []
    assert "no debug information" in answer["message"]
    counter = here.evaluate("counter")
    assert (counter["value"], counter["type"]) == (7, "<4 bytes, no debug information>")


def test_every_child_has_an_expression_that_evaluates_back_to_it(launch):
    here = inspecting(launch)
    names = ["frame", "bits", "tagged", "word", "grid", "row", "ring", "&ring[0]", "*row", "table"]
    assert sum(here.check_expressions(here.evaluate(name), 3) for name in names) == 62


def test_a_cycle_can_be_followed_for_ever_and_its_expressions_stay_usable(launch):
    here = inspecting(launch)
    link = here.evaluate("&ring[0]")
    for turn in range(200):
        value, link = here.children(link)
        assert value["value"] == 1 + turn % 2
    assert here.evaluate(link["expression"])["value"] == link["value"]


def test_long_values_are_cut_and_their_children_paged(launch):
    here = inspecting(launch)
    many = here.evaluate("many")
    assert (many["childCount"], many["truncated"], many["indexed"]) == (100000, True, True)
    assert many["text"].endswith(", ...}")

    def page(**params):
        answer = here.target.call("variable.children", reference=many["reference"], **params)
        return [child["value"] for child in answer["variables"]], answer.get("next")

    assert page() == (list(range(1000)), 1000)
    assert page(start=99998, count=5) == ([99998, 99999], None)
    assert page(start=200000) == ([], None)
    assert page(count=100000)[1] == 10000
    essay = here.evaluate("essay")
    assert essay["truncated"]
    assert essay["text"].endswith(' "' + "x" * 4096 + '"...')
    absurd = here.evaluate("*(int (*)[1000000000000])many")
    [beyond] = here.children(absurd, start=10**11, count=1)
    assert "not mapped" in beyond["unavailable"]


def test_bad_pointers_and_undefined_types_have_no_children(launch):
    here = inspecting(launch)
    assert all("reference" not in here.evaluate(name) for name in ("nothing", "lost", "secret"))
    assert here.evaluate("lost")["value"] == 16


def test_a_reference_lasts_until_its_thread_runs(launch):
    here = inspecting(launch)
    origin, of_no_thread = here.evaluate("origin"), here.evaluate("grid", thread=None)
    here.set("origin.x", "9")
    assert here.children(origin)[0]["value"] == 9
    here.target.step(here.thread)
    here.target.fails("STALE", "variable.children", reference=origin["reference"])
    assert len(here.children(of_no_thread)) == 2
    here.target.fails("NOT_FOUND", "variable.children", reference=10**6)


def test_numbers_that_an_encoding_cannot_hold_are_strings(connect):
    def values(framing):
        wire = connect(framing)
        target = Debuggee(wire, wire.call("session.launch", argv=[build("values", "-g")]))
        names = ("counter", "huge", "lowest", "vast", "endless", "not_a_number")
        return [target.call("expression.evaluate", expression=name)["value"] for name in names]

    vast = str(-(2**100))
    assert values("lines") == [7, str(2**64 - 1), str(-(2**63)), vast, "-Infinity", "NaN"]
    *packed, not_a_number = values("msgpack")
    assert packed == [7, 2**64 - 1, -(2**63), vast, -math.inf]
    assert math.isnan(not_a_number)


def test_the_program_sees_what_is_assigned(launch):
    here = inspecting(launch)
    assert here.set("bits.negative", "-16")["value"] == -16
    here.set("tight.straddling", "1 << 29")
    here.set("table[1][2]", "1000")
    here.set("origin.y", "77", frame=2)
    # The program has the copy of libc's variable that counts.
    here.set("optind", "5")
    assert here.target.finish() == f"1046 77 5 -16 1099511627775 {1 << 29} 5\n"


def test_arguments_are_withheld_until_the_prologue_has_stored_them(launch):
    target = launch(build("values", "-g"))
    here = Stopped(target, target.run_to(target.address("inspect"))["thread"], frame=0)
    rows = here.variables()[0]
    assert "prologue" in rows["unavailable"]
    assert "value" not in rows
    target.call("breakpoint.set", file="values.c", line=line_of("values.c", "inspecting"))
    target.run()
    assert here.variables()[0]["value"] == 2


@pytest.mark.parametrize("flags", ["-gdwarf-5", "-gdwarf-4", "-gsplit-dwarf"])
def test_optimised_variables_are_right_or_unavailable(launch, flags):
    target = launch(build("optimised", "-g", "-O2", flags))
    here = stopped_in(target)
    assert here.values() == {"given": 1234, "kept": 7}  # From the call site, and a register.
    assert "optimised out" in here.variables(frame=2)[1]["unavailable"]
    target.run()
    assert (here.text("bump"), here.text("fixed")) == ("3", "99")
    target.run()
    pointer = here.variables()[0]
    assert "value" not in pointer
    # In split DWARF, GCC 12 leaves the reference to what was pointed to blank.
    [pointee] = here.children(pointer)
    assert pointee.get("value") == 4 or (flags == "-gsplit-dwarf" and "unavailable" in pointee)
    target.run()
    # The caller on the stack passed 7, to a function that jumped here.
    assert here.values()["argument"] == 1007
    target.run()
    # The caller passed 2, but tail calls have come back here since.
    assert here.values()["n"] in (0, None)


@pytest.mark.parametrize(
    "compiler", ["gcc", pytest.param("clang", marks=x86_only("clang locates only one piece"))]
)
def test_a_struct_in_pieces_shows_the_pieces_that_exist(launch, compiler):
    target = launch(build("optimised", "-g", "-O2", compiler=compiler))
    here = Stopped(target, target.run_to(target.address("in_pieces"))["thread"], frame=0)
    assert here.text("pair") == "{first = 11, second = 21}"
    assert here.set("pair.second", "31")["value"] == 31
    seen = set()
    for _ in range(6):
        seen |= {(name, here.text(name)) for name in ("pair.first", "pair.second", "moved.first")}
        target.step(here.thread, "over")
    known = {(name, text) for name, text in seen if "optimised out" not in text}
    assert known == {("pair.first", "11"), ("pair.second", "31"), ("moved.first", "34")}


def test_a_variable_in_a_callers_register_can_be_assigned(launch):
    program = build("optimised", "-g", "-O2")
    usual = int(launch(program).finish())
    here = stopped_in(launch(program))
    assert "address" not in here.set("kept", "1000007")
    here.target.fails(
        "ILLEGAL_ARGUMENT",
        "variable.set",
        thread=here.thread,
        frame=1,
        expression="given",
        value="1",
    )
    here.target.call("breakpoint.clear", address=here.target.address("stop"))
    assert int(here.target.finish()) == usual + 1000000


@pytest.mark.parametrize("model", ["global-dynamic", "initial-exec"])
def test_each_thread_has_its_own_thread_locals(launch, model):
    flags = ("-g", "-shared", "-fPIC", "-DLIBRARY", f"-ftls-model={model}")
    library = build("thread_locals", *flags, name="liblocal.so")
    worker = stopped_in(launch(build("thread_locals", "-g"), library))
    main = Stopped(worker.target, worker.target.pid, frame=0)
    assert [worker.text(name) for name in ("own", "in_library", "errno")] == ["2", "200", "33"]
    assert [main.text(name) for name in ("own", "odd")] == ["1", "111 'o'"]
    # With descriptors, the loader gives a library room in every thread while it has some to spare.
    if model == "initial-exec" or CPU.name == "aarch64":
        assert main.text("in_library") == "100"
    else:
        assert "has not used" in main.evaluate("in_library")["unavailable"]
    assert "needs a thread" in main.evaluate("own", thread=None)["unavailable"]


def test_thread_locals_of_a_static_program(launch):
    worker = stopped_in(launch(build("thread_locals", "-g", "-static")))
    assert (worker.text("own"), worker.text("odd")) == ("2", "111 'o'")


def test_a_reference_shows_a_register_that_was_written_after_it_was_made(launch):
    target = launch(build("optimised", "-g", "-O2"))
    thread = target.run_to("in_pieces")["thread"]
    pair = target.call("expression.evaluate", expression="pair", thread=thread)
    target.call("register.write", thread=thread, values={CPU.argument: 77})
    children = target.call("variable.children", reference=pair["reference"])["variables"]
    assert [child["value"] for child in children] == [77, 21]
