import subprocess
from collections import Counter

import pytest

from support.cpu import CPU, x86_only
from support.debuggee import proc_status, raw_memory, until
from support.programs import build


def test_a_hit_names_the_thread_the_place_and_the_breakpoint(launch):
    target = launch("calls", 1, 3)
    breakpoint = target.break_at("work")
    work = target.address("work")
    assert breakpoint["addresses"] == [work]
    assert breakpoint["locations"] == [{"address": work, "mechanism": "trap"}]
    assert breakpoint["owner"] == target.wire.client_id
    for n in range(3):
        event = target.run(registers=[CPU.argument, "pc", "sp"])
        assert (event["kind"], event["suspended"]) == ("breakpoint", "all")
        assert event["breakpoints"] == [breakpoint["breakpoint"]]
        assert event["thread"] != target.pid
        frame = event["frame"]
        assert event["registers"] == {CPU.argument: n, "pc": work, "sp": frame["stackAddress"]}
        assert (event["address"], frame["pc"]) == (work, work)
        assert (frame["function"], frame["moduleName"]) == ("work", "calls")
    assert target.hits() == [3]
    assert target.finish() == "total 6\n"


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_8_threads_of_500_calls_give_4000_hits_and_the_same_output(launch, mechanism):
    alone = subprocess.run([build("calls"), "8", "500"], capture_output=True, text=True).stdout
    target = launch("calls", 8, 500)
    target.break_at("work", suspend="none", mechanism=mechanism)
    assert target.finish() == alone
    assert [*Counter(e["thread"] for e in target.events("breakpoint")).values()] == [500] * 8


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_threads_that_hit_together_each_get_their_own_stop(launch, mechanism):
    target = launch("calls", 8, 100)
    target.break_at("work", mechanism=mechanism)
    arguments = {}
    while (event := target.run(registers=[CPU.argument]))["kind"] == "breakpoint":
        arguments.setdefault(event["thread"], []).append(event["registers"][CPU.argument])
    assert [*arguments.values()] == [[*range(100)]] * 8
    assert target.output() == "total 40400\n"


def test_hits_that_suspend_their_thread_leave_the_others_running(launch):
    target = launch("calls", 4, 1)
    target.break_at("work", suspend="thread")
    target.call("session.resume")
    stops = [target.wire.next_event("breakpoint") for _ in range(4)]
    assert {stop["suspended"] for stop in stops} == {"thread"}
    suspended = {each["thread"] for each in target.threads() if each["suspended"]}
    assert suspended == {stop["thread"] for stop in stops}
    assert len(suspended) == 4
    assert target.finish() == "total 4\n"


def stop_with_a_hit_queued(target):
    while True:
        target.run()
        if pending := [each["thread"] for each in target.threads() if each["pending"]]:
            return pending


def test_while_a_hit_is_queued_resume_reports_it_and_runs_nothing(launch):
    target = launch("spinners", 4)
    target.break_at("tick")
    pending = stop_with_a_hit_queued(target)
    before = target.read(target.address("ticks"), 32)
    assert {target.run()["thread"] for _ in pending} == set(pending)
    assert target.read(target.address("ticks"), 32) == before


def test_clearing_a_breakpoint_drops_its_queued_hits(launch):
    target = launch("spinners", 4)
    breakpoint = target.break_at("tick")
    stop_with_a_hit_queued(target)
    target.call("breakpoint.clear", breakpoint=breakpoint["breakpoint"])
    assert not any(each["pending"] for each in target.threads())
    target.call("console.write", data=b"\n")
    assert target.finish() == "ready\n0 wrong\n"


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_breakpoints_come_and_go_under_running_threads(launch, mechanism):
    target = launch("spinners", 3)
    target.call("session.resume")
    seen = 0
    for _ in range(60):
        number = target.break_at("tick", suspend="none", mechanism=mechanism)["breakpoint"]
        while len(target.events("breakpoint")) == seen:
            target.wire.receive()
        target.call("breakpoint.clear", breakpoint=number)
        # Nothing of the one before may follow its clearing.
        assert {event["breakpoints"][0] for event in target.events("breakpoint")[seen:]} == {number}
        seen = len(target.events("breakpoint"))
    target.call("console.write", data=b"\n")
    assert target.finish() == "ready\n0 wrong\n"


