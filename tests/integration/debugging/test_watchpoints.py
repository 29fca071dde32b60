import pytest

from support.cpu import CPU

# Its slots take any bytes of a word, and can tell reads from writes.
IS_ARM = CPU.name == "aarch64"


@pytest.fixture
def target(launch):
    """About to write 1 to 32 into watched[0..31], and then to read watched[5]."""
    target = launch("data")
    target.run_to("ready")
    target.base = target.address("watched")
    return target


def watch(target, offset, size, mode="write", **params):
    return target.call(
        "watchpoint.set", address=target.base + offset, size=size, mode=mode, **params
    )


def test_a_write_is_reported_with_the_old_and_the_new_value(target):
    number = watch(target, 2, 2)["watchpoint"]
    first, second = target.run(), target.run()
    assert (first["kind"], first["watchpoint"]) == ("watchpoint", number)
    assert (first["dataAddress"], first["frame"]["function"]) == (target.base + 2, "main")
    assert (first["old"], first["new"]) == (b"\0\0", b"\3\0")
    assert (second["old"], second["new"]) == (b"\3\0", b"\3\4")
    assert target.run()["kind"] == "exit"


def test_ignored_hits_are_counted_and_not_reported(target):
    watch(target, 0, 8, ignore=2, condition="((char *)&watched)[2] != 0")
    hit = target.run()
    assert (hit["old"], hit["new"]) == (
        bytes([1, 2, 3, 4, 0, 0, 0, 0]),
        bytes([1, 2, 3, 4, 5, 0, 0, 0]),
    )
    assert target.call("watchpoint.list")["watchpoints"][0]["hits"] == 3


@pytest.mark.parametrize(
    ("offset", "size", "exact"),
    [(0, 1, True), (1, 7, True), (3, 3, True), (7, 2, True), (0, 32, True), (1, 30, IS_ARM)],
)
def test_any_size_and_alignment_sees_its_own_bytes_and_no_others(target, offset, size, exact):
    assert watch(target, offset, size, suspend="none")["exact"] is exact
    target.finish()
    events = target.events("watchpoint")
    assert len(events) == size
    assert events[-1]["new"] == bytes(range(offset + 1, offset + size + 1))


def test_a_read_watchpoint_passes_over_writes_and_says_if_it_is_inexact(target):
    watchpoint = watch(target, 5, 1, "read", suspend="none")
    assert watchpoint["exact"] is IS_ARM
    assert IS_ARM or "same value" in watchpoint["message"]
    target.finish()
    assert [(e.get("old"), e["new"]) for e in target.events("watchpoint")] == [(None, b"\6")]


def test_an_access_watchpoint_reports_both(target):
    watch(target, 5, 1, "access", suspend="none")
    target.finish()
    assert [(e["old"], e["new"]) for e in target.events("watchpoint")] == [
        (b"\0", b"\6"),
        (b"\6", b"\6"),
    ]


def test_a_thread_that_starts_later_is_watched_too(target):
    watch(target, 32, 1)
    event = target.run()
    assert event["thread"] != target.pid
    assert (event["frame"]["function"], event["new"]) == ("late_writer", b"\7")


def test_every_thread_is_watched_and_no_write_is_lost(launch):
    target = launch("calls", 4, 100)
    target.run_to("all_started")
    target.call(
        "watchpoint.set", address=target.address("total"), size=8, mode="write", suspend="none"
    )
    assert target.finish() == "total 20200\n"
    assert len(target.events("watchpoint")) == 400


def test_one_write_is_reported_to_each_watchpoint_that_it_touches(target):
    numbers = {watch(target, 0, 1)["watchpoint"], watch(target, 0, 2)["watchpoint"]}
    assert {target.run()["watchpoint"], target.run()["watchpoint"]} == numbers


def test_a_step_that_writes_ends_with_the_watchpoint(target):
    watch(target, 0, 1)
    assert target.step(target.pid, count=1000)["kind"] == "watchpoint"


def test_a_write_by_the_debugger_is_the_next_old_value(target):
    watch(target, 0, 1)
    target.call("memory.write", address=target.base, data=b"\x63")
    assert target.run()["old"] == b"\x63"


def test_slots_run_out_and_come_back(target):
    numbers = [watch(target, 8 * n, 8)["watchpoint"] for n in range(4)]
    fifth = {"address": target.base + 32, "size": 1, "mode": "write"}
    assert "0 of 4" in target.fails("NO_HARDWARE_SLOT", "watchpoint.set", **fifth).message
    if CPU.name == "x86_64":  # Where breakpoints take the same slots.
        target.fails("NO_HARDWARE_SLOT", "breakpoint.set", function="answer", mechanism="hardware")
    assert target.call("breakpoint.list")["breakpoints"] == []
    target.call("watchpoint.clear", address=target.base)
    for number in numbers[1:]:
        target.call("watchpoint.clear", watchpoint=number)
    number = target.call("watchpoint.set", **fifth)["watchpoint"]
    assert [each["watchpoint"] for each in target.call("watchpoint.list")["watchpoints"]] == [
        number
    ]
    assert target.run()["watchpoint"] == number


def test_bad_watchpoints_are_refused_and_leave_nothing(target):
    hole = target.word(target.address("edge")) + 2 * 4096
    for address in (0, hole - 4, 0xFFFFFFFFFF600000):
        target.fails("INVALID_ADDRESS", "watchpoint.set", address=address, size=8, mode="write")
    target.fails(
        "NO_HARDWARE_SLOT", "watchpoint.set", address=target.base, size=1 << 40, mode="write"
    )
    target.fails("NOT_FOUND", "watchpoint.clear", watchpoint=1)
    target.fails("NOT_FOUND", "watchpoint.clear", address=target.base)
    watch(target, 0, 32, suspend="none")
    target.fails(
        "DUPLICATE", "watchpoint.set", address=target.base, size=32, mode="write", suspend="none"
    )
