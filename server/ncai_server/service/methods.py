"""The methods that need no tracer, and are answered at once."""

import platform
from collections.abc import Callable
from functools import cache
from typing import Any

from ncai_protocol import NCAI_VERSION, PROTOCOL, limits, openrpc, validation
from ncai_protocol.errors import Code, RpcError
from ncai_protocol.schema import contract
from ncai_server import arch
from ncai_server.service.access import Capabilities
from ncai_server.service.calls import CANCEL
from ncai_server.service.client import Client, Standing
from ncai_server.service.door import Door
from ncai_server.service.options import Options
from ncai_server.service.paths import PathMappings
from ncai_server.service.presence import Presence
from ncai_server.service.sessions import Session, Sessions

Wire = dict[str, Any]
Handler = Callable[[Client, Session | None, Wire], Wire]


class Methods:
    def __init__(
        self, options: Options, door: Door, sessions: Sessions, presence: Presence
    ) -> None:
        self._presence = presence
        self._options = options
        self._door = door
        self._sessions = sessions
        self.handlers: dict[str, Handler] = {
            "server.hello": self._hello,
            "server.ping": lambda client, session, params: {},
            "server.errorName": _error_name,
            "rpc.discover": lambda client, session, params: openrpc.document(_version()),
            CANCEL: _cancel,
            "register.list": _registers,
            "source.setMappings": _set_mappings,
            "capability.potential": _potential,
            "capability.list": _held,
            "capability.add": self._add,
            "capability.relinquish": self._relinquish,
        }

    def _hello(self, client: Client, session: Session | None, params: Wire) -> Wire:
        rights, former = client.standing.potential, None
        if not client.authenticated:
            rights = self._door.rights(client, params.get("token"))
        if "resume" in params:
            former = self._presence.find(params["resume"], client, rights)
        if not client.authenticated:
            self._door.admit(client, rights)
        terms = self._presence.negotiate(client, params, former)
        client.name = params.get("client", client.name)
        return {
            "version": _version(),
            "protocol": PROTOCOL,
            "ncaiVersion": NCAI_VERSION,
            "arch": platform.machine(),
            "limits": {
                "messageBytes": limits.MESSAGE_BYTES,
                "memoryBytes": limits.MEMORY_BYTES,
                "batchCalls": limits.BATCH_CALLS,
                "nestingDepth": limits.NESTING_DEPTH,
                "requestValues": limits.REQUEST_VALUES,
                "connections": self._options.limits.connections,
                "sessions": self._options.limits.sessions,
                "requests": self._options.limits.requests,
            },
            "clientId": client.id,
            **terms,
        }

    def _add(self, client: Client, session: Session | None, params: Wire) -> Wire:
        standing = _standing(client, session)
        wanted = frozenset(params["capabilities"])
        if beyond := wanted - standing.potential:
            raise RpcError(
                Code.NOT_AVAILABLE,
                f"this client cannot have {', '.join(sorted(beyond))}; see capability.potential",
            )
        return self._hold(client, session, standing.held | wanted)

    def _relinquish(self, client: Client, session: Session | None, params: Wire) -> Wire:
        held = _standing(client, session).held
        return self._hold(client, session, held.difference(params["capabilities"]))

    def _hold(self, client: Client, session: Session | None, held: Capabilities) -> Wire:
        standing = _standing(client, session)
        changed, standing.held = standing.held ^ held, held
        if session is not None and "control" in changed:
            self._sessions.announce_control(session, client)
        return _capabilities(held)


def warm_up() -> None:
    """What the first client would otherwise wait for, if it came for stacks."""
    _version()
    validation.prepare("server.hello", "session.attach", "stack.dump", "session.detach")


def _error_name(client: Client, session: Session | None, params: Wire) -> Wire:
    try:
        return {"name": Code(params["code"]).name}
    except ValueError:
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"{params['code']} is not an error code") from None


def _cancel(client: Client, session: Session | None, params: Wire) -> Wire:
    client.calls.cancel(params["id"])
    return {}


def _registers(client: Client, session: Session | None, params: Wire) -> Wire:
    cpu = arch.find(params["arch"]) if "arch" in params else arch.host()
    return cpu.to_wire()


def _set_mappings(client: Client, session: Session | None, params: Wire) -> Wire:
    client.output.paths = PathMappings(params["mappings"]) if params["mappings"] else None
    return {}


def _potential(client: Client, session: Session | None, params: Wire) -> Wire:
    return _capabilities(_standing(client, session).potential)


def _held(client: Client, session: Session | None, params: Wire) -> Wire:
    return _capabilities(_standing(client, session).held)


def _standing(client: Client, session: Session | None) -> Standing:
    return client.standing if session is None else client.sessions[session.id]


def _capabilities(some: Capabilities) -> Wire:
    in_order = contract().types["Capability"]["enum"]
    return {"capabilities": [name for name in in_order if name in some]}


@cache
def _version() -> str:
    from importlib.metadata import version  # Slow to import, and few connections ask.

    return version("ncai")
