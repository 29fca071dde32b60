"""Profiles: who may take one, and its result until that client fetches it.

Each has a tracer to itself, which is held by the call for its result and so ends with it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import containers
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.errands import Errands
from ncai_server.service.opening import Opening
from ncai_server.service.options import Options
from ncai_server.service.processes import visibility
from ncai_server.service.sessions import Sessions
from ncai_server.service.tracers import Tracer


@dataclass(slots=True)
class _Pending:
    then: Callable[[bytes, bool], None]

    def replied(self, payload: memoryview, failed: bool) -> None:
        self.then(bytes(payload), failed)

    def orphaned(self) -> None:
        cause = "the server is shutting down, or the process that took the profile has died"
        self.then(msgpack.packb(RpcError(Code.INTERNAL, cause).to_wire()), True)


@dataclass(slots=True)
class _Profile:
    id: int
    owner: int
    tracer: Tracer
    waiting: list[Call] = field(default_factory=list)
    outcome: tuple[bytes, bool] | None = None

    def ask(
        self, method: str, params: dict[str, object], then: Callable[[bytes, bool], None]
    ) -> None:
        self.tracer.call(_Pending(then), self.owner, 0, method, params, control=True)


class Profiles:
    def __init__(
        self, options: Options, sessions: Sessions, errands: Errands, opening: Opening
    ) -> None:
        self._options = options
        self._sessions = sessions
        self._errands = errands
        self._opening = opening
        self._ids = count(1)
        self._by_id: dict[int, _Profile] = {}
        sessions.on_lost.append(self._lose)

    def start(self, client: Client, call: Call) -> None:
        name, pid = call.params.get("container"), call.params.get("pid")
        if name is None:
            self._begin(client, call, pid or self._pid_of_session(client, call))
        else:
            find = partial(containers.resolve, name, pid, visibility(self._options, self._sessions))
            self._errands.run(call, find, partial(self._begin, client, call))

    def stop(self, client: Client, call: Call) -> None:
        profile = self._by_id.get(call.params["profile"])
        if profile is None or profile.owner != client.id:
            raise RpcError(
                Code.NOT_FOUND,
                f"this client has no profile {call.params['profile']}; a result is given only once",
            )
        profile.waiting = [*(each for each in profile.waiting if not each.answered), call]
        if profile.outcome:
            self._deliver(profile, *profile.outcome)
        elif call.params.get("wait"):
            call.on_cancel = lambda: call.fail(RpcError(Code.CANCELLED, "the wait was cancelled"))
        else:
            profile.ask("profile.stop", {}, lambda payload, failed: None)

    def _pid_of_session(self, client: Client, call: Call) -> int:
        number = call.params.get("session", client.default_session)
        if number not in client.sessions:
            raise RpcError(
                Code.INVALID_ENVIRONMENT,
                "profile.start needs a pid, a container, or a session that this client is in",
            )
        session = self._sessions.by_id[number]
        if self._sessions.by_pid.get(session.pid) is not session:
            raise RpcError(Code.TARGET_EXITED, f"session {number} has no live process to sample")
        return session.pid

    def _begin(self, client: Client, call: Call, pid: int) -> None:
        self._opening.require_attachable(pid, call)
        if len(self._by_id) >= (most := self._options.limits.sessions):
            raise RpcError(
                Code.LIMIT_EXCEEDED,
                f"the server has {most} profiles, which is its limit; see --max-sessions",
            )
        profile = _Profile(next(self._ids), client.id, self._sessions.tracers.take())
        self._by_id[profile.id] = profile

        def started(payload: bytes, failed: bool) -> None:
            if failed:
                self._by_id.pop(profile.id, None)
                call.relay(payload, failed)
                self._deliver(profile, payload, failed)
            else:
                profile.ask("profile.result", {}, partial(self._deliver, profile))
                call.succeed({"profile": profile.id, "pid": pid})
            # A spare's imports, beside the profile's own start, would take the target's CPU. Only
            # a session cannot wait for one, since it may need repair.
            if self._sessions.by_id:
                self._sessions.tracers.warm_up()

        profile.ask("profile.start", call.params | {"pid": pid}, started)

    def _deliver(self, profile: _Profile, payload: bytes, failed: bool) -> None:
        """A client that is away finds the result when it is back."""
        profile.outcome = payload, failed
        self._sessions.tracers.warm_up()
        for call in profile.waiting:
            if not call.answered:
                self._by_id.pop(profile.id, None)
                call.relay(payload, failed)

    def _lose(self, client: int) -> None:
        for profile in [each for each in self._by_id.values() if each.owner == client]:
            del self._by_id[profile.id]
            profile.tracer.hang_up()
