"""Clients that do not read, and targets that have much to say."""

import pytest

from support.debuggee import Debuggee, proc_status, until
from support.ledger import Ledger
from support.storm import raise_storm

FLOOD = 200_000_000
MEGABYTE = 1024


def join(wire, target, **hello):
    wire.hello = wire.call("server.hello", **hello)
    return Debuggee(wire, wire.call("session.attach", session=target.session))


def watch_quietly(wire, target):
    watcher = join(wire, target)
    watcher.call("event.subscribe", kinds=[])
    return watcher


def latest(watcher):
    return watcher.wire.call("session.attach", session=watcher.session)["seq"]


def await_stall(watcher):
    def stalled():
        seq = latest(watcher)
        watcher.fails("TIMEOUT", "session.wait", timeout=0.3)
        return latest(watcher) == seq

    until(stalled)


@pytest.fixture
def growth(server):
    """Gives a function for the most MiB by which the service or a target's tracer has grown."""

    def start(target):
        pids = (server.pid, proc_status(target.pid, "TracerPid"))
        for pid in pids:
            with open(f"/proc/{pid}/clear_refs", "w") as file:
                file.write("5")
        before = {pid: int(proc_status(pid, "VmRSS")) for pid in pids}
        return lambda: max(int(proc_status(p, "VmHWM")) - before[p] for p in pids) / MEGABYTE

    return start


def accounted(target, kind):
    return len(target.events(kind)) + sum(event["count"] for event in target.events("lost"))


@pytest.mark.parametrize("who", ["dropper", "observer", "away"])
def test_a_flood_runs_past_a_client_that_may_not_slow_it(launch, connect, growth, who):
    target = launch("/usr/bin/head", "-c", FLOOD, "/dev/zero")
    target.call("event.subscribe", kinds=[])
    terms = {"dropper": {"overflow": "drop"}, "away": {"overflow": "drop", "grace": 60}}
    idler = join(connect(), target, **terms.get(who, {}))
    if who == "observer":
        idler.call("capability.relinquish", capabilities=["control"])
    idler.call("event.subscribe", kinds=["consoleOutput", "exit"])
    if who == "away":
        idler.wire.close()
    grown, first = growth(target), latest(target)
    ending = target.run()
    assert (ending["exitCode"], grown() < 48) == (0, True)

    if who == "away":
        secret, idler.wire = idler.wire.hello["resumeToken"], connect()
        idler.wire.call("server.hello", resume=secret, grace=0)
        idler.wire.call("session.attach", session=target.session, after=0)
    assert idler.wire.next_event("exit") == ending
    assert idler.events("lost")
    # Between the two there were only the output, a `resume` and a `threadEnd`.
    assert accounted(idler, "consoleOutput") == ending["seq"] - first - 3
    numbers = [event["seq"] for event in idler.events()]
    assert numbers == sorted(set(numbers))


def test_a_slowing_client_that_is_away_holds_the_flood_and_loses_nothing(launch, connect, growth):
    size = 50_000_000
    target = launch("/usr/bin/head", "-c", size, "/dev/zero")
    target.call("event.subscribe", kinds=[])
    first = join(connect(), target, grace=60)
    grown = growth(target)
    target.call("session.resume")
    await_stall(target)
    first.wire.close()
    await_stall(target)
    assert grown() < 48
    second = Debuggee(connect(), first.description)
    second.wire.call("server.hello", resume=first.wire.hello["resumeToken"], grace=0)
    second.wire.call("session.attach", session=target.session, after=0)
    second.wire.next_event("exit")
    assert (len(second.output()), second.events("lost")) == (size, [])


def test_a_console_that_waits_for_a_client_flows_again_when_it_is_lost(launch, connect):
    target = launch("/usr/bin/head", "-c", 50_000_000, "/dev/zero")
    watcher = watch_quietly(connect(), target)
    target.call("session.resume")
    await_stall(watcher)
    target.wire.close()
    assert watcher.call("session.wait", kinds=["exit"])["event"]["exitCode"] == 0


WORDY = ["index" + " " * 4000]
"""It is the value's name too, so that fewer hits fill the buffers."""


@pytest.mark.parametrize("overflow", ["slow", "drop"])
def test_a_breakpoint_at_full_speed_is_accounted_for(start, attach, connect, growth, overflow):
    process = start("spinners", 2)
    idler = attach(process, connect())
    idler.wire.call("server.hello", overflow=overflow)
    watcher = watch_quietly(connect(), idler)
    idler.break_at("tick", suspend="none", collect=WORDY)
    grown = growth(idler)
    watcher.call("session.resume")
    if overflow == "slow":
        await_stall(watcher)
    else:
        until(lambda: watcher.hits()[0] > 4000)
    stop = watcher.call("session.suspend")["event"]
    assert grown() < 48
    while idler.wire.next_event("suspend")["seq"] != stop["seq"]:
        pass
    hits = idler.hits()[0]
    assert accounted(idler, "breakpoint") == hits
    assert bool(idler.events("lost")) == (overflow == "drop")
    watcher.call("session.detach", all=True)
    assert process.communicate("\n")[0] == "0 wrong\n"


def test_threads_that_wait_for_a_client_run_again_when_it_is_lost(attach, connect):
    with Ledger(pause=0) as ledger:
        idler = attach(ledger, connect())
        watcher = watch_quietly(connect(), idler)
        idler.break_at("calculate", suspend="none", collect=["seed" + " " * 2000] * 4)
        raise_storm(idler)
        await_stall(watcher)
        total = watcher.address("total")
        before = watcher.word(total)
        idler.wire.close()
        until(lambda: watcher.word(total) > before + 1000)
        watcher.call("session.detach")
        ledger.finish()


def test_events_that_no_thread_waits_on_do_not_pile_up(launch, connect, growth):
    target = launch("/bin/dd", "of=/dev/null", "bs=1M")
    idler = join(connect(), target)
    idler.call("event.subscribe", kinds=["consoleInput"])
    target.call("session.resume")
    grown = growth(target)
    for _ in range(400):
        target.call("console.write", data=bytes(200_000))
        until(lambda: target.threads()[0].get("syscall") == "read")
    stop = target.call("session.suspend")["event"]
    assert grown() < 48
    assert idler.wire.next_event("suspend") == stop
    assert idler.events("lost")
    assert accounted(idler, "consoleInput") == 400


def test_a_client_that_takes_no_suspending_events_is_dropped_in_the_end(start, attach, connect):
    driver = attach(start("spinners", 1))
    idler = join(connect(), driver, grace=60)
    driver.break_at("tick", collect=WORDY * 10)

    def alone():
        for _ in range(20):
            driver.run()
        return len(driver.wire.call("session.attach", session=driver.session)["clients"]) == 1

    until(alone)
    connect().fails("NOT_FOUND", "server.hello", resume=idler.wire.hello["resumeToken"])
