"""Many sessions at once, each with two clients."""

from contextlib import ExitStack

from soak.debugging import attached
from soak.rig import Row, count_harm, kilobytes
from support.debuggee import proc_status
from support.ledger import Ledger

_GOAL_MB = 30


def run(rig):
    def join(ledger):
        # A stop would load debug information, for the line in its event.
        target = stack.enter_context(attached(server, ledger.pid, suspend=False))
        assert target.threads()
        return target

    count = rig.scaled(100, least=2)
    with rig.server() as server, ExitStack() as stack:
        idle = kilobytes(server.pid, "Pss")
        ledgers = [stack.enter_context(Ledger(pause=200_000)) for _ in range(count)]
        sessions = [(ledger, join(ledger), join(ledger)) for ledger in ledgers]
        listed = sessions[0][1].wire.call("session.list")["sessions"]
        clients = sum(len(each["clients"]) for each in listed)
        yield Row(
            "sessions and clients at once",
            f"{len(listed)} and {clients}",
            f"{count} and {2 * count}",
            met=(len(listed), clients) == (count, 2 * count),
        )

        tracers = [int(proc_status(ledger.pid, "TracerPid")) for ledger in ledgers]
        used = sum(kilobytes(pid, "Pss") for pid in (server.pid, *tracers)) - idle
        each = used * 1024 / 1e6 / count
        yield Row(
            "PSS a session, before debug information",
            f"{each:.1f} MB",
            f"under {_GOAL_MB} MB",
            met=each < _GOAL_MB,
        )

        def trial():
            ledger, first, second = sessions.pop()
            first.call("session.suspend")
            stop = first.run_to("enter")
            assert second.wire.next_event("breakpoint")["seq"] == stop["seq"]
            second.call("session.detach", all=True)
            ledger.finish()

        yield count_harm("sessions that then fail to break and detach", count, trial)
