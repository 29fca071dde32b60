"""What the service knows of one client."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ncai_server.service.access import Capabilities
from ncai_server.service.calls import Call, Calls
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
        self.authenticated = False
        self.standing = Standing()
        """Outside any session; each one that it opens or joins starts with a copy."""
        self.sessions: dict[int, Standing] = {}
        self.default_session: int | None = None
        self.behind = False

    def admit(self, capabilities: Capabilities) -> None:
        self.authenticated = True
        self.standing = Standing(capabilities, capabilities)
