"""A condition has the same hits and errors in a probe as at a trap."""

from collections import Counter

import pytest

from support import conditions
from support.cpu import CPU
from support.programs import build, line_of

SUBJECT = conditions.place(conditions.SUBJECT)
VISIT = conditions.place(conditions.VISIT)


class Laps:
    def __init__(self, launch, compiler, level):
        self.target = launch(conditions.program(compiler, level), 1000)
        self.target.break_at(self.target.address("lap"))
        self.target.run()

    def outcome(self, place, condition, mechanism):
        """The breakpoint as it was set, and each hit of one lap as its row and its message."""
        target, hits = self.target, []
        made = target.call("breakpoint.set", **place, condition=condition, mechanism=mechanism)
        while made["breakpoint"] in (event := target.run())["breakpoints"]:
            row = target.call("expression.evaluate", expression="mine", thread=target.pid)
            hits.append((row["value"], event.get("message")))
        target.call("breakpoint.clear", breakpoint=made["breakpoint"])
        return made, hits

    def rows(self, place, condition):
        """Those for which a probe finds it true, and those for which it fails."""
        made, hits = self.outcome(place, condition, "probe")
        assert made["mechanism"] == "probe", made
        return [row for row, error in hits if not error], [row for row, error in hits if error]


@pytest.mark.parametrize(
    ("compiler", "level"),
    [
        *conditions.BUILDS[:2],
        *(pytest.param(*each, marks=pytest.mark.heavy) for each in conditions.BUILDS[2:]),
    ],
)
def test_random_conditions_hit_and_fail_alike(launch, compiler, level):
    laps, tally = Laps(launch, compiler, level), Counter()
    words = conditions.vocabularies(compiler)[-1]
    place = conditions.place(words)
    for text in conditions.Conditions(words, (compiler, "wire")).take(9):
        # A probe can go wrong only where it says false, so each row must give it that chance.
        for condition in (text, f"!{text}"):
            made, hits = laps.outcome(place, condition, "auto")
            tally[made["mechanism"]] += 1
            if made["mechanism"] == "probe":
                assert hits == laps.outcome(place, condition, "trap")[1], condition
    assert tally["probe"] >= 3 * tally["trap"], tally


def test_each_kind_of_operand_is_compiled(launch):
    laps = Laps(launch, "clang++", "-O0")
    for place, condition, holding, failing in [
        (SUBJECT, "100 / (row - 2) == 50", [4], [2]),
        (SUBJECT, "p->next->cells[1] == -1", [2], [0, 4, 6, 8]),
        (SUBJECT, 'text == "abc"', [0, 7], [9]),
        (SUBJECT, 'text > "a" && row == 9', [9], []),
        (SUBJECT, "(p ? p->word : -1) == 4294967295. && row == 6", [6], []),
        (SUBJECT, "d != d || d == -2.5", [3, 4], []),
        (SUBJECT, f"mine == 3 && ${CPU.sp} < &twice && ${CPU.pc} > subject", [3], []),
        (VISIT, 'label == "ab" && base->right == 6', [9], []),
        (VISIT, "numbers[1] == -5", [6], [0, 1, 4, 5, 8, 9]),
        (VISIT, "owned && owned->low > 8 && *maybe == 6", [10], []),
        (VISIT, " || ".join(f"index == {n}" for n in range(11, 40)), [11], []),
    ]:
        assert laps.rows(place, condition) == (holding, failing), condition


def test_what_cannot_be_compiled_gets_a_trap_and_a_reason(launch):
    laps = Laps(launch, "gcc", "-O0")
    for condition, reason, rows in [
        ("d * 2 == -5", "not compute with them", [3]),
        ("(__int128)row << 70 == 0", "cannot compute with __int128", [0]),
        ("*(char *)subject == 1", "it reads code", []),
        (" || ".join(["row == 5"] * 150), "too long", [5]),
    ]:
        made, hits = laps.outcome(SUBJECT, condition, "auto")
        assert made["mechanism"] == "trap", made
        assert reason in made["locations"][0]["reason"], made
        assert hits == [(row, None) for row in rows]


@pytest.mark.parametrize("linked", [True, False])
def test_another_librarys_variable_is_compiled_only_if_it_cannot_be_unloaded(launch, linked):
    flags = ("-g", "-shared", "-fPIC", "-DLIBRARY", "-ftls-model=initial-exec")
    library = build("thread_locals", *flags, "-Wl,-soname,liblocal.so", name="liblocal.so")
    folder = library.rpartition("/")[0]
    linking = ("-Wl,--no-as-needed", library, f"-Wl,-rpath,{folder}") if linked else ()
    target = launch(build("thread_locals", "-g", *linking), library)
    target.run_to("pthread_create")
    place = {"file": "thread_locals.c", "line": line_of("thread_locals.c", "all set")}
    made = target.call("breakpoint.set", **place, condition="in_library + own == 202")
    assert made["mechanism"] == ("probe" if linked else "trap"), made
    assert linked or "may be unloaded" in made["locations"][0]["reason"]
    event = target.run()
    assert event["breakpoints"] == [made["breakpoint"]]
    assert "message" not in event
