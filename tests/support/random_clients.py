"""A state machine: several clients do whatever they like to one `ledger.c`, which must not notice.

The target's timing is not ours to repeat, so no draw depends on it: a rule draws a number, and
takes it modulo the threads or breakpoints that there are. For the same reason nothing is shrunk.
"""

import sys
from dataclasses import dataclass, field
from itertools import count

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from support.cpu import CPU
from support.debuggee import proc_status, until
from support.ledger import Ledger
from support.programs import line_of
from support.wire import Wire, WireError, dial

FUNCTIONS = ("mix", "descend", "awkward", "calculate", "enter", "on_signal", "usleep", "never")
LABELS = ("at_rep", "at_pushf", "at_popf", "at_syscall", "at_call", "at_add")
LINES = [{"file": "ledger.c", "line": line_of("ledger.c", each)} for each in ("recursion", "loop")]
NO_SUCH_ID = 4_000_000_000
MOMENT = 0.02
GONE = ("THREAD_NOT_ALIVE",)

clients = st.integers(0, 2)
picks = st.integers(0, 11)
policies = st.sampled_from(["all", "thread", "none"])
places = st.sampled_from([{"function": name} for name in FUNCTIONS + LABELS] + LINES)
conditions = st.sampled_from(
    [None, None, "latest % 2", "total < 0", f"${CPU.argument} == 3", "*(int *)0"]
)
waits = st.sampled_from([{}, {"wait": True, "timeout": MOMENT}])


@dataclass
class Member:
    wire: Wire
    breakpoints: dict[int, bool] = field(default_factory=dict)
    """Whether each is temporary."""
    watchpoints: list[int] = field(default_factory=list)
    cleared: dict[int, int] = field(default_factory=dict)
    """How many events had arrived when each breakpoint was cleared."""
    checked: int = 0


