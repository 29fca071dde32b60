"""Inserts and removes probes while threads run through them."""

import random

from support.probe_host import COUNT, NEVER, clear, probe_at

KINDS = (
    {"condition": NEVER},
    {"condition": "n == -77 && factor != 3"},
    {"condition": "*(long *)((char *)&factor + (n < 0)) != 3"},
    {"condition": "n == 7", "suspend": "none", "collect": ["n"]},
    {"condition": "n == 7", "suspend": "none", "overflow": "drop"},
    COUNT,
)


def churn(host, wire, times, seed):
    """Fails unless the program is right, and as it was. Returns how many probes it has had."""
    choose = random.Random(seed)
    host.ask("spin 8")
    host.remember()
    target = host.attach(wire)
    points = set()
    for turn in range(times):
        # With a second one the memory stays and is used again. Without, each maps its own.
        if turn % 20 == 3:
            other = probe_at(target, "peek", **COUNT)
        made = probe_at(target, "work", **choose.choice(KINDS))
        functions = target.call("probe.list")["functions"]
        points |= {each["points"][0]["point"] for each in functions if each["function"] == "work"}
        clear(target, made, *([other] if turn % 20 == 19 else []))
    assert not target.events("signal", "lost", "debugOutput")
    for hit in target.events("breakpoint"):
        assert hit["suspended"] == "none"
        assert [each["value"] for each in hit.get("collected", ())] in ([], [7])
    target.call("session.detach")
    host.assert_as_before()
    assert host.rest()
    return len(points)