def test_a_temporary_breakpoint_fires_once_across_all_threads(launch):
    target = launch("calls", 8, 50)
    target.break_at("work", temporary=True)
    assert target.run()["kind"] == "breakpoint"
    assert target.call("breakpoint.list")["breakpoints"] == []
    assert target.finish() == "total 10200\n"


def test_ignored_hits_are_counted_but_not_reported(launch):
    target = launch("calls", 1, 10)
    number = target.break_at("work", ignore=4)["breakpoint"]
    assert target.run(registers=[CPU.argument])["registers"] == {CPU.argument: 4}
    assert target.call("breakpoint.update", breakpoint=number, ignore=2)["hits"] == 5
    assert target.run(registers=[CPU.argument])["registers"] == {CPU.argument: 7}


def test_a_breakpoint_for_one_thread_lets_the_others_pass(launch):
    target = launch("calls", 4, 20)
    target.run_to("all_started")
    chosen = target.threads()[2]["thread"]
    assert (
        target.break_at("work", thread=chosen, suspend="none", mechanism="trap")["thread"] == chosen
    )
    assert target.finish() == "total 840\n"
    assert [e["thread"] for e in target.events("breakpoint")[1:]] == [chosen] * 20


def test_a_disabled_breakpoint_leaves_no_trap(launch):
    target = launch("calls", 1, 2)
    work = target.address("work")
    original = raw_memory(target.pid, work, 4)
    number = target.break_at(work)["breakpoint"]
    assert not target.call("breakpoint.update", breakpoint=number, enabled=False)["enabled"]
    assert raw_memory(target.pid, work, 4) == original
    target.call("breakpoint.update", breakpoint=number, enabled=True)
    assert target.run()["breakpoints"] == [number]


def test_one_hit_is_one_event_however_many_breakpoints_match(launch):
    target = launch("calls", 1, 2)
    numbers = [
        target.break_at("work", suspend="none")["breakpoint"],
        target.break_at(target.address("work"))["breakpoint"],
        target.break_at("work", mechanism="hardware")["breakpoint"],
    ]
    for _ in range(2):
        event = target.run()
        assert (event["breakpoints"], event["suspended"]) == (numbers, "all")
    assert target.finish() == "total 3\n"


def test_a_hardware_breakpoint_leaves_the_code_alone(launch):
    target = launch("calls", 1, 1)
    work = target.address("work")
    original = raw_memory(target.pid, work, 4)
    assert target.break_at("work", mechanism="hardware")["mechanism"] == "hardware"
    assert raw_memory(target.pid, work, 4) == original
    assert target.run()["address"] == work


def test_adjacent_sites_are_each_hit_once_a_pass(launch):
    target = launch("instructions")
    addresses = [target.address("nops") + n * CPU.nop_size for n in range(4)]
    for address in addresses:
        target.break_at(address)
    assert [target.run()["address"] for _ in range(12)] == addresses * 3
    assert target.run()["kind"] == "exit"


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_a_thread_suspended_on_a_site_that_it_has_not_run_still_hits_it(launch, mechanism):
    target = launch("calls", 1, 1, stopAt="exec")
    pc = target.description["event"]["address"]
    target.break_at(pc, mechanism=mechanism)
    event = target.run()
    assert (event["kind"], event["address"]) == ("breakpoint", pc)
    assert target.finish() == "total 1\n"


@pytest.mark.parametrize(
    "place",
    ["flags", "pop_flags", "wide", "pid_syscall", pytest.param("repeated", marks=x86_only("rep"))],
)
def test_an_awkward_instruction_runs_under_a_breakpoint_as_without_it(launch, place):
    target = launch("instructions")
    target.break_at(place, suspend="none", mechanism="trap")
    assert target.finish() == "wide 1122334455667788, trap flag 0, last 7, pid 1, depth 5\n"
    assert len(target.events("breakpoint")) == 1


@pytest.mark.parametrize("mechanism", ["trap", "auto"])
def test_real_code_runs_the_same_with_a_breakpoint_on_every_instruction(launch, mechanism):
    alone = subprocess.run([build("calls"), "2", "3"], capture_output=True, text=True).stdout
    target = launch("calls", 2, 3)
    calls = []
    for name in ("main", "worker", "work", "pthread_barrier_wait", "malloc"):
        symbol = target.call("symbol.lookup", name=name)["symbols"][0]
        code = target.call("code.disassemble", address=symbol["address"], count=symbol["size"])
        addresses = [each["address"] for each in code["instructions"]]
        inside = [at for at in addresses if at < symbol["address"] + symbol["size"]]
        params = {"suspend": "none", "mechanism": mechanism}
        calls += [("breakpoint.set", {"address": at, **params}) for at in inside]
    placed = {result["addresses"][0] for result in target.wire.batch(calls)}
    assert target.finish() == alone
    hit = {event["address"] for event in target.events("breakpoint")}
    assert hit <= placed
    assert len(hit) > 150