class RandomClients(RuleBasedStateMachine):
    def __init__(self, server, failures):
        super().__init__()
        self.failures = failures
        self.server = server
        self.ledger = Ledger()
        self.bystander = Wire(dial(server.address))
        self.members = {}
        self.signals_sent = 0
        self.story = []

    def member(self, client):
        if client not in self.members:
            self.story.append(f"{client} joins")
            self.members[client] = member = Member(Wire(dial(self.server.address)))
            member.wire.call(
                "session.attach", pid=self.ledger.pid, suspend=client == 0, probes=True
            )
        return self.members[client]

    def call(self, client, method, *allowed, **params):
        """The result, or None for one of the `allowed` refusals."""
        wire = self.member(client).wire
        self.story.append(f"{client} {method} {params}")
        try:
            return wire.call(method, **params)
        except WireError as error:
            self.story[-1] += f" {error.name}"
            if error.name not in allowed:
                raise
            return None
        finally:
            self.check_events()

    def threads(self, client):
        return self.call(client, "thread.list")["threads"]

    def thread(self, client, pick):
        """The main thread, which only waits, is the least likely."""
        threads = self.threads(client)
        return threads[(pick + 1) % len(threads)]

    def suspended_thread(self, client, pick):
        thread = self.thread(client, pick)["thread"]
        self.call(client, "thread.suspend", "THREAD_SUSPENDED", "TIMEOUT", *GONE, thread=thread)
        return thread

    def place(self, client, place):
        if place.get("function") not in LABELS:
            return place
        [symbol] = self.call(client, "symbol.lookup", name=place["function"])["symbols"]
        return {"address": symbol["address"]}

    @rule(
        client=clients,
        place=places,
        mechanism=st.sampled_from(["auto", "trap", "hardware"]),
        suspend=policies,
        condition=conditions,
        extra=st.sampled_from(
            [{}, {}, {"temporary": True}, {"ignore": 5}, {"collect": ["total"]}, {"log": "{total}"}]
        ),
    )
    def set_breakpoint(self, client, place, extra, **params):
        params |= self.place(client, place) | extra
        if made := self.call(client, "breakpoint.set", "DUPLICATE", "NO_HARDWARE_SLOT", **params):
            assert made["addresses"], made
            self.members[client].breakpoints[made["breakpoint"]] = made["temporary"]

    @rule(
        client=clients,
        place=places,
        purpose=st.sampled_from(
            [
                {"condition": "total < 0"},
                {"condition": "latest % 64 == 1", "suspend": "thread"},
                {"condition": "rounds[latest & 1] < 0"},
                {"ignore": 1 << 30},
                {"ignore": 40},
                {"condition": "latest % 8 == 1", "suspend": "none", "collect": ["total"]},
            ]
        ),
    )
    def set_probe(self, client, place, purpose):
        params = self.place(client, place) | purpose | {"mechanism": "probe"}
        if made := self.call(client, "breakpoint.set", "DUPLICATE", "INVALID_LOCATION", **params):
            self.members[client].breakpoints[made["breakpoint"]] = False

    @rule(client=clients, pick=picks, change=st.sampled_from(["clear", "enable", "disable"]))
    def change_breakpoint(self, client, pick, change):
        member = self.member(client)
        if not member.breakpoints:
            return
        number = list(member.breakpoints)[pick % len(member.breakpoints)]
        fired = ["NOT_FOUND"] if member.breakpoints[number] else []
        if change == "clear":
            self.call(client, "breakpoint.clear", *fired, breakpoint=number)
            del member.breakpoints[number]
            member.cleared[number] = len(member.wire.events)
        else:
            params = {"breakpoint": number, "enabled": change == "enable"}
            self.call(client, "breakpoint.update", "NO_HARDWARE_SLOT", *fired, **params)

    @rule(
        client=clients,
        expression=st.sampled_from(["total", "latest", "rounds[1]", "rounds", "untouched"]),
        mode=st.sampled_from(["read", "write", "access"]),
        suspend=policies,
        condition=conditions,
    )
    def set_watchpoint(self, client, **params):
        if made := self.call(client, "watchpoint.set", "DUPLICATE", "NO_HARDWARE_SLOT", **params):
            self.members[client].watchpoints.append(made["watchpoint"])

    @rule(client=clients)
    def clear_watchpoint(self, client):
        if watchpoints := self.member(client).watchpoints:
            self.call(client, "watchpoint.clear", watchpoint=watchpoints.pop(0))

    @rule(client=clients)
    def suspend_all(self, client):
        unstopped = self.call(client, "session.suspend")["unstopped"]
        running = [each["thread"] for each in self.threads(client) if not each["suspended"]]
        assert set(running) <= set(unstopped)

    @rule(client=clients, times=st.integers(1, 4), wait=waits)
    def resume_all(self, client, times, wait):
        for _ in range(times):
            self.call(client, "session.resume", "TIMEOUT", **wait)

    @rule(client=clients, pick=picks, wait=waits)
    def suspend_or_resume_one(self, client, pick, wait):
        thread = self.thread(client, pick)
        if thread["suspended"]:
            self.call(client, "thread.resume", "TIMEOUT", thread=thread["thread"], **wait)
        else:
            self.suspended_thread(client, pick)

    @rule(
        client=clients,
        pick=picks,
        mode=st.sampled_from(["into", "over", "out"]),
        unit=st.sampled_from(["instruction", "line"]),
        count=st.sampled_from([1, 1, 3, 40]),
        others=st.sampled_from(["run", "stay"]),
        wait=waits,
    )
    def step(self, client, pick, wait, **params):
        thread = self.suspended_thread(client, pick)
        # NOT_AVAILABLE: the only frame of a new thread has nowhere to step out to.
        allowed = ("TIMEOUT", "THREAD_NOT_SUSPENDED", "NOT_AVAILABLE", *GONE)
        self.call(client, "thread.step", *allowed, thread=thread, **params, **wait)

    @rule(client=clients, pick=picks, place=places, wait=waits)
    def run_to(self, client, pick, place, wait):
        params = {"thread": self.suspended_thread(client, pick), **self.place(client, place)}
        allowed = ("TIMEOUT", "THREAD_NOT_SUSPENDED", *GONE)
        self.call(client, "thread.runTo", *allowed, **params, **wait)

    @rule(
        client=clients,
        pick=st.none() | picks,
        mode=st.sampled_from(["off", "into", "over", "out"]),
        suspend=policies,
    )
    def set_step_mode(self, client, pick, mode, suspend):
        thread = None if pick is None else self.thread(client, pick)["thread"]
        self.call(client, "event.setMode", kind="step", enabled=True, suspend=suspend)
        self.call(client, "thread.setStepMode", *GONE, thread=thread, mode=mode)

    @rule(
        client=clients,
        kind=st.sampled_from(["threadStart", "threadEnd", "fork", "syscall", "methodExit"]),
        enabled=st.booleans(),
        suspend=policies,
    )
    def set_event_mode(self, client, kind, **params):
        chosen = {"functions": ["descend"]} if kind == "methodExit" else {}
        self.call(client, "event.setMode", kind=kind, **params, **chosen)

    @rule(client=clients, variables=st.booleans())
    def dump_stacks(self, client, variables):
        workers = [each["thread"] for each in self.threads(client)[1:4]]
        for stack in self.call(client, "stack.dump", variables=variables)["threads"]:
            assert "trampoline" not in [frame["kind"] for frame in stack["frames"]], stack
            if stack["thread"] in workers:
                assert "work" in [frame.get("function") for frame in stack["frames"]], stack

    @rule(client=clients, pick=st.none() | st.integers(0, 4), suspend=policies)
    def send_signal(self, client, pick, suspend):
        """To the process, or to a thread that lives long enough to get it."""
        thread = None if pick is None else self.threads(client)[pick]["thread"]
        self.call(client, "signal.setPolicy", signal="SIGRTMIN", suspend=suspend)
        self.call(client, "signal.send", signal="SIGRTMIN", thread=thread)
        self.call(client, "signal.send", signal="SIGWINCH", thread=thread)
        self.signals_sent += 1

    @rule(
        client=clients,
        mistake=st.sampled_from(
            [
                ("INVALID_THREAD", "thread.suspend", {"thread": NO_SUCH_ID}),
                ("INVALID_THREAD", "thread.step", {"thread": NO_SUCH_ID, "mode": "over"}),
                ("INVALID_THREAD", "session.resume", {"except": [NO_SUCH_ID]}),
                ("NOT_FOUND", "breakpoint.clear", {"breakpoint": NO_SUCH_ID}),
                ("NOT_FOUND", "watchpoint.clear", {"watchpoint": NO_SUCH_ID}),
                ("INVALID_ADDRESS", "breakpoint.set", {"address": 8}),
                ("INVALID_ENVIRONMENT", "session.suspend", {"session": NO_SUCH_ID}),
                ("BAD_EXPRESSION", "breakpoint.set", {"function": "mix", "condition": "("}),
            ]
        ),
    )
    def make_a_mistake(self, client, mistake):
        name, method, params = mistake
        self.member(client).wire.fails(name, method, **params)

    @rule(client=clients)
    def read_code(self, client):
        address, code = min(self.ledger.code.items())
        assert self.call(client, "memory.read", address=address, size=len(code))["data"] == code

    @rule(client=clients)
    def list_points(self, client):
        listed = {
            each["breakpoint"] for each in self.call(client, "breakpoint.list")["breakpoints"]
        }
        made = {n: brief for m in self.members.values() for n, brief in m.breakpoints.items()}
        assert {n for n, brief in made.items() if not brief} <= listed <= made.keys()
        for function in self.call(client, "probe.list")["functions"]:
            assert all(made.keys() >= {*each["breakpoints"]} for each in function["points"])
        watched = self.call(client, "watchpoint.list")["watchpoints"]
        assert {each["watchpoint"] for each in watched} == {
            number for member in self.members.values() for number in member.watchpoints
        }

    @rule(client=clients)
    def look_at_suspended_threads(self, client):
        def registers():
            return [self.call(client, "register.read", thread=each)["values"] for each in held]

        held = [each["thread"] for each in self.threads(client) if each["suspended"]]
        before = registers()
        # Parking takes a thread from one stop to another, through the kernel alone.
        until(lambda: all(proc_status(each, "State") == "t" for each in held))
        assert registers() == before
        assert not any(each[CPU.flags] & CPU.step_flag for each in before), (
            "a client sees our trap flag"
        )

    @rule(client=clients, politely=st.booleans())
    def leave(self, client, politely):
        if client not in self.members:
            return
        if politely:
            self.call(client, "session.detach")
        self.story.append(f"{client} hangs up")
        self.members.pop(client).wire.close()
        until(lambda: self.clients_known() == len(self.members), "the client to be missed")
        if not self.members:
            self.ledger.await_release()

    def clients_known(self):
        sessions = self.bystander.call("session.list")["sessions"]
        return sum(len(each["clients"]) for each in sessions if each["pid"] == self.ledger.pid)

    def check_events(self):
        for member in self.members.values():
            events = member.wire.events
            for index in range(member.checked, len(events)):
                event = events[index]
                assert index == 0 or event["seq"] > events[index - 1]["seq"], event
                assert event["kind"] != "exit", event
                assert event["kind"] != "detach" or event["reason"] == "requested", event
                assert event["kind"] != "signal" or event["name"] == "SIGRTMIN", event
                for number in event.get("breakpoints", ()):
                    assert index < member.cleared.get(number, index + 1), event
            member.checked = len(events)

    def teardown(self):
        try:
            with self.ledger, self.bystander:
                for member in self.members.values():
                    member.wire.close()
                # Hypothesis calls this in a `finally`.
                if isinstance(failure := sys.exception(), Exception):
                    raise failure
                self.ledger.finish(self.signals_sent)
            assert "Traceback" not in self.server.log
        except Exception as error:
            error.add_note("\n".join(["The calls were:", *self.story, self.server.log]))
            self.failures.append(error)
            raise


def run_random_clients(server, *, first_seed, examples, steps):
    """Returns how many programs it ran."""
    runs, failures = count(), []

    @seed(first_seed)
    def machine():
        next(runs)
        return RandomClients(server, failures)

    options = settings(
        max_examples=examples,
        stateful_step_count=steps,
        phases=[Phase.generate],
        derandomize=False,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    try:
        run_state_machine_as_test(machine, settings=options)
    except Exception:
        if not failures:
            raise
    # Hypothesis tries to repeat a failure, and if it cannot, reports only that.
    if failures:
        raise failures[0]
    return next(runs)
