"""Lets connections in, and bounds what those who are not yet in can cost.

They are counted apart from the clients, so that strangers can never use up the clients' places.
"""

import contextlib
import logging
from collections.abc import Iterator

import trio

from ncai_protocol.errors import Code, RpcError
from ncai_server.service.access import EVERYTHING, Capabilities, Peer, Tokens
from ncai_server.service.audit import Audit
from ncai_server.service.client import Client
from ncai_server.service.options import Options

log = logging.getLogger(__name__)

_MOST_WAITING = 256
_MOST_REFUSALS = 10


class Door:
    def __init__(self, options: Options, audit: Audit | None) -> None:
        self._tokens = Tokens(options.token, options.read_only_token)
        self._limits = options.limits
        self._audit = audit
        self._waiting: dict[Peer, trio.CancelScope] = {}
        """The oldest first."""
        self._inside: set[Peer] = set()

    @contextlib.contextmanager
    def visit(self, peer: Peer) -> Iterator[None]:
        """Spans a connection, and ends it unless it is let in soon enough."""
        if len(self._waiting) >= _MOST_WAITING:
            # An honest client is in after a round trip or two, so the oldest is least likely one.
            self._waiting.pop(next(iter(self._waiting))).cancel()
        with trio.move_on_after(self._limits.auth_seconds) as scope:
            self._waiting[peer] = scope
            try:
                if peer.trusted and len(self._inside) < self._limits.connections:
                    self._let_in(peer, EVERYTHING)
                yield
            finally:
                self._waiting.pop(peer, None)
                if peer in self._inside:
                    self._inside.remove(peer)
                    self._note("disconnected", peer)
        if scope.cancelled_caught:
            self.turn_away(peer, "it was not let in within the time allowed")

    def rights(self, client: Client, token: str | None) -> Capabilities:
        if client.peer.trusted:
            return EVERYTHING
        if client.peer.refusals >= _MOST_REFUSALS:
            raise RpcError(Code.UNAUTHENTICATED, "too many refusals on this connection")
        return self._tokens.grant(token)

    def admit(self, client: Client, granted: Capabilities) -> None:
        if len(self._inside) >= self._limits.connections:
            raise RpcError(
                Code.LIMIT_EXCEEDED,
                f"the server has {self._limits.connections} clients, which is its limit;"
                " see --max-connections",
            )
        self._let_in(client.peer, granted)
        client.admit(granted)

    def refuse(self, client: Client, method: str, error: RpcError) -> None:
        """Records what a client that is not in was refused; only so often, for the logs' sake."""
        peer = client.peer
        peer.refusals += 1
        if peer.refusals <= _MOST_REFUSALS:
            log.warning("client %d at %s is refused: %.200s", client.id, peer.origin, error.message)
            self._note("refused", peer, method=method[:60], error=error.code.name)

    def turn_away(self, peer: Peer, reason: str) -> None:
        log.warning("closed a connection from %s: %s", peer.origin, reason)
        self._note("refused", peer, reason=reason)

    def _let_in(self, peer: Peer, granted: Capabilities) -> None:
        if (scope := self._waiting.pop(peer, None)) is not None:
            scope.deadline = float("inf")
        self._inside.add(peer)
        peer.granted = granted
        self._note("connected", peer)

    def _note(self, event: str, peer: Peer, **fields: str) -> None:
        if self._audit is not None:
            self._audit.note(event, fields | peer.describe())
