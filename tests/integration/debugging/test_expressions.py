"""expression.evaluate. The tables share one stopped program for each language."""

import contextlib

import pytest

from support.debuggee import Debuggee
from support.programs import build, line_of
from support.wire import Wire, dial


class Place:
    """The frame that called `stop`."""

    def __init__(self, debuggee):
        self.debuggee = debuggee
        self.where = {"thread": debuggee.run_to("stop")["thread"], "frame": 1}

    def evaluate(self, expression):
        return self.debuggee.call("expression.evaluate", expression=expression, **self.where)

    def refuses(self, name, expression):
        return self.debuggee.fails(name, "expression.evaluate", expression=expression, **self.where)


@contextlib.contextmanager
def stopped(server, *argv):
    with Wire(dial(server.address), "msgpack") as wire:
        yield Place(Debuggee(wire, wire.call("session.launch", argv=argv)))


@pytest.fixture(scope="module")
def c(shared_server):
    with stopped(shared_server, build("operands", "-g")) as place:
        yield place


@pytest.fixture(scope="module")
def cpp(shared_server):
    with stopped(shared_server, build("values.cpp", "-g")) as place:
        yield place


@pytest.fixture(scope="module")
def rust(shared_server):
    with stopped(shared_server, build("values.rs", "-g")) as place:
        yield place


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("total - n", 21),
        ("list->next->value + list.next.value + (&head)->value + head->value", 6),
        ("numbers[1] + 2[numbers] + *(numbers + 3) + (&numbers[4])[-4]", 100),
        ("grid[1][2] * 10 + **grid", 61),
        ("&numbers[4] - numbers", 4),
        ("numbers - &numbers[3]", -3),
        ("(char *)(grid + 1) - (char *)grid", 12),
        ("(void *)&tail + 1 == (char *)list->next + 1", 1),
        ("(*(int (*)[3])numbers)[2]", 30),
        ("((struct point *)numbers)[1].y", 40),
        ("*(unsigned *)&ratio", 0x3F000000),
        ("flags.low - 6", -1),
        ("flags.middle", -2),
        ("colour == GREEN && BLUE - 7 < 0", 1),
        ("(enum colour)6 == BLUE", 1),
        ("small + small", 400),
        ("(byte)-1 * 2", 510),
        ("(small)-1 * 2", 198),
        ("(uint16_t)-1", 65535),
        ("(class) + 1", 8),
        ("sizeof numbers / sizeof numbers[0]", 5),
        ("sizeof(struct node) + sizeof(byte[3]) + sizeof(grid[0]) + sizeof(char *[2])", 55),
        ('sizeof "abc" "d"', 5),
        ("sizeof(tail.next->next->value / 0)", 4),
        ("&((struct node *)0)->label", 16),
        ("tail.next && tail.next->value", 0),
        ("!tail.next || 1 / 0", 1),
        ("tail.next == NULL ? -1 : tail.next->value", -1),
        ("ready ? 1u / ready : -1", 0xFFFFFFFF),
        ("(n ? corner : origin).y", 4),
        ("(n, total)", 42),
        ("-2147483647 - 2", 2147483647),
        ("-1.0 / 0", float("-inf")),
        ("0b11 + 010 + 0x1'0 + 1_000 + 0x1p1", 1029.0),
        (r"'a' + '\n' + '\x01' + '\101'", 173),
        ('name == "ada" && list->label != "firs" && "b" > name', 1),
        ('tail.label == ""', 0),
        ("name == list->label", 0),
        ("inspect == &inspect && $pc > inspect", 1),
        ("$sp & 15", 0),
        ("$sp == $rsp && (char *)&total > (char *)$sp", 1),
    ],
)
def test_c(c, expression, value):
    assert c.evaluate(expression)["value"] == value


@pytest.mark.parametrize(
    ("expression", "position", "reason"),
    [
        ("n +", 3, "expected an operand"),
        ("n = 1", 2, "variable.set"),
        ("1 + missing", 4, "no `missing`"),
        ("0 && missing", 5, "no `missing`"),
        ("outer", 0, "no `outer`"),
        ("head.nothing", 5, "struct node has no member `nothing`"),
        ("total / (n - 21)", 6, "division by zero"),
        ("1 << 32", 2, "shifted by 32"),
        ("ratio % 2", 6, "cannot take float and int"),
        ("list * 2", 5, "cannot take"),
        ("1 + head", 4, "not a number"),
        ("*n", 0, "not a pointer"),
        ("*(void *)list", 0, "cast it first"),
        ("&flags.low", 0, "bit field"),
        ("numbers[ratio]", 7, "an index is an integer"),
        ("n[0]", 1, "no elements"),
        ("(struct nowhere *)0", 8, "no type `struct nowhere`"),
        ("(int)1e10", 0, "out of the range"),
        ("(struct point)n", 0, "cannot be converted"),
        ("sizeof(void)", 0, "not known"),
        ('n == "ada"', 2, "no characters"),
        ("1 + $nope", 4, "no register"),
    ],
)
def test_what_has_no_meaning_is_refused_with_its_position(c, expression, position, reason):
    error = c.refuses("BAD_EXPRESSION", expression)
    assert (error.data["position"], reason in error.message) == (position, True), error.message


@pytest.mark.parametrize("expression", ["*tail.next", "tail.next->value + 1", '(char *)8 == "a"'])
def test_unmapped_memory_is_an_invalid_address(c, expression):
    assert "not mapped" in c.refuses("INVALID_ADDRESS", expression).message


