"""Where a jump can go, and that nothing shows it."""

import pytest

from support.cpu import CPU
from support.debuggee import raw_memory, until
from support.ledger import is_free
from support.probe_host import ARGUMENT, COUNT, NEVER, clear, points, probe_at, trap_at
from support.programs import build

ON_X86_64 = pytest.mark.only_on("x86_64", reason="its jump covers several instructions")


def instructions(target, name):
    [symbol] = target.call("symbol.lookup", name=name)["symbols"]
    listing = target.call("code.disassemble", address=symbol["address"], count=symbol["size"])
    end = symbol["address"] + symbol["size"]
    return [each for each in listing["instructions"] if each["address"] < end]


@pytest.mark.parametrize("flags", [(), ("-no-pie", CPU.protected_branches)], ids=["pie", "fixed"])
def test_every_instruction_among_jump_tables_and_landing_pads_counts_as_with_a_trap(
    start_host, wire, flags
):
    host = start_host(
        build("probe_branches.cpp", "-O2", "-fno-reorder-blocks-and-partition", *flags)
    )
    expected, target = host.ask(""), host.attach(wire)
    sites = [each["address"] for each in instructions(target, "branches")]

    def count(chosen, **params):
        made = [target.break_at(site, **COUNT, **params) for site in chosen]
        assert host.ask("") == expected
        probed, hits = len(points(target)), target.hits()
        clear(target, *made)
        return probed, hits

    _, by_trap = count(sites, mechanism="trap")
    assert count(sites)[1] == by_trap
    probed, hits = zip(*(count(sites[first::5]) for first in range(5)), strict=True)
    assert list(hits) == [by_trap[first::5] for first in range(5)]
    assert sum(probed) > len(sites) // 4


@ON_X86_64
def test_awkward_functions_count_right_and_say_why_they_have_traps(start_host, wire):
    host = start_host(build("probe_shapes"))
    target = host.attach(wire)
    for name in ("looping", "tiny", "indirect"):
        reason = trap_at(target, site := target.address(name), **COUNT)
        refusal = target.fails(
            "INVALID_LOCATION", "breakpoint.set", address=site, mechanism="probe"
        )
        assert reason.removeprefix("it is a trap, because ") in refusal.message
    for name in ("tabled", "after_tiny", "marked"):
        probe_at(target, target.address(name), **COUNT)
    target.break_at(target.address("marked_loop"), **COUNT)
    assert raw_memory(host.pid, target.address("marked"), 4) == bytes.fromhex("f30f1efa")
    assert host.ask("") == "0 wrong"
    assert target.hits() == [1, 2, 1, 1, 1, 1, 1]

    assert {host.ask("") for _ in range(70)} == {"0 wrong"}
    tabled = target.call("breakpoint.list")["breakpoints"][3]
    assert (tabled["mechanism"], tabled["hits"]) == ("trap", 71)
    assert "jumps" in tabled["message"]


@ON_X86_64
def test_registers_flags_and_the_red_zone_are_kept(start_host, wire):
    host = start_host(build("probe_shapes"))
    target = host.attach(wire)
    busy = "($rax * $rbx + $r15 / $rcx << $rdx % $r8) - *(long *)($rsp - 8) * ($r9 ^ $r10 | $r11)"
    for params, hits in (
        ({"condition": f"{busy} == -77"}, 0),
        ({"condition": f"{busy} != -77", **COUNT}, 4),
        ({"suspend": "none", "collect": [busy, "$r12", "*(long *)$rdi"]}, 4),
    ):
        made = probe_at(target, target.address("kept"), **params)
        assert (host.ask(""), target.hits()) == ("0 wrong", [hits])
        clear(target, made)

    seen = []
    for mechanism in ("trap", "probe"):
        made = target.break_at(target.address("kept"), condition=busy, mechanism=mechanism)
        host.tell("")
        for _ in range(4):
            thread = target.call("session.wait")["event"]["thread"]
            seen.append(target.call("register.read", thread=thread)["values"])
            target.call("session.resume")
        assert host.answer() == "0 wrong"
        clear(target, made)
    assert seen[:4] == seen[4:]


def test_reads_disassembly_and_steps_show_the_original_code(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    listing, regions = instructions(target, "store"), target.call("memory.map")
    addresses = [each["address"] for each in listing]
    original = target.read(site := addresses[0], 16)
    probe_at(target, site, condition=f"{ARGUMENT} != 0")
    assert raw_memory(host.pid, site, 16) != original == target.read(site, 16)
    assert instructions(target, "store") == listing
    assert target.call("memory.map") == regions

    host.tell("store 6")
    event = wire.next_event("breakpoint")
    steps = [target.step(event["thread"]) for _ in addresses[1:]]
    assert [each["frame"]["pc"] for each in (event, *steps)] == addresses
    assert target.step(event["thread"])["frame"]["function"] != "store"
    target.call("session.resume")
    assert (host.answer(), target.hits(), len(points(target))) == ("6", [1], 1)


def test_a_step_into_a_probe_and_a_call_through_it_count_as_with_a_trap(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    work, stories = target.address("work"), []
    for mechanism in ("trap", "probe"):
        counter = target.break_at(work, mechanism=mechanism, **COUNT)
        target.break_at(work, temporary=True)
        host.tell("work 5")
        thread = wire.next_event("breakpoint")["thread"]
        until(lambda: mechanism == "trap" or points(target), "the probe to come back")  # noqa: B023
        story = [target.step(thread)["frame"]["pc"] for _ in range(40)]
        assert work in story
        called = target.call("thread.call", thread=thread, function="work", arguments=["8"])
        story += [called["value"], target.hits(), target.step(thread, "out")["frame"]["pc"]]
        target.call("session.resume")
        assert (host.answer(), target.hits()) == ("0 wrong", [5])
        stories.append(story)
        clear(target, counter)
    assert stories[0] == stories[1]


@ON_X86_64
@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_a_probe_gives_way_to_a_breakpoint_under_its_jump_and_comes_back(
    start_host, wire, mechanism
):
    host = start_host()
    target = host.attach(wire)
    first, second = (each["address"] for each in instructions(target, "store")[:2])
    probe_at(target, first, **COUNT)
    inner = target.break_at(second, mechanism=mechanism, suspend="none")
    assert (host.ask("store 1"), target.hits(), points(target)) == ("1", [1, 1], [])
    clear(target, inner)
    until(lambda: points(target), "the probe to come back")
    assert (host.ask("store 2"), target.hits()) == ("2", [2])


def test_a_profile_leaves_samples_in_a_trampoline_unnamed(start_host, wire):
    host = start_host()
    probe_at(host.attach(wire), "work", **COUNT)
    number = wire.call("profile.start", pid=host.pid, frequency=997)["profile"]
    assert host.ask("work 40000000") == "0 wrong"
    profile = wire.call("profile.stop", profile=number)
    tops = [profile["frames"][each["frames"][0]] for each in profile["stacks"]]
    assert any(not top.keys() & {"function", "moduleName"} for top in tops)


def test_a_write_under_a_jump_takes_effect(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    probe_at(target, site := target.address("peek"), condition=NEVER)
    target.call("memory.write", address=site, data=CPU.return_7)
    assert host.ask("peek 1") == "7"
    target.call("session.detach")
    until(lambda: is_free(host.pid))
    assert raw_memory(host.pid, site, len(CPU.return_7)) == CPU.return_7
