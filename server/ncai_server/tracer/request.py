"""A call as its handler sees it, and the table of handlers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.controller import Controller
from ncai_server.control.places import Place
from ncai_server.control.scopes import frame_of
from ncai_server.control.thread import Thread
from ncai_server.tracer.host import Host
from ncai_server.tracer.live import LiveSubject
from ncai_server.tracer.members import Member
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.references import Inspected
from ncai_server.tracer.session import Session
from ncai_server.tracer.subject import Standstill
from ncai_server.values.scope import Scope


class Query:
    """A call that only reads, which a core file can answer too."""

    __slots__ = ("member", "params", "session", "subject", "ticket")

    def __init__(
        self, ticket: int, params: dict[str, Any], member: Member, session: Inspected
    ) -> None:
        self.ticket = ticket
        self.params = params
        self.member = member
        self.session = session
        self.subject = session.subject

    def thread(self) -> Any:
        """Whatever the subject has for a thread."""
        return self.subject.thread(self.params["thread"])

    def suspended_thread(self) -> Any:
        """The thread that the call names, which must not have run since `stop`."""
        return self.subject.suspended_thread(self.params["thread"], self.params.get("stop"))

    def require_current(self) -> None:
        self.subject.require_current(self.params.get("stop"))

    def scope(self, thread: Standstill | None, frame: int = 0) -> Scope:
        """Without a thread, only what is global can be named."""
        program = self.subject.program
        if thread is None:
            program.loader.current()
            return Scope(program.target, None)
        return Scope(program.target, frame_of(self.subject.stack_of(thread), thread.id, frame))


class Request(Query):
    """A call on a live process."""

    __slots__ = ("control", "host")

    session: Session
    subject: LiveSubject

    def __init__(
        self, ticket: int, params: dict[str, Any], member: Member, session: Session, host: Host
    ) -> None:
        super().__init__(ticket, params, member, session)
        self.control: Controller = session.control
        self.host = host

    def thread(self) -> Thread:
        return self.control.threads.find(self.params["thread"])

    def optional_thread(self) -> Thread | None:
        return self.thread() if "thread" in self.params else None

    def suspended_thread(self) -> Thread:
        return self.subject.suspended_thread(self.params["thread"], self.params.get("stop"))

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


def missing_control(what: str) -> RpcError:
    return RpcError(Code.MUST_POSSESS_CAPABILITY, f"{what} needs the `control` capability")


Handler = Callable[[Request], Result | None]
"""None means that a wait will send the reply."""


class Entry(NamedTuple):
    handler: Handler
    outlives_target: bool


Reader = Callable[[Query], Result]

HANDLERS: dict[str, Entry] = {}
READERS: dict[str, Reader] = {}


def handles(method: str, outlives_target: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[method] = Entry(handler, outlives_target)
        return handler

    return register


def reads(method: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS[method] = reader
        handles(method)(reader)
        return reader

    return register