def test_a_result_has_its_type_its_place_and_its_children(c):
    assert [c.evaluate(e)["type"] for e in ("n < 1", "&grid[1]", "(size_t)n", "n * ratio")] == [
        "int",
        "int (*)[3]",
        "size_t",
        "float",
    ]
    node = c.evaluate("*list->next")
    assert node["address"] == c.debuggee.address("tail")
    children = c.debuggee.call("variable.children", reference=node["reference"])["variables"]
    assert [c.evaluate(child["expression"])["value"] for child in children] == [2, 0, 0]


def test_the_deepest_expressions_allowed_are_evaluated(c):
    assert c.evaluate("+".join(["1"] * 160))["value"] == 160
    assert c.evaluate("(" * 48 + "n" + ")" * 48)["value"] == 21
    assert c.evaluate("!n ? 0 : " * 47 + "n")["value"] == 21
    assert c.evaluate("sizeof(int" + "*" * 47 + ")")["value"] == 8
    assert c.refuses("INVALID_ADDRESS", "head" + "->next" * 159)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("zoo::visitors + ::visitors", 11),
        ("zoo::Animal::born + duck.born", 6),
        ("duck.diet == zoo::Diet::Meat", True),
        ("duck.height + duck.legs + animal->depth", 534),
        ("((zoo::Flyer *)&duck)->id * 10 + ((zoo::Flyer)duck).id", 11),
        ("(zoo::Duck *)(zoo::Flyer *)&duck == &duck", True),
        ("shelf.numbers[2] + shelf.nested[1][0].y + shelf.queue[1]", 332),
        ('shelf.ages["bob"] + shelf.squares[12]', 185),
        ('shelf.names[-2] == "dos" && shelf.view == "viewed"', True),
        (r'shelf.binary == "a\0b" && shelf.binary != "a" && shelf.wide == "zürich"', True),
        ("shelf.chain[0] < shelf.chain[1]", True),
        ("shelf.brief[1] == 'h'", True),
        ("shelf.owned->x + shelf.owned.y + *shelf.shared + *shelf.some", 50),
        ("shelf.owned && !shelf.unowned && shelf.shared == shelf.again", True),
        ("shelf.numbers.size() + shelf.brief.length()", 9),
        ("shelf.none.size() ? shelf.none[0] : -1", -1),
        ("(*(std::pair<int, bool> *)&shelf.couple).first", 3),
        ("sizeof(backwards)", 24),
    ],
)
def test_cpp(cpp, expression, value):
    found = cpp.evaluate(expression)["value"]
    assert (found, type(found)) == (value, type(value))


def test_a_container_is_not_read_beyond_its_end(cpp):
    assert "length is 4" in cpp.refuses("BAD_EXPRESSION", "shelf.numbers[4]").message
    assert "no such key" in cpp.refuses("BAD_EXPRESSION", 'shelf.ages["eve"]').message
    assert "corrupt" in cpp.evaluate("backwards[0] + 1")["unavailable"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("number * point.y", -6),
        ("tuple.0 + tuple.1 + length.0", 1.5),
        ("tuple.2 == 'é'", True),
        ('word == "word" && owned == "grüß" && words[1] == "b" && words[0] < word', True),
        ("numbers[2] + slice[0] + array[1]", 7.5),
        ("numbers.len() + word.len()", 7),
        ("some.0 + shapes[2].height + list.1.0", 10),
        ("shared.y + shared->x", 17),
        ('map["key"]', 1),
        ("(u8)number", 253),
        ("vast >> 127", 1),
        ("values::TOTAL", 17),
    ],
)
def test_rust(rust, expression, value):
    assert rust.evaluate(expression)["value"] == value


def test_rust_keeps_its_types_and_its_checks(rust):
    assert rust.evaluate("number + 1")["type"] == "i64"
    assert "is a Circle" in rust.refuses("BAD_EXPRESSION", "shapes[1].width").message
    assert "out of range" in rust.refuses("BAD_EXPRESSION", "array[2]").message


def test_what_depends_on_an_optimised_out_variable_is_unavailable(launch):
    place = Place(launch(build("operands", "-g", "-O2"), "forget"))
    for text in ("lost", "-lost + 1", "!lost", "lost && 0", "lost ? 1 : 1", "numbers[lost]"):
        result = place.evaluate(text)
        assert "optimised out" in result["unavailable"], text
        assert (result["type"], "value" in result) == ("int", False), text
    assert [place.evaluate(text)["value"] for text in ("0 && lost", "sizeof lost")] == [0, 4]


def test_a_condition_on_an_optimised_out_variable_stops_and_says_why(launch):
    debuggee = launch(build("operands", "-g", "-O2"), "forget")
    line = line_of("operands.c", "forgotten")
    debuggee.call("breakpoint.set", file="operands.c", line=line, condition="lost == 0")
    assert "optimised out" in debuggee.run()["message"]


def test_globals_need_no_thread_and_no_stop(start, attach):
    debuggee = attach(start(build("operands", "-g"), "spin"), suspend=False)
    assert debuggee.call("expression.evaluate", expression="head.next->value")["value"] == 2
    for local in ("outer", "$pc"):
        error = debuggee.fails("BAD_EXPRESSION", "expression.evaluate", expression=local)
        assert "needs a thread" in error.message
    debuggee.fails("INVALID_PARAMS", "expression.evaluate", expression="1", frame=1)
    debuggee.fails(
        "THREAD_NOT_SUSPENDED", "expression.evaluate", expression="1", thread=debuggee.pid
    )


def test_without_debug_information_a_cast_says_what_a_symbol_is(launch):
    place = Place(launch("operands"))
    assert place.evaluate("(int)class + ((int *)&numbers)[1]")["value"] == 27
    assert "debug information" in place.refuses("BAD_EXPRESSION", "total").message
