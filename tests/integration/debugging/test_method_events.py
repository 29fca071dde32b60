"""What `methodEntry` and `methodExit` say of a call: its values, and how long it took."""

import pytest

from support.debuggee import raw_memory
from support.programs import build


def follow(target, *functions, condition=None, **entry):
    choice = {"enabled": True, "functions": functions, "condition": condition}
    target.call("event.setMode", kind="methodExit", **choice)
    return target.call("event.setMode", kind="methodEntry", **choice, **entry)


def play(target, script):
    target.call("console.write", data=script.encode(), close=True)
    target.finish(exit_code=5)
    return target.events("methodEntry"), target.events("methodExit")


def is_patched(target, function):
    address = target.address(function)
    return raw_memory(target.pid, address, 16) != target.read(address, 16)


def values(event, field="variables"):
    return {each["name"]: each.get("value", each["text"]) for each in event[field]}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_arguments_are_read_where_they_are_stored_and_a_loop_there_is_no_call(launch, level):
    target = launch(build("traced.cpp", "-g", level))
    follow(target, "greet", "spin", variables=True, collect=["rounds + 10", "absent"])
    (greet, spin), exits = play(target, "greet bob\nspin 3\n")
    assert greet["variables"][0]["text"].endswith('"bob"')
    assert (values(greet)["weight"], values(spin)) == (1.5, {"turns": 3})
    assert values(spin, "collected")["rounds + 10"] == 11
    assert "absent" in spin["collected"][1]["unavailable"]
    assert [each["returnValue"]["value"] for each in exits] == [4, 0]


def test_a_condition_chooses_entries_and_exits_alike_and_says_when_it_cannot(launch):
    target = launch(build("traced.cpp", "-g"))
    follow(target, "fib", "spin", condition="n == 3", variables=True)
    entries, exits = play(target, "fib 5\nspin 1\n")
    assert [values(each) for each in entries] == [{"n": 3}, {"n": 3}, {"turns": 1}]
    assert [each["returnValue"]["value"] for each in exits] == [2, 2, 0]
    assert ["message" in each for each in entries] == [False, False, True]


def test_a_duration_leaves_out_the_time_for_which_the_thread_was_held(launch):
    target = launch(build("traced.cpp", "-g"))
    follow(target, "forward")
    target.call("console.write", data=b"forward 1\n")
    target.run_to("real_leaf")
    target.fails("TIMEOUT", "session.wait", kinds=["exit"], timeout=0.2)
    [entry], [exit] = play(target, "")
    assert 0 < exit["duration"] < exit["time"] - entry["time"] - 0.2


def test_the_end_of_a_catch_is_not_a_return(launch):
    target = launch(build("traced.cpp", "-g"))
    follow(target, "fail")
    entries, exits = play(target, "attempt 1\nattempt 0\n")
    assert (len(entries), [each["returnValue"]["value"] for each in exits]) == (2, [7])


def test_without_debug_information_there_is_the_result_register_and_aliases_are_one(launch):
    target = launch(build("traced.cpp"))
    follow(target, "leaf", "real_leaf", variables=True)
    [entry], [exit] = play(target, "forward 20\n")
    assert ("variables" in entry, "returnValue" in exit, exit["result"]) == (False, False, 41)


def test_the_reply_names_what_cannot_be_seen_and_a_bad_choice_leaves_no_trap(launch):
    target = launch(build("traced.cpp", "-g"))
    mode = {"kind": "methodEntry", "enabled": True, "functions": ["spin"]}
    target.fails("BAD_EXPRESSION", "event.setMode", **mode, condition="1 +")
    target.fails("INVALID_PARAMS", "event.setMode", **mode | {"kind": "methodExit"}, variables=True)
    assert follow(target, "fib", "folded", "nothing") == {
        "pending": ["folded", "nothing"],
        "inlined": ["folded"],
    }
    target.call("event.setMode", kind="methodExit", enabled=False)
    target.call("console.write", data=b"fib 1\n")
    target.call("session.resume")
    target.await_output("done")
    assert (len(target.events("methodEntry")), target.events("methodExit")) == (1, [])
    assert [is_patched(target, name) for name in ("fib", "spin")] == [True, False]
    target.call("event.setMode", kind="methodEntry", enabled=False)
    assert not is_patched(target, "fib")
