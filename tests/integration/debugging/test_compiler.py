"""Compiled expressions mean what interpreted ones do.

The compiler runs here, on a process that the server has stopped, and `support.ir` runs its output.
That is cheap enough to compare thousands of values, where a probe shows only true or false.
NCAI_SEED and NCAI_EXAMPLES choose other expressions, or more.
"""

import contextlib
import os
from collections import Counter
from itertools import count

import pytest

from ncai_server.arch import ir, machines
from ncai_server.process.tasks import Process
from ncai_server.target.live import LiveView
from ncai_server.target.modules import Modules
from ncai_server.values import compiling
from ncai_server.values.expressions import parse
from ncai_server.values.target import Target
from ncai_server.values.types import INTEGRAL, Kind
from ncai_server.values.value import Value
from support import conditions
from support.cpu import CPU
from support.ir import DoubtError, World
from support.wire import WireError

pytestmark = pytest.mark.heavy

DOUBT = "doubt"


class Observed(Process):
    def ask(self, question):
        return question(self.pid)

    @property
    def live_tid(self):
        return self.pid


class Twin:
    """This process's own view of a debuggee."""

    def __init__(self, debuggee, memory):
        self.debuggee, self._memory = debuggee, memory
        view = LiveView(Observed(debuggee.pid, machines.named(CPU.name)), self._read)
        self.modules = Modules(view, count(1), pytest.fail)
        self.modules.refresh()
        self.target = Target(self.modules)

    def _read(self, address, size):
        try:
            return os.pread(self._memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""

    def locus(self, inlined=0):
        pc = self.debuggee.register(self.debuggee.pid, CPU.pc)
        return compiling.Locus(self.target, self.modules.at(pc), pc, inlined)

    def world(self):
        twin = self

        class Registers(dict):
            def __missing__(self, dwarf):
                name = twin.target.machine.arch.by_dwarf[dwarf].name
                word = twin.debuggee.register(twin.debuggee.pid, name)
                self[dwarf] = word if isinstance(word, int) else int.from_bytes(word, "little")
                return self[dwarf]

        return World(Registers(), self._read)

    def interpreted(self, text, frame=0):
        """None if that fails."""
        where = {"thread": self.debuggee.pid, "frame": frame}
        try:
            variable = self.debuggee.call("expression.evaluate", expression=text, **where)
        except WireError:
            return None
        return None if "unavailable" in variable else variable

    def computed(self, world, compiled):
        type = compiled.type
        try:
            if compiled.address:
                data = world.field(ir.Block(compiled.address, type.size, compiled.checked))
            else:
                data = b"".join(world.field(ir.Word(word)) for word in compiled.words)
        except DoubtError:
            return DOUBT
        number = Value.of_bytes(self.target, type, data).to_number()
        return bool(number) if type.kind is Kind.BOOL else number


@pytest.fixture
def twin_of():
    with contextlib.ExitStack() as stack:

        def twin_of(debuggee):
            twin = Twin(debuggee, stack.enter_context(open(f"/proc/{debuggee.pid}/mem", "rb")))
            stack.callback(twin.modules.close)
            return twin

        yield twin_of


def attempt(compile, text, locus):
    try:
        return compile(parse(text), locus)
    except ir.UnfitError:
        return None


def verdict(world, node):
    try:
        return bool(world.value(node))
    except DoubtError:
        return DOUBT


def compare(twin, texts, tally):
    """Over one lap, from its first row."""
    locus = twin.locus()
    tests = {text: attempt(compiling.condition, text, locus) for text in texts}
    operands = {text: attempt(compiling.operand, text, locus) for text in texts}
    tally.update("compiled" if node else "unfit" for node in tests.values())
    for row in range(conditions.ROWS):
        if row:
            twin.debuggee.run()
        world = twin.world()
        for text in filter(tests.get, texts):
            expected, actual = twin.interpreted(text), verdict(world, tests[text])
            if expected is None:
                assert actual == DOUBT, (text, row)
                tally["failed"] += 1
            elif actual == DOUBT:
                tally["needless"] += 1
            else:
                assert actual == bool(expected["value"]), (text, row)
                tally[actual] += 1
                if operand := operands[text]:
                    found = operand.type.name, twin.computed(world, operand)
                    assert found == (expected["type"], expected["value"]), (text, row)


@pytest.mark.parametrize(("compiler", "level"), conditions.BUILDS)
def test_random_expressions_have_the_interpreters_values(launch, twin_of, compiler, level):
    for words in conditions.vocabularies(compiler):
        debuggee = launch(conditions.program(compiler, level))
        debuggee.call("breakpoint.set", **conditions.place(words), mechanism="trap")
        debuggee.run()
        seed, size = os.environ.get("NCAI_SEED", 0), int(os.environ.get("NCAI_EXAMPLES", 30))
        texts, tally = (
            conditions.Conditions(words, (compiler, seed), wild=True).take(size),
            Counter(),
        )
        compare(twin_of(debuggee), texts, tally)
        assert tally["compiled"] >= 0.75 * size, tally
        assert min(tally[True], tally[False]) > 3 * tally["needless"], tally
        assert tally["failed"], tally


@pytest.mark.parametrize(
    ("compiler", "level"), [("gcc", "-O2"), ("clang", "-O2"), ("clang", "-O0")]
)
def test_variables_and_frames_are_found_at_every_instruction(launch, twin_of, compiler, level):
    debuggee = launch(conditions.program(compiler, level))
    debuggee.break_at(debuggee.address("folded"), ignore=2, mechanism="trap", temporary=True)
    debuggee.run()
    twin, tally = twin_of(debuggee), Counter()
    while True:
        frames = debuggee.call("stack.trace", thread=debuggee.pid, depth=3)["frames"]
        if frames[0]["function"] == "main":
            break
        world, depth = twin.world(), next(n for n, f in enumerate(frames) if not f.get("inlined"))
        locus = twin.locus()
        assert world.value(compiling.frame_address(locus)) == frames[depth]["frameAddress"]
        assert world.value(compiling.return_address(locus)) == frames[depth + 1]["pc"]
        for frame in range(depth + 1):
            check_variables(twin, world, frame, tally)
        debuggee.step(debuggee.pid, "over")
    # The interpreter can also ask the caller's frame what it passed.
    assert tally["same"] > max(2 * tally["unfit"], 80), tally


def check_variables(twin, world, frame, tally):
    debuggee, locus = twin.debuggee, twin.locus(frame)
    variables = debuggee.call("stack.variables", thread=debuggee.pid, frame=frame)["variables"]
    known = {each["name"]: None if "unavailable" in each else each for each in variables}
    if "both" in known:
        known |= {name: twin.interpreted(name, frame) for name in ("both.low", "both.top")}
    for name, expected in known.items():
        compiled = attempt(compiling.operand, name, locus)
        if compiled is None:
            tally["unfit"] += expected is not None and "value" in expected
        elif compiled.fixed and compiled.fixed.unavailable:
            assert expected is None, (name, hex(locus.address))
        elif compiled.type.kind in INTEGRAL | {Kind.POINTER, Kind.FLOAT}:
            actual, wanted = (
                twin.computed(world, compiled),
                expected["value"] if expected else DOUBT,
            )
            assert actual == wanted or str(actual) == str(wanted), (name, hex(locus.address))
            tally["same"] += 1
