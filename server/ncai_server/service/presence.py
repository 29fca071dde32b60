"""Clients come, go, and within their grace period come back."""

import hashlib
import hmac
import logging
import secrets
from functools import partial
from typing import Any

import trio

from ncai_protocol.errors import Code, RpcError
from ncai_server.service.access import Capabilities
from ncai_server.service.client import Client
from ncai_server.service.loop import Loop
from ncai_server.service.sessions import Sessions

log = logging.getLogger(__name__)

Wire = dict[str, Any]

_MOST_AWAY = 256


class Presence:
    def __init__(self, loop: Loop, sessions: Sessions) -> None:
        self._loop = loop
        self._sessions = sessions
        self._resumable: dict[Client, bytes] = {}
        """With the digests of their tokens."""
        self._away: dict[Client, trio.CancelScope] = {}

    def arrive(self, client: Client) -> None:
        self._sessions.welcome(client)

    def depart(self, client: Client) -> None:
        """Its connection has ended."""
        if client.gone:
            return
        if not client.grace or client.overrun:
            self._expire(client)
            return
        log.info("client %d is away, and has %g s to come back", client.id, client.grace)
        client.behind, client.away = False, True
        client.hang_up = partial(self._loop.defer, partial(self._expire, client))
        self._away[client] = self._loop.after(client.grace, client.hang_up)
        self._sessions.hold_events(client)
        if len(self._away) > _MOST_AWAY:
            self._expire(next(iter(self._away)))

    def find(self, token: str, newcomer: Client, rights: Capabilities) -> Client:
        """The client whose place one with those rights may take. It changes nothing."""
        if newcomer.sessions or len(newcomer.calls.in_flight) > 1:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT, "`resume` must come before a connection's other calls"
            )
        offered = _digest(token)
        found = [c for c, own in self._resumable.items() if hmac.compare_digest(own, offered)]
        if not found:
            raise RpcError(
                Code.NOT_FOUND, "no client has this resume token, or its grace period is over"
            )
        # Fewer rights will not do either: its breakpoints would stop threads for an observer.
        if not found[0].standing.potential <= rights:
            raise RpcError(
                Code.ACCESS_DENIED, "the client to resume had more rights than this connection"
            )
        return found[0]

    def _resume(self, client: Client, former: Client) -> None:
        if client is former:
            return
        log.info("client %d is back, on connection %d", former.id, client.id)
        former.gone = True
        if former in self._away:
            self._away.pop(former).cancel()
        else:
            former.hang_up()  # Its link has died unnoticed.
        self._sessions.hold_events(former)
        self._resumable[client] = self._resumable.pop(former)
        self._sessions.replace(former, client)

    def negotiate(self, client: Client, params: Wire, former: Client | None) -> Wire:
        """Takes up the terms in a `server.hello`, and returns its share of the result."""
        result: Wire = {}
        if former is not None:
            self._resume(client, former)
            result["sessions"] = sorted(client.sessions)
            if client.default_session in client.sessions:
                result["session"] = client.default_session
        client.grace = params.get("grace", client.grace)
        client.overflow = params.get("overflow", client.overflow)
        if not client.grace:
            self._resumable.pop(client, None)
            client.resume_token = None
        elif client.resume_token is None:
            client.resume_token = secrets.token_urlsafe(32)
            self._resumable[client] = _digest(client.resume_token)
        if "heartbeat" in params:
            client.heartbeat.expect(params["heartbeat"])
        self._sessions.throttle(client)
        return result | ({"resumeToken": client.resume_token} if client.resume_token else {})

    def _expire(self, client: Client) -> None:
        if client.gone:
            return
        client.gone = True
        self._resumable.pop(client, None)
        if timer := self._away.pop(client, None):
            log.info("client %d has not come back", client.id)
            timer.cancel()
        self._sessions.lose(client)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