def test_a_hit_does_not_stop_the_other_threads(launch):
    target = launch("spinners", 1)
    target.call("session.resume")
    until(lambda: target.threads()[0].get("syscall") == "read")
    target.break_at("tick", suspend="none", mechanism="trap")
    before = proc_status(target.pid, "voluntary_ctxt_switches")
    while len(target.events("breakpoint")) < 100:
        target.wire.receive()
    assert proc_status(target.pid, "voluntary_ctxt_switches") == before


def test_relocated_copies_are_invisible_and_gone_after_detach(start, attach):
    process = start("spinners", 2)
    target = attach(process)
    tick = target.address("tick")
    code = next(
        r for r in target.call("memory.map")["regions"] if 0 <= tick - r["address"] < r["size"]
    )
    whole = code["address"], code["size"]
    original = raw_memory(process.pid, *whole)
    target.break_at("tick", ignore=10, temporary=True)
    target.run()
    assert target.read(*whole) == original != raw_memory(process.pid, *whole)
    target.call("session.detach")
    assert raw_memory(process.pid, *whole) == original
    assert process.communicate("\n")[0] == "0 wrong\n"


def test_a_system_call_that_blocks_under_a_breakpoint_is_one_hit_however_often_it_restarts(launch):
    target = launch("blocked")
    target.break_at("read_syscall")
    assert target.run()["kind"] == "breakpoint"
    for _ in range(5):
        target.call("session.resume")
        until(lambda: target.threads()[0].get("syscall") == "read")
        target.call("session.suspend")
    target.call("console.write", data=b"\n")
    assert target.finish() == "ready\nread 1, epoll 1, signal 10\n"


@x86_only("instructions of many lengths")
def test_a_trap_is_never_put_inside_an_instruction(launch):
    target = launch("instructions")
    inside = target.address("wide") + 3
    error = target.fails("INVALID_LOCATION", "breakpoint.set", address=inside, mechanism="trap")
    assert "inside the instruction" in error.message
    assert target.break_at(inside)["mechanism"] == "hardware"
    assert target.finish().startswith("wide 1122334455667788")


def test_a_trap_is_never_put_in_a_shared_mapping(launch):
    target = launch("data")
    target.run_to("ready")
    breakpoint = target.break_at(target.word(target.address("shared")))
    assert breakpoint["mechanism"] == "hardware"
    assert "shared mapping" in breakpoint["message"]


def test_a_static_program_has_breakpoints_too(launch):
    target = launch(build("calls", "-static"), 2, 2)
    target.break_at("work", suspend="none", mechanism="trap")
    assert target.finish() == "total 6\n"
    assert len(target.events("breakpoint")) == 4


def test_bad_breakpoints_are_refused_with_the_reason_and_change_nothing(launch):
    target = launch("calls", 1, 1)
    work = target.address("work")
    target.break_at(work)
    target.fails("DUPLICATE", "breakpoint.set", address=work)
    assert (
        "0x10 is not mapped"
        in target.fails("INVALID_ADDRESS", "breakpoint.set", address=16).message
    )
    target.fails("INVALID_ADDRESS", "breakpoint.set", address=target.address("total"))
    target.fails("INVALID_LOCATION", "breakpoint.set", function="total")
    target.fails("INVALID_THREAD", "breakpoint.set", function="work", thread=1)
    target.fails("INVALID_PARAMS", "breakpoint.set")
    target.fails("INVALID_PARAMS", "breakpoint.set", address=work, function="work")
    target.fails("NOT_FOUND", "breakpoint.clear", breakpoint=99)
    target.fails("NOT_FOUND", "breakpoint.clear", address=work + 1)
    target.fails("NOT_FOUND", "breakpoint.update", breakpoint=99, enabled=False)
    assert target.hits() == [0]
    target.call("breakpoint.clear", address=work)
    assert target.finish() == "total 1\n"
