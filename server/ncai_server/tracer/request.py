"""A call as its handler sees it, and the table of handlers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.controller import Controller
from ncai_server.control.places import Place
from ncai_server.control.thread import Thread
from ncai_server.tracer.host import Host
from ncai_server.tracer.members import Member
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.session import Session


class Request(NamedTuple):
    ticket: int
    params: dict[str, Any]
    member: Member
    session: Session
    control: Controller
    host: Host

    def thread(self) -> Thread:
        return self.control.threads.find(self.params["thread"])

    def optional_thread(self) -> Thread | None:
        return self.thread() if "thread" in self.params else None

    def suspended_thread(self) -> Thread:
        """The thread that the call names, which must not have run since `stop`."""
        thread = self.thread()
        if (stop := self.params.get("stop")) is not None:
            since = thread.cause.event["seq"] if thread.cause else None
            if since is None or not since <= stop <= self.session.events.seq:
                raise self._stale(f"thread {thread.id} has run")
        return self.control.threads.find_suspended(thread.id)

    def require_current(self) -> None:
        stop = self.params.get("stop")
        if stop is not None and not self.session.resumed_at < stop <= self.session.events.seq:
            raise self._stale("the process has been resumed")

    def require_control(self, what: str) -> None:
        if not self.member.control:
            raise missing_control(what)

    def require_owner(self, owner: int, what: str) -> None:
        if owner != self.member.id:
            raise RpcError(Code.ACCESS_DENIED, f"{what} belongs to another client, {owner}")

    def one_of(self, *names: str) -> str:
        given = [name for name in names if name in self.params]
        if len(given) != 1:
            choices = " and ".join(f"`{name}`" for name in names)
            raise RpcError(Code.INVALID_PARAMS, f"give exactly one of {choices}", path=[])
        return given[0]

    def place(self) -> Place:
        params, given = self.params, self.one_of("address", "function", "file")
        if given == "address" and "module" in params:
            raise RpcError(Code.INVALID_PARAMS, "an `address` needs no `module`", path=["module"])
        is_method = "." in params.get("function", "")
        if (given == "file") != ("line" in params) and not is_method:
            message = "`file` and `line` go together; only a `Class.method` takes a `line` too"
            raise RpcError(Code.INVALID_PARAMS, message, path=["line"])
        names = ("address", "function", "module", "file", "line")
        fields = {name: params[name] for name in names if name in params}
        return Place(**fields, paths=tuple(params.get("paths", ())))

    def _stale(self, what: str) -> RpcError:
        latest = self.session.events.seq
        stop = self.params["stop"]
        cause = f"there has been no event {stop}" if stop > latest else f"{what} since event {stop}"
        return RpcError(Code.STALE, cause, seq=latest)


def missing_control(what: str) -> RpcError:
    return RpcError(Code.MUST_POSSESS_CAPABILITY, f"{what} needs the `control` capability")


Handler = Callable[[Request], Result | None]
"""None means that a wait will send the reply."""


class Entry(NamedTuple):
    handler: Handler
    outlives_target: bool


HANDLERS: dict[str, Entry] = {}


def handles(method: str, outlives_target: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[method] = Entry(handler, outlives_target)
        return handler

    return register
