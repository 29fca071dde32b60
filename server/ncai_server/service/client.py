"""What the service knows of one client."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ncai_server.service.access import Capabilities, Peer
from ncai_server.service.calls import Call, Calls
from ncai_server.service.feed import Feed
from ncai_server.service.liveness import Heartbeat
from ncai_server.service.loop import Loop
from ncai_server.service.output import Output


@dataclass(slots=True)
class Standing:
    """What a client may hold, and what it does hold, on its connection or in one session."""

    potential: Capabilities = frozenset()
    held: Capabilities = frozenset()

    def copy(self) -> "Standing":
        return Standing(self.potential, self.held)


class Client:
    def __init__(
        self, client_id: int, loop: Loop, output: Output, start: "Callable[[Client, Call], None]"
    ) -> None:
        self.id = client_id
        self.output = output
        self.calls = Calls(loop, output, partial(start, self))
        self.name: str | None = None
        self.peer = Peer(client_id, "unknown")
        self.authenticated = False
        self.standing = Standing()
        """Outside any session; each one that it opens or joins starts with a copy."""
        self.sessions: dict[int, Standing] = {}
        self.default_session: int | None = None
        self.feeds: dict[int, Feed] = {}
        """One for each of its sessions."""
        self.behind = False
        self.slowing: set[int] = set()
        """The tracers, by pid, that have been told to wait for it."""
        self.overflow = "slow"
        self.heartbeat = Heartbeat()
        self.grace = 0.0
        self.resume_token: str | None = None
        self.away = False
        self.overrun = False
        """More is waiting for it than may be either kept or dropped."""
        self.gone = False
        """It is lost for good, or another connection has taken its place."""
        self.hang_up: Callable[[], None] = lambda: None

    def take_over(self, former: "Client") -> None:
        self.id, self.name, self.standing = former.id, former.name, former.standing
        self.default_session, self.overflow = former.default_session, former.overflow
        self.grace, self.resume_token = former.grace, former.resume_token
        self.output.paths = former.output.paths
        self.sessions, former.sessions = former.sessions, {}
        self.feeds, former.feeds = former.feeds, {}
        self.slowing, former.slowing = former.slowing, set()
        for feed in self.feeds.values():
            feed.output = self.output

    def admit(self, capabilities: Capabilities) -> None:
        self.authenticated = True
        self.standing = Standing(capabilities, capabilities)
