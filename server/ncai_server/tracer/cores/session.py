"""One core file and its clients."""

import os
from contextlib import ExitStack, suppress
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.cores import signals
from ncai_server.cores.core import Core
from ncai_server.link import messages
from ncai_server.link.messages import Call
from ncai_server.target import background
from ncai_server.text import decode
from ncai_server.tracer import frames
from ncai_server.tracer.cores.handlers import CORE_HANDLERS, read_only
from ncai_server.tracer.cores.loading import Waiting
from ncai_server.tracer.cores.subject import CoreSubject
from ncai_server.tracer.events import Events
from ncai_server.tracer.members import Member
from ncai_server.tracer.outbox import Outbox, Result
from ncai_server.tracer.references import References
from ncai_server.tracer.request import READERS, Query
from ncai_server.tracer.waits import Event


class CoreSession:
    """It has its tracer to itself."""

    def __init__(self, outbox: Outbox, call: Call) -> None:
        self.outbox = outbox
        self.id = call.session
        self.members: dict[int, Member] = {}
        self.trusted: set[int] = set()
        """The clients that came with `control`, and so could have opened it themselves."""
        self.events = Events(self.id, outbox, self.members, set())
        self.references = References()
        self.ending: Event | None = None
        self._waiting = Waiting(background.patron().sources, self.events, outbox)
        self._waiting.begin(call.method, call.params)
        background.install(self._waiting)
        path, executable, sysroot = (
            _path(call.params, n) for n in ("path", "executable", "sysroot")
        )
        self._opened = ExitStack()
        self.core = Core(path or b"", executable, sysroot, self._warn, self._opened)
        self.subject = CoreSubject(self.core, self.events, self.trusted)
        first = next(iter(self.core.threads.values()), None)
        self._signal = signals.describe(self.core.file, first.notes) if first else None
        self._about = self._describe_core()
        self.cause = self._cause()
        """The event that the process is suspended by, for good."""
        outbox.send(messages.Opened(self.id, self.core.pid, None, core=True))

    def answer(self, call: Call) -> Result | None:
        if call.method in ("session.openCore", "session.attach"):
            return self._enter(call)
        if call.method == "session.list":
            return self.describe(joined=call.client in self.members)
        if call.client not in self.members:
            raise RpcError(Code.INVALID_ENVIRONMENT, f"this client is not in session {self.id}")
        if self.ending and call.method not in ("session.wait", "session.detach"):
            raise RpcError(Code.TARGET_EXITED, "the core file has been closed")
        query = Query(call.ticket, call.params, self.members[call.client], self)
        if handler := CORE_HANDLERS.get(call.method):
            self._begin(call)
            return handler(self, query)
        if reader := READERS.get(call.method):
            self._begin(call)
            return reader(query)
        raise read_only(call.method)

    def describe(self, joined: bool) -> dict[str, Any]:
        arch = self.core.view.machine.arch
        summary = {
            "session": self.id,
            "pid": self.core.pid,
            "innerId": self.core.pid,
            **arch.summary(),
            "joined": joined,
            "launched": False,
            "ended": self.ending is not None,
            "clients": [
                {"clientId": member.id} | ({"name": member.name} if member.name else {})
                for member in self.members.values()
            ],
            "seq": self.events.seq,
            "suspended": not self.ending,
            "unstopped": [],
            "core": self._about,
        }
        return summary if self.ending else summary | {"event": self.cause}

    def leave(self, member: Member, for_all: bool = False) -> None:
        self.outbox.send(messages.Left(self.id, member.id))
        self.outbox.mark()
        if for_all or len(self.members) == 1:
            self.end("requested", by=member.id)
        elif not self.ending:
            farewell = self.events.new("detach", reason="requested", by=member.id)
            self.events.publish(farewell, {member.id})
        del self.members[member.id]
        if not self.members:
            self.outbox.send(messages.Closed(self.id))

    def lose(self, client: int) -> None:
        self.events.waits.cancel(client=client)
        if client in self.members:
            self.leave(self.members[client])

    def end(self, reason: str, **fields: Any) -> None:
        if not self.ending:
            self.ending = self.events.new("detach", reason=reason, **fields)
            self.outbox.send(messages.Ended(self.id, self.ending))
            self.events.publish(self.ending)
            self._opened.close()

    def _begin(self, call: Call) -> None:
        if self._waiting.begin(call.method, call.params):
            self.subject.reconsider()

    def _enter(self, call: Call) -> Result:
        params, joined = call.params, call.method == "session.attach"
        if self.ending and not ("resumed" in params and call.client in self.members):
            raise RpcError(Code.INVALID_ENVIRONMENT, f"session {self.id} has ended")
        if params.get("followForks") or "maxPause" in params:
            raise read_only("`followForks` or `maxPause`")
        if call.client not in self.members:
            self.members[call.client] = Member(call.client, call.name, control=False)
            (self.trusted.add if call.control else self.trusted.discard)(call.client)
            self.outbox.send(messages.Joined(self.id, call.client))
        self.outbox.mark()
        if not joined or "after" in params:
            self.events.replay(self.members[call.client], params.get("after", 0))
        return self.describe(joined)

    def _describe_core(self) -> dict[str, Any]:
        core, program = self.core, self.core.layout.program
        problems = core.problems()
        if self._signal and "code" not in self._signal:
            problems.append("the core has only the signal's number: no code, sender or address")
        about = {
            "path": decode(core.file.path),
            "command": decode(core.notes.command),
            "truncated": core.truncated,
            "problems": problems,
        }
        home = program.home if program else None
        return about | {"executable": decode(home.path)} if home else about

    def _cause(self) -> Event:
        thread = next(iter(self.core.threads.values()), None)
        signal = self._signal
        fields: dict[str, Any] = {"thread": thread.id} if thread else {}
        with suppress(RpcError):
            if thread:
                fields["frame"] = frames.describe(self.core.stack_of(thread).top)
        if thread and signal and "frame" in fields:
            # It had no handler left, or it would not have died of it.
            fields |= {"address": thread.pc, "code": 0, "isInternal": False, "isHandled": False}
            event = self.events.new("signal", "all", **(fields | signal))
        else:
            event = self.events.new("suspend", "all", all=True, reason="core", **fields)
        self.events.publish(event)
        return event

    def _warn(self, message: str) -> None:
        self.events.emit("debugOutput", message=message)


def _path(params: dict[str, Any], name: str) -> bytes | None:
    if name not in params:
        return None
    if "\0" in params[name]:
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"`{name}` holds a NUL, which no path can")
    return os.path.join(os.getcwdb(), os.fsencode(params[name]))
