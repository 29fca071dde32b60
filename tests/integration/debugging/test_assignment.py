"""variable.set."""

import pytest

from support.programs import build


class Assigner:
    """In the frame that called `stop`."""

    def __init__(self, debuggee):
        self.debuggee = debuggee
        self.event = debuggee.run_to("stop")
        self.where = {"thread": self.event["thread"], "frame": 1}

    def set(self, expression, value, **params):
        params = self.where | params
        return self.debuggee.call("variable.set", expression=expression, value=value, **params)

    def refuses(self, name, expression, value, **params):
        params |= {"expression": expression, "value": value, **self.where}
        return self.debuggee.fails(name, "variable.set", **params)

    def text(self, expression):
        return self.debuggee.call("expression.evaluate", expression=expression, **self.where)[
            "text"
        ]


@pytest.fixture
def program(launch):
    return Assigner(launch(build("operands", "-g")))


def test_the_program_goes_on_with_what_was_assigned_in_any_frame(program):
    assert program.set("total", "total + n")["value"] == 63
    program.set("list", "list->next")
    program.set("outer", "-outer", frame=2)
    program.set("name", '"grace"')
    program.set("flags.middle", "-16")
    assert program.debuggee.finish() == "65 -100 grace -16\n"


def test_a_value_is_converted_as_in_c(program):
    for expression, value, text in [
        ("total", "-3.9", "-3"),
        ("ratio", "16777217", "16777216"),
        ("small", "-1", "255 '\\xff'"),
        ("ready", "256", "true"),
        ("colour", "6", "BLUE"),
        ("head.next", "0", "0x0"),
        ("tail.label", "name", None),
        ("origin", "corner", "{x = 3, y = 4}"),
        ("grid[0]", "grid[1]", "{4, 5, 6}"),
        ("flags.low", "2", "2"),
        ("copy", "precise", program.text("precise")),
    ]:
        assigned = program.set(expression, value)["text"]
        assert assigned == program.text(expression) == (text or assigned), expression
    assert program.text("tail.label").endswith('"ada"')
    assert program.text("flags") == "{low = 2, middle = -2, high = 1}"
    assert program.set("numbers[numbers[0] - 10]", "11")["value"] == 11


def test_what_does_not_fit_is_refused_and_nothing_is_written(program):
    for expression, value, parameter, reason in [
        ("small", "256", "value", "does not fit"),
        ("total", "1L << 32", "value", "does not fit"),
        ("total", "1e20", "value", "out of the range"),
        ("flags.low", "8", "value", "3 bits"),
        ("ratio", "1e39", "value", "does not fit"),
        ("name", '"12345678"', "value", "does not fit"),
        ("head.label", '"text"', "value", "only in an array"),
        ("list", "0.5", "value", "cannot be converted"),
        ("origin", "head", "value", "cannot be assigned"),
        ("total", "corner", "value", "not a number"),
        ("total", "1 +", "value", "expected"),
        ("total + 1", "1", "expression", "not a variable"),
        ("&total", "0", "expression", "not a variable"),
        ("inspect", "0", "expression", "cannot be assigned"),
    ]:
        before = program.text(expression)
        error = program.refuses("BAD_EXPRESSION", expression, value)
        assert (error.data["parameter"], reason in error.message) == (parameter, True), error
        assert program.text(expression) == before
    program.refuses("INVALID_ADDRESS", "tail.next->value", "1")
    program.refuses("INVALID_ADDRESS", "corner", "*(struct point *)0")
    assert program.debuggee.finish() == "43 100 ada -2\n"


def test_a_variable_in_a_register_is_assigned_and_one_that_is_gone_is_not(launch):
    program = Assigner(launch(build("operands", "-g", "-O2"), "forget"))
    program.refuses("NOT_AVAILABLE", "lost", "1")
    program.refuses("NOT_AVAILABLE", "kept", "lost + 1")
    kept = program.set("kept", "kept + 1")
    assert (kept["value"], "address" in kept) == (43, False)
    assert program.debuggee.finish() == "43\n"


def test_others_are_told_and_stacks_are_unwound_again(program, connect):
    debuggee, thread, other = program.debuggee, program.where["thread"], connect()
    other.call("session.attach", session=debuggee.session)
    before = debuggee.call("stack.trace", thread=thread)["frames"]
    slot = before[0]["frameAddress"] - 8
    program.set(f"*(long *){slot}", str(before[1]["pc"] + 1))
    assert debuggee.call("stack.trace", thread=thread)["frames"][1]["pc"] == before[1]["pc"] + 1
    assert program.set("$r11", "-2", frame=0)["value"] == -2
    assert debuggee.register(thread, "r11") == 2**64 - 2
    other.call("thread.list")
    memory, register = (event for event in other.events if event["kind"] == "write")
    assert (memory["dataAddress"], memory["size"]) == (slot, 8)
    assert (register["thread"], register["names"]) == (thread, ["r11"])
    assert not debuggee.events("write")


def test_it_needs_the_current_stop_and_the_write_capability(program):
    program.set("total", "1", stop=program.event["seq"])
    program.debuggee.step(program.where["thread"])
    program.refuses("STALE", "total", "2", stop=program.event["seq"])
    program.debuggee.call("capability.relinquish", capabilities=["write"])
    program.refuses("MUST_POSSESS_CAPABILITY", "total", "3")
    assert program.text("total") == "1"


def test_a_global_is_assigned_while_the_process_runs(start, attach):
    process = start(build("operands", "-g"), "spin")
    debuggee = attach(process, suspend=False)
    debuggee.call("variable.set", expression="spinning", value="0")
    assert debuggee.call("session.wait", kinds=["exit"], after=0)["event"]["exitCode"] == 0


def test_an_object_that_owns_memory_is_not_copied_bytewise(launch):
    program = Assigner(launch(build("values.cpp", "-g")))
    error = program.refuses("BAD_EXPRESSION", "shelf.brief", "shelf.lengthy")
    assert "share what it owns" in error.message
    program.set("shelf.numbers[1]", 'shelf.ages["bob"]')
    assert program.text("shelf.numbers") == "{10, 41, 30, 40}"
