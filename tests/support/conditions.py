"""Seeded random conditions over the variables of programs/awkward_operands.c."""

from random import Random
from typing import NamedTuple

from support.programs import build, line_of

ROWS = 12
BUILDS = [("gcc", "-O0"), ("clang", "-O2"), ("clang++", "-O0"), ("g++", "-O2")]

_LITERALS = """0 1 2 3 -1 7 31 32 63 64 200 255 0x7fffffff 0x80000000 2147483648 5u 3l 'a' 2ull
    0xffffffffffffffff GREEN MINUS sizeof(long)""".split()  # noqa: SIM905
_REALS = "0.0 -0.0 0.1 0.1f -2.5 3 2147483647.5 2147483648.f 9007199254740992. 1e-320 1.5L".split()  # noqa: SIM905
_STRINGS = [
    "abc",
    "",
    "ab",
    "abcd",
    "abd",
    "ab\\0c",
    "\\351",
    "a rather long text",
    "a rather lonf",
]
_TYPES = [
    *("bool", "char", "unsigned char", "short", "unsigned short", "int", "unsigned"),
    *("long", "unsigned long", "enum colour", "enum sign"),
]
_RELATIONS = ["==", "!=", "<", "<=", ">", ">="]
_MEMBERS = """key small negative word flag colour odd.across odd.wide odd.lead cells[1] bytes[7]
    name[0] cells.size()""".split()  # noqa: SIM905


class Vocabulary(NamedTuple):
    marker: str
    integers: list[str]
    reals: list[str]
    nodes: list[str]
    """Pointers to a `struct node`."""
    arrays: list[str]
    texts: list[str]
    objects: tuple[str, ...] = ()
    """Strings that can only be tested for equality."""


SUBJECT = Vocabulary(
    "subject",
    """i u c h row twice fixed counter direction mine pair.low pair.mid pair.top pair.far
        sizeof(local) sizeof(i+c) *local *text *nodes->name""".split(),  # noqa: SIM905
    ["d", "f", "p->real"],
    ["p", "p", "&nodes[row]", "(nodes + 1)"],
    ["local", "grid[1]", "grid[row % 3]", "p->cells", "text", '"xyz"[1] + text'],
    ["text", "text", "p->name", "nodes[row].name", "(char *)p->bytes"],
)
VISIT = Vocabulary(
    "visit",
    """index left right this->right base->right base->shared Right::shared other.key
        ((Box*)base)->left ((Right*)this)->right (*this).right ((Box*)base==this)
        label.size() view.size() numbers.size() pairs.size() pairs[1].far three.size()
        owned->low owned.top (*owned).far !owned (owned!=0) *counted *weak !weak *maybe""".split(),  # noqa: SIM905
    ["other.real"],
    ["&other", "other.next"],
    ["numbers", "three", "label", "view", "other.cells"],
    ["other.name"],
    ("label", "view", "this->label"),
)


def program(compiler, level):
    standard = ["-std=c++17"] if compiler.endswith("++") else []
    return build("awkward_operands", "-g", "-w", level, *standard, compiler=compiler)


def vocabularies(compiler):
    return [SUBJECT, VISIT] if compiler.endswith("++") else [SUBJECT]


def place(vocabulary):
    return {"file": "awkward_operands.c", "line": line_of("awkward_operands.c", vocabulary.marker)}


class Conditions:
    """Nothing keeps them from dividing by zero, or from following a bad pointer.

    Only `wild` ones index far beyond an array, where memory may differ from one lap to the next.
    """

    def __init__(self, vocabulary, seed, wild=False):
        self._wild = wild
        self._words = vocabulary
        self._choose = Random(repr(seed)).choice

    def take(self, count):
        return [self._integer(1 + n % 3) for n in range(count)]

    def _integer(self, depth):
        choose, words = self._choose, self._words
        if not depth:
            return choose(choose([words.integers, words.integers, _LITERALS]))

        def a():
            return self._integer(depth - 1)

        def b():
            return self._integer(choose(range(depth)))

        def node():
            return self._node(depth - 1)

        def real():
            return self._real(depth - 1)

        def index():
            return choose([f"{a()} & 1", "2", b() if self._wild else "0"])

        forms = [
            lambda: f"({a()} {choose('+-*&|^')} {b()})",
            lambda: f"({a()} {choose('+-*&|^')} {b()})",
            lambda: f"({a()} {choose(_RELATIONS)} {b()})",
            lambda: f"({b()} {choose(_RELATIONS)} {a()})",
            lambda: f"({a()} {choose(['&&', '||', ','])} {b()})",
            lambda: f"({a()} {choose('/%')} {b()})",
            lambda: f"({a()} {choose(['<<', '>>'])} {choose([b(), f'({b()} & 31)'])})",
            lambda: f"({choose('-~!+')} {a()})",
            lambda: f"(({choose(_TYPES)}) {a()})",
            lambda: f"({choose([b, node, real])()} ? {a()} : {b()})",
            lambda: f"({node()})->{choose(_MEMBERS)}",
            lambda: f"({node()} {choose([*_RELATIONS, '-'])} {node()})",
            lambda: f"({choose(words.arrays)})[{index()}]",
            lambda: f"({real()} {choose(_RELATIONS)} {choose([real(), choose(_REALS)])})",
            lambda: f"({choose(_REALS)} {choose(_RELATIONS)} {choose([a, real])()})",
            self._comparison_of_strings,
        ]
        return choose(forms)()

    def _comparison_of_strings(self):
        choose, words = self._choose, self._words
        text = choose([*words.texts, *words.objects])
        relation = choose(_RELATIONS[:2] if text in words.objects else _RELATIONS)
        left, right = (text, f'"{choose(_STRINGS)}"')[:: choose([1, -1])]
        return f"({left} {relation} {right})"

    def _node(self, depth):
        choose = self._choose
        plain = choose(self._words.nodes)
        if not depth:
            return choose([plain, plain, f"({plain})->next"])
        inner = self._node(depth - 1)
        return choose(
            [
                f"({inner})->next",
                f"({inner} {choose('+-')} ({self._integer(depth - 1)} & 1))",
                f"({self._integer(depth - 1)} ? {inner} : {plain})",
                f"(struct node *)(char *){inner}",
            ]
        )

    def _real(self, depth):
        choose = self._choose
        plain = choose(self._words.reals)
        if not depth:
            return plain
        choice = f"({self._integer(depth - 1)} ? {plain} : {choose(_REALS[:5])})"
        return choose([plain, f"(- {plain})", f"(double){plain}", choice])
