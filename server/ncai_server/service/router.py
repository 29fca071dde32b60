"""The one gate that every request passes: authentication, schema, session, capability."""

from collections.abc import Callable

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.schema import Method
from ncai_protocol.validation import find_method, validate
from ncai_server.service import audit
from ncai_server.service.access import EVERYTHING, require, require_reading
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.diagnosis import Diagnosis
from ncai_server.service.door import Door
from ncai_server.service.errands import Errands
from ncai_server.service.listing import Listing
from ncai_server.service.loop import Loop
from ncai_server.service.methods import Methods
from ncai_server.service.opening import Opening
from ncai_server.service.options import Options
from ncai_server.service.presence import Presence
from ncai_server.service.processes import Processes
from ncai_server.service.profiles import Profiles
from ncai_server.service.sessions import Session, Sessions


class Router:
    def __init__(
        self, loop: Loop, options: Options, door: Door, log: audit.Audit | None, sessions: Sessions
    ) -> None:
        self._door = door
        self._audit = log
        self._most_requests = options.limits.requests
        self._may_overwrite = options.launch
        self._sessions = sessions
        self.presence = Presence(loop, sessions)
        self._at_once = Methods(options, door, sessions, self.presence).handlers
        errands = Errands(loop)
        # With threads of its own, an attach never waits behind other clients' listings.
        opening = Opening(options, sessions, Errands(loop))
        profiles = Profiles(options, sessions, errands, opening)
        self._later: dict[str, Callable[[Client, Call], None]] = {
            "profile.start": profiles.start,
            "profile.stop": profiles.stop,
            "server.processes": Processes(options, sessions, errands).start,
            "server.diagnose": Diagnosis(loop, options, sessions, errands, opening).start,
            "session.launch": opening.launch,
            "session.attach": opening.attach,
            "session.openCore": opening.open_core,
            "session.list": lambda client, call: Listing(loop, sessions, client, call).start(),
        }

    def start(self, client: Client, call: Call) -> None:
        try:
            self._start(client, call)
        except RpcError as error:
            name = call.request.method
            if not client.authenticated:
                self._door.refuse(client, name, error)
            elif (
                self._audit is not None
                and call.on_answer is None
                and (name in audit.METHODS or error.code is Code.MUST_POSSESS_CAPABILITY)
            ):
                self._audit.refused(call, self._who(client, call), error)
            raise

    def _start(self, client: Client, call: Call) -> None:
        _, name, params = call.request
        if not client.authenticated and name != "server.hello":
            if not client.peer.trusted:
                raise RpcError(Code.UNAUTHENTICATED, "send server.hello with the token first")
            self._door.admit(client, EVERYTHING)  # The server was full when it connected.
        method = find_method(name)
        if method.scope == "opening":
            # However this one fails, what was sent after it must not reach the previous target.
            client.default_session = None
        call.params = validate(method, params, json=client.output.encoding.is_json)
        if client.output.paths is not None:
            client.output.paths.translate_params(name, call.params)
        session = self._session(client, method, call.params.get("session"))
        if name == "profile.start" and call.params.keys() & {"pid", "container"}:
            session = None  # What it holds in a session says nothing of another process.
        if method.capability is not None:
            if session is not None and session.core:
                require_reading(method.capability, name)
            standing = client.standing if session is None else client.sessions[session.id]
            require(method.capability, standing.held, name)
        # A client at its limit can still cancel, ping and leave.
        if (
            len(client.calls.in_flight) > self._most_requests
            and name not in self._at_once
            and name != "session.detach"
        ):
            raise RpcError(
                Code.LIMIT_EXCEEDED,
                f"this client has {self._most_requests} requests in flight, which is the limit;"
                " cancel a wait, or see --max-requests",
            )
        if self._audit is not None and name in audit.METHODS:
            self._audit.follow(call, self._who(client, call))

        if name == "session.writeCore" and call.params.get("overwrite") and not self._may_overwrite:
            raise RpcError(Code.ACCESS_DENIED, "this server replaces no file; see --no-launch")
        if session is not None and (feed := client.feeds[session.id]).held is not None:
            feed.release()
        if name == "register.list" and session is not None and "arch" not in call.params:
            self._sessions.forward(session, client, call)
        elif handler := self._at_once.get(name):
            call.succeed(handler(client, session, call.params))
        elif session is None or name == "profile.start":
            self._later[name](client, call)
        else:
            self._sessions.forward(session, client, call)

    def _who(self, client: Client, call: Call) -> audit.Fields:
        """And on what, which the request may have left to its default."""
        fields = client.peer.describe() | {"client": client.id}
        if client.name is not None:
            fields["name"] = client.name
        session_id = call.params.get("session", client.default_session or 0)
        if (session := self._sessions.by_id.get(session_id)) is not None:
            fields |= {"session": session.id, "pid": session.pid}
        return fields

    def _session(self, client: Client, method: Method, named: int | None) -> Session | None:
        if method.scope not in ("session", "either"):
            return None
        session_id = named or client.default_session
        if session_id is not None and session_id in client.sessions:
            return self._sessions.by_id[session_id]
        if named is None and method.scope == "either":
            return None
        if session_id is None:
            problem = (
                f"{method.name} needs a session, and this connection has made no attach or launch,"
                " or its latest failed"
            )
        elif session_id in self._sessions.by_id:
            problem = f"this client is not in session {session_id}; join it with session.attach"
        else:
            problem = f"there is no session {session_id}; see session.list"
        raise RpcError(Code.INVALID_ENVIRONMENT, problem)
