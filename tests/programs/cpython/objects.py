"""Hands objects of every kind to `looker`, having said what `repr` makes of them.

It obeys `look` and `echo`, one a line.
"""

import collections
import ctypes
import enum
import json
import os
import random
import sys
import types
import warnings

sys.path.insert(0, sys.argv[1])
import looker

LIMIT = 10
shade = "the global one"


class Point:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    def move(self):
        pass

    class Inner:
        pass


class Slotted:
    __slots__ = ("__dict__", "first", "unset")


class Spelt:
    def __init__(self):
        self.size = 3

    def __repr__(self):
        return "what only running it would give"


class Colour(enum.IntEnum):
    RED = 1


class RefusedError(OSError):
    pass


def subclass(base, *arguments, name=None):
    return type(name or f"My{base.__name__}", (base,), {})(*arguments)


def tagged(base, *arguments):
    made = subclass(base, *arguments)
    made.tag = base.__name__
    return made


def counting():
    yield 1


async def waiting():
    pass


def fixed_samples():
    loop, ring, mapping = [1], ([],), {}
    loop.append(loop)
    ring[0].append(ring)
    mapping["self"] = mapping
    holed, pruned = {n: n for n in range(20)}, set(range(20))
    for n in range(0, 20, 3):
        del holed[n]
        pruned.remove(n)
    wide = {n: n for n in range(40_000)}
    for n in range(39_998):
        del wide[n]
    shifted = bytearray(b"abcdef")
    del shifted[:2]
    first, second, third = Point(a=1, b=2, c=3), Point(c=4, a=5), Point(a=6, b=7, c=8)
    del third.b
    ordered = collections.OrderedDict(a=1, b=2, c=3)
    ordered.move_to_end("a")
    coroutine = waiting()
    coroutine.close()
    loaded = types.ModuleType("loaded")
    loaded.__loader__ = sys.__loader__
    return [
        *(None, True, False, ..., NotImplemented, 0, -1, 2**30, -(2**64), 10**150),
        *(0.1, -0.0, 1e300, float("inf"), float("nan"), 1 - 2j, 3j),
        *("", "it's", "\"'\\\n\0\x7f", "é", "€", "😀", "\ud83d\ude00", "\udc80😀"),
        *(b"", b"\0\xff'", bytearray(), shifted, (), (1,), [], {}, set(), frozenset()),
        *(frozenset({1}), loop, ring, mapping, holed, pruned, wide),
        *(vars(first), vars(second), vars(third), ordered, collections.OrderedDict()),
        *(range(5), range(1, 10**30, -3), slice(1), slice("a", [], 2.0)),
        *(int, type, Point, Point.Inner, collections.OrderedDict, ctypes.c_int),
        *(first, Point.Inner(), object(), Slotted(), subclass(object, name="list")),
        *(subclass, lambda: 0, len, loop.append, first.move, counting(), coroutine),
        *(subclass.__code__, types.CellType(1), types.CellType()),
        *(sys, os, json, looker, loaded, types.ModuleType("bare")),
        *(ValueError(), KeyError("k"), RefusedError(111, "refused"), StopIteration(1, [2])),
        *(subclass(int, 5), subclass(float, 2.5), subclass(str, "é€"), subclass(str, "a")),
        *(subclass(bytes, b"b"), subclass(bytearray, b"b"), subclass(complex, 1j)),
        *(subclass(list, [1]), subclass(tuple, [1]), subclass(dict, {1: 2})),
        *(subclass(set), subclass(set, [1]), subclass(frozenset, [1])),
    ]


def random_object(chance, depth, hashable=False):
    def several(hashable):
        return [random_object(chance, depth - 1, hashable) for _ in range(chance.randrange(5))]

    def characters():
        # Assigned long ago or never, so that every version agrees on which are printable.
        highest = chance.choice([0x7F, 0xFF, 0x24F])
        rare = chance.choice(["", "€", "😀", "\udc80", "\U0010ffff"])
        return "".join(chr(chance.randint(0, highest)) for _ in range(chance.randrange(6))) + rare

    makers = [
        lambda: chance.choice([None, True, False]),
        lambda: chance.getrandbits(chance.randint(1, 130)) * chance.choice([1, -1]),
        lambda: chance.uniform(-1, 1) * 10 ** chance.randint(-30, 30),
        lambda: chance.randbytes(chance.randrange(6)),
        characters,
    ]
    if depth:
        makers += [lambda: tuple(several(hashable)), lambda: frozenset(several(True))]
    if depth and not hashable:
        makers += 2 * [
            lambda: several(False),
            lambda: set(several(True)),
            lambda: dict(zip(several(True), several(False), strict=False)),
        ]
    return chance.choice(makers)()


chance = random.Random(int(sys.argv[2]))
samples = fixed_samples()
samples += [each for _ in range(200) if len(repr(each := random_object(chance, 3))) < 380]

slotted = Slotted()
slotted.first, slotted.extra = 1, 2
replaced = Point(gone=1)
replaced.__dict__ = {"fresh": 2}
deep = wide = []
for _ in range(50):
    deep, wide = [deep], slice(wide, wide, wide)
named = {
    "list": [1, "two", [3.0]],
    "dict": {"a": 1, 2: "b", (3,): None, 'q"\\': 4, "nul\0": 5, "nul": 6},
    "empty": [],
    "text": "héllo",
    "point": Point(x=1, y=[2], ob_type="mine"),
    "crowded": Point(**{f"a{n}": n for n in range(40)}),
    "slotted": slotted,
    "replaced": replaced,
    "error": ValueError("bad", 2),
    "tagged": [tagged(int, -(2**70)), tagged(tuple, (1, 2, 3)), tagged(list), tagged(str, "s")],
    "spelt": [
        Spelt(),
        Colour.RED,
        collections.namedtuple("Pair", "a b")(1, 2),
        collections.defaultdict(list, a=[]),
        collections.deque([1]),
        subclass(object, name="new\nline"),
    ],
    "long": ["x" * 5000, b"y" * 5000, 1 << 100_000, list(range(100_000)), deep, wide],
    "table": {n: -n for n in range(3000)},
    "set": set(range(3000)),
}


def variables(frame):
    """Of each frame from there to the class body, as the program sees them."""
    while frame.f_code.co_name != "<module>":
        own = {name: repr(value) for name, value in frame.f_locals.items() if name[:2] != "__"}
        yield frame.f_code.co_name.strip("<>"), own
        frame = frame.f_back


def outer(captured, /, plain, *rest, keyword=2.5, **more):
    shade, gone = "the local one", 1
    del gone
    digit, long, true = 5, 2**100, "a keyword in C"  # noqa: F841

    def inner(number):
        shared = [captured]

        def generator():
            step = len(shared)  # noqa: F841
            print(json.dumps(list(variables(sys._getframe()))))
            yield looker.look(samples, named)

        next(generator())

    inner(len(shade))
    later = 1  # noqa: F841


def begin():
    class Body:
        field = (1, 2)
        outer("cell", [1, {"k": "v"}], 3, 4, extra=None)


with warnings.catch_warnings():
    # Of a loader's `module_repr`.
    warnings.simplefilter("ignore")
    print("ready", json.dumps([id(samples), [repr(each) for each in samples]]), sep="\n")
for line in sys.stdin:
    if line == "look\n":
        begin()
    else:
        for number in range(5):
            looker.echo([number, f"n{number}"])
        print("echoed")
