"""Puts `ledger.c` in the thick of being debugged."""


def raise_storm(target):
    """From suspended: threads hit a breakpoint and a watchpoint, and two are in mid-step."""
    _, traced, stepped, *_ = (thread["thread"] for thread in target.threads())
    target.break_at("enter", suspend="none")
    latest = target.address("latest")
    target.call("watchpoint.set", address=latest, size=8, mode="write", suspend="none")
    target.call("event.setMode", kind="step", enabled=True, suspend="none")
    target.call("thread.setStepMode", thread=traced, mode="into")
    target.call("thread.step", thread=stepped, mode="over", count=1_000_000, others="run")
    for kind in ("breakpoint", "watchpoint", "step"):
        target.wire.next_event(kind)
