"""The expression language's syntax."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncai_server.values.expressions import BadExpression, Expression, parse, parse_template, syntax
from ncai_server.values.expressions.lexer import tokens_of
from ncai_server.values.expressions.parser import read

LEVELS = [",", "?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
RANKS = {name: rank for rank, level in enumerate(LEVELS) for name in level.split()}
PREFIX, POSTFIX = len(LEVELS), len(LEVELS) + 1


def shape(node):
    """The tree as nested tuples, without positions."""
    match node:
        case syntax.Name(_, name):
            return name
        case syntax.Integer(_, value) | syntax.Constant(_, value) | syntax.String(_, value):
            return value
        case syntax.TypeName(_, name, _, derivations):
            return [name, *derivations]
        case syntax.Member(_, operand, name):
            return (".", shape(operand), name)
        case syntax.Cast(_, to, operand):
            return ("cast", shape(to), shape(operand))
        case syntax.SizeOf(_, operand):
            return ("sizeof", shape(operand))
    label = {syntax.Index: "[", syntax.Conditional: "?", syntax.Length: "size"}.get(type(node))
    return (label or node.operator, *map(shape, syntax.operands(node)))


def shape_of(text, *types):
    return shape(read(tokens_of(text), text, frozenset(types)).tree)


def spell(tree, context=0):
    """With only the parentheses that C's grammar needs."""
    match tree:
        case (".", operand, name):
            rank, text = POSTFIX, f"{spell(operand, POSTFIX)} .{name}"
        case ("[", operand, index):
            rank, text = POSTFIX, f"{spell(operand, POSTFIX)}[{spell(index)}]"
        case ("cast", _, operand):
            rank, text = PREFIX, f"(int long unsigned *){spell(operand, PREFIX)}"
        case ("?", condition, then, otherwise):
            rank, text = 1, f"{spell(condition, 2)}?{spell(then)}:{spell(otherwise, 1)}"
        case (operator, operand):
            rank, text = PREFIX, f"{operator} {spell(operand, PREFIX)}"
        case (operator, left, right):
            rank = RANKS[operator]
            text = f"{spell(left, rank)} {operator} {spell(right, rank + 1)}"
        case _:
            return str(tree)
    return f"({text})" if rank < context else text


trees = st.recursive(
    st.sampled_from(["a", "é_1", "ns::b"]) | st.integers(0, 2**64),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(sorted(RANKS.keys() - {"?"})), inner, inner),
        st.tuples(st.sampled_from([*"+-*&!~"]), inner),
        st.tuples(st.just("."), inner, st.sampled_from(["x", "0"])),
        st.tuples(st.just("["), inner, inner),
        st.tuples(st.just("?"), inner, inner, inner),
        st.tuples(st.just("cast"), st.just(["unsigned long", None]), inner),
    ),
    max_leaves=12,
)
PIECES = "( ) [ ] < > >> :: . -> * & - ? : , = ' \" ` \\ $ 0 1. 0x e a int struct const sizeof { }"


@given(trees)
def test_a_tree_survives_being_spelt_and_parsed(tree):
    assert shape_of(spell(tree)) == tree


@settings(max_examples=400)
@given(st.text() | st.lists(st.sampled_from([*PIECES.split(), " "])).map("".join))
def test_any_text_is_parsed_or_refused_at_a_position_within_it(text):
    for parser in (parse, parse_template):
        try:
            outcome = parser(text).text
        except BadExpression as error:
            outcome = error.position
        assert outcome == text or outcome in range(len(text) + 1)


@given(st.binary(max_size=20))
def test_any_bytes_can_be_written_as_a_string(data):
    assert shape_of('"' + "".join(f"\\{byte:03o}" for byte in data) + '"') == data


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("t.0.1", (".", (".", "t", "0"), "1")),
        ("p->0.1", (".", (".", "p", "0"), "1")),
        ("(double).5", ("cast", ["double"], 0.5)),
        ("(T)x", ("cast", ["T"], "x")),
        ("(const T *const *(*)[2][3])x", ("cast", ["T", None, None, 3, 2, None], "x")),
        ("(a * b)", ("*", "a", "b")),
        ("(map<int, set<char>> *)x", ("cast", ["map<int, set<char>>", None], "x")),
        ("pool<8>::used < b", ("<", "pool<8>::used", "b")),
        ("(a < b) > (c)", (">", ("<", "a", "b"), "c")),
        ("`{impl#0}`::x.`a b`", (".", "{impl#0}::x", "a b")),
        ("v.size() + v.size", ("+", ("size", "v"), (".", "v", "size"))),
    ],
)
def test_ambiguous_syntax(text, tree):
    assert shape_of(text) == tree


def test_a_name_in_parentheses_is_a_cast_only_if_it_is_a_type():
    assert shape_of("(a) - b * c") == ("-", "a", ("*", "b", "c"))
    assert shape_of("(a) - b * c", "a") == ("*", ("cast", ["a"], ("-", "b")), "c")
    assert shape_of("sizeof(a[2])", "a") == ("sizeof", ["a", 2])
    assert parse("(a) - b.m * (T)c[$rax]").names == {"b", "c"}


@pytest.mark.parametrize(
    ("text", "position", "reason"),
    [
        ("", 0, "expected an operand"),
        ("(a + b", 6, "expected `)`"),
        ("a b", 2, "expected an operator"),
        ("a @ 2", 2, "unexpected character"),
        ("a++", 1, "would change"),
        ("f(1)", 1, "cannot call"),
        ("1 + 09", 4, "not a number"),
        ("1lul", 0, "not a number"),
        ("9" * 50, 0, "too large"),
        ('a == "b', 5, "never closed"),
        (r'"ab\q"', 3, "escape"),
        ("'ab'", 0, "one character"),
        ("(long char)1", 1, "not a type"),
        ("(int[n])1", 5, "length of the array"),
        ("(" * 2000, 49, "nested"),
        ("-" + " -" * 2000, 98, "nested"),
        ("a" + ".a" * 2000, 3680, "chains"),
        (" " * 4096 + "1", 4096, "longer"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_syntax_is_refused_with_its_position(text, position, reason):
    with pytest.raises(BadExpression) as refusal:
        parse(text)
    assert (refusal.value.data["position"], reason in refusal.value.message) == (position, True)


def test_a_template_is_text_and_expressions():
    parts = parse_template('{{x}} is {x}{s == "}"}.').parts
    texts = [f"<{part.text}>" if isinstance(part, Expression) else part for part in parts]
    assert "".join(texts) == '{x} is <x><s == "}">.'
    for text, position in [("ab {x +}", 7), ("ab {x", 3), ("a}", 1), ("{}", 1)]:
        with pytest.raises(BadExpression) as refusal:
            parse_template(text)
        assert refusal.value.position == position
