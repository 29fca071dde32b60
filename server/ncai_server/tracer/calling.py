"""A session's function call that is under way, and the requests that wait for its end."""

from collections import deque
from time import monotonic

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import calls
from ncai_server.link.messages import Call
from ncai_server.tracer.outbox import Outbox

# None of these looks at a thread or changes what the call relies on.
_HARMLESS = (
    *("memory.read", "memory.map", "module.list", "module.info", "source.", "code."),
    *("symbol.resolve", "breakpoint.list", "watchpoint.list", "syscall.list", "signal.list"),
    *("event.subscriptions", "session.wait"),
)
# The function may be waiting for one of these.
_AT_ONCE = ("console.", "signal.send", "session.list", "session.attach")
_INTERRUPTIONS = ("session.suspend", "session.kill")


class Calling:
    """Requests take effect in order, so those that follow a call must find it finished."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._call: calls.Call | None = None
        self._ticket = self._client = 0
        self._held: deque[Call] = deque()

    def begin(self, call: calls.Call, ticket: int, client: int) -> None:
        self._call, self._ticket, self._client = call, ticket, client

    def end(self) -> None:
        self._call = None

    def holds(self, request: Call) -> bool:
        """Whether the request has to wait. If so, `release` gives it back."""
        if not self._call and not self._held:
            return False
        method, is_callers = request.method, request.client == self._client
        is_next = not any(held.client == request.client for held in self._held)
        may_pass = method.startswith(_AT_ONCE) or (not is_callers and method.startswith(_HARMLESS))
        # The service lets anyone detach. It is the handler that refuses `all` to an observer.
        for_all = method == "session.detach" and request.params.get("all")
        if is_next and (may_pass or (for_all and not request.control)):
            return False
        if method in _INTERRUPTIONS or (for_all and request.control):
            self._abandon(f"was interrupted by {method}")
        self._held.append(request)
        return True

    @property
    def holds_any(self) -> bool:
        return bool(self._held)

    def release(self) -> Call | None:
        return self._held.popleft() if self._held and not self._call else None

    def cancel(self, ticket: int | None = None, client: int | None = None) -> None:
        if ticket == self._ticket or client == self._client:
            self._abandon("was cancelled")
        for held in [each for each in self._held if ticket == each.ticket or client == each.client]:
            self._held.remove(held)
            self._outbox.reply(held.ticket, RpcError(Code.CANCELLED, "the request was cancelled"))

    def tend(self) -> float | None:
        """Does what has fallen due, and returns when something next will."""
        if self._call and self._call.deadline <= monotonic():
            self._call.expire()
        if self._call:
            return self._call.deadline
        return monotonic() if self._held else None

    def _abandon(self, why: str) -> None:
        if self._call:
            self._call.abandon(RpcError(Code.CANCELLED, why))
