"""The messages of the socket between the service and one tracer.

Results and events travel beside their message as a *payload*: msgpack that the tracer has encoded
for the client, and that the service forwards without decoding it. Messages take effect in order.

The service hangs up once a tracer has no sessions and no unanswered calls. End-of-file makes a
tracer release whatever it still holds, and exit.
"""

from typing import Any, NamedTuple

# From the service.


class Call(NamedTuple):
    """A validated request that the client's capabilities allow. It gets exactly one `Reply`.

    `session.launch` and `session.attach` with a `session` that the tracer does not hold open one
    under that id, if `params` has no `session`. With `session` in `params` they join it, and are
    INVALID_ENVIRONMENT if it has just closed. `session.list` describes the one session named, to
    any client. Every other method is INVALID_ENVIRONMENT unless the client is in the session.

    `session.openCore` opens one too, in a tracer that holds nothing else.

    `server.diagnose` goes to a tracer that holds nothing, and has no session. So does
    `profile.start`, with a `pid`. Then `profile.result` is answered when that profile ends, and
    `profile.stop` makes it end.

    A join with `resumed` is that of a client that is back, whose events the service has kept.
    A launch with `container` also has `beside`, our pid for that container's main process.
    """

    ticket: int
    client: int
    session: int
    method: str
    params: dict[str, Any]
    """With `u64` as int and `bytes` as bytes; absent parameters stay absent."""
    control: bool
    """Whether the client holds `control`, which a few parameters need."""
    name: str | None = None
    """The client's name, for a call that opens or joins."""


class Cancel(NamedTuple):
    """Answer that call with CANCELLED if it is still waiting."""

    ticket: int


class SetControl(NamedTuple):
    """The client took or gave up `control` in a session."""

    client: int
    session: int
    control: bool


class Throttle(NamedTuple):
    """A client that slows its targets has fallen behind, or caught up. Meanwhile they wait."""

    client: int
    behind: bool


class Lost(NamedTuple):
    """The client is gone for good. It leaves every session, and its calls are answered."""

    client: int


class Ping(NamedTuple):
    """Gets an empty `Reply`, which shows that the loop turns."""

    ticket: int


class Repair(NamedTuple):
    """Undo what a dead tracer's journal lists. Gets an empty `Reply`."""

    ticket: int
    records: list[tuple[int, int, int, bytes]]


class Shutdown(NamedTuple):
    """End every session with a `detach` event, then hang up."""


# From a tracer.


class Reply(NamedTuple):
    """Its payload is the result or, if `failed`, the JSON-RPC error object."""

    ticket: int
    failed: bool


class Event(NamedTuple):
    """Its payload is the event, for `clients`, of whom `batched` take `session.events`."""

    session: int
    seq: int
    clients: list[int]
    batched: list[int]
    vital: bool
    """It suspends, starts a session or ends one, and so is never dropped."""


class Events(NamedTuple):
    """So many events that suspend nothing, up to `seq`. Their threads wait for a slow client."""

    session: int
    seq: int
    total: int
    clients: list[int]
    batched: list[int]
    is_series: bool
    """Its payload is a series. Otherwise it is the events, end to end."""


class Opened(NamedTuple):
    """The tracer holds a new session: the one a call asked for, or a followed child of `parent`."""

    session: int
    pid: int
    parent: int | None
    core: bool = False
    """It is on a core file, so `pid` is no process of today's."""


class Joined(NamedTuple):
    """Precedes the reply to the client's launch or attach, and any event for it."""

    session: int
    client: int


class Left(NamedTuple):
    """Precedes the reply to the client's detach. Its `detach` event follows that reply."""

    session: int
    client: int


class Ended(NamedTuple):
    """The process has exited or is detached. The session stays until its clients leave."""

    session: int
    event: dict[str, Any]
    """Its last."""


class Closed(NamedTuple):
    """The session has no clients left, and is gone."""

    session: int


ToTracer = Call | Cancel | SetControl | Throttle | Lost | Ping | Repair | Shutdown
FromTracer = Reply | Event | Opened | Joined | Left | Ended | Closed | Events
