"""A client's standing in one session."""

from dataclasses import dataclass, field
from typing import Any, Self

from ncai_protocol.schema import contract
from ncai_server.control.method_choices import Choice
from ncai_server.control.reports import Policy

# Past the cache, which would keep every schema in a tracer that needs none.
_KINDS = contract.__wrapped__().event_kinds
_STARTS_WITH = [name for name, kind in _KINDS.items() if kind.subscribed]


def default_policy(kind: str) -> Policy:
    return Policy.ALL if kind in ("step", "framePop") else Policy.NONE


class Subscriptions:
    """For each kind that the client gets, what it suspends."""

    def __init__(self) -> None:
        self.batch = False
        self.series: frozenset[str] = frozenset()
        """The kinds that it takes as `session.series`."""
        self.syscalls: frozenset[str] | None = None
        """The only ones that it wants."""
        self.methods: dict[str, Choice] = {}
        """For `methodEntry` and `methodExit`."""
        self._general = {kind: default_policy(kind) for kind in _STARTS_WITH}
        self._by_thread: dict[tuple[str, int | None], Policy | None] = {}

    def get(self, kind: str, thread: int | None) -> Policy | None:
        return self._by_thread.get((kind, thread), self._general.get(kind))

    def wants(self, kind: str) -> bool:
        for_a_thread = (policy for (own, _), policy in self._by_thread.items() if own == kind)
        return kind in self._general or any(for_a_thread)

    def suspends(self, kind: str) -> bool:
        """For any thread."""
        for_a_thread = [policy for (own, _), policy in self._by_thread.items() if own == kind]
        policies = {self._general.get(kind), *for_a_thread}
        return not policies <= {None, Policy.NONE}

    def replace(self, kinds: list[str]) -> None:
        self._general = {kind: self._general.get(kind, default_policy(kind)) for kind in kinds}
        self._by_thread.clear()

    def set(self, kind: str, thread: int | None, policy: Policy | None) -> None:
        if thread is not None:
            self._by_thread[kind, thread] = policy
            return
        self._by_thread = {key: own for key, own in self._by_thread.items() if key[0] != kind}
        if policy is None:
            self._general.pop(kind, None)
        else:
            self._general[kind] = policy

    def forget_thread(self, thread: int) -> None:
        self._by_thread = {key: own for key, own in self._by_thread.items() if key[1] != thread}

    def inherit(self, parent: Self) -> None:
        self.batch, self._general = parent.batch, dict(parent._general)
        self.series = parent.series
        self.syscalls, self.methods = parent.syscalls, dict(parent.methods)

    def to_wire(self) -> list[dict[str, Any]]:
        general = [
            {"kind": kind, "enabled": True, "suspend": self._general[kind]}
            for kind in _KINDS
            if kind in self._general
        ]
        return general + [
            {"kind": kind, "enabled": bool(policy), "thread": thread, "suspend": policy or "none"}
            for (kind, thread), policy in self._by_thread.items()
        ]


@dataclass(eq=False, slots=True)
class Member:
    id: int
    name: str | None
    control: bool
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    step_modes: dict[int | None, str] = field(default_factory=dict)
    """By thread; under None, for the threads that have none of their own."""

    def step_mode(self, thread: int) -> tuple[str, Policy] | None:
        mode = self.step_modes.get(thread) or self.step_modes.get(None, "off")
        policy = None if mode == "off" else self.subscriptions.get("step", thread)
        return (mode, policy) if policy else None

    def wants_syscall(self, thread: int, names: frozenset[str] | None) -> bool:
        chosen = self.subscriptions.syscalls
        subscribed = self.control and self.subscriptions.get("syscall", thread) is not None
        return subscribed and (names is None or chosen is None or not chosen.isdisjoint(names))

    def forget_thread(self, thread: int) -> None:
        """The kernel may give its id to another."""
        self.step_modes.pop(thread, None)
        self.subscriptions.forget_thread(thread)
