"""`server.diagnose`: applies the server's own rules, and has a tracer examine the rest."""

from functools import partial
from typing import Any

import trio

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import containers
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.errands import Errands
from ncai_server.service.loop import Loop
from ncai_server.service.opening import Opening
from ncai_server.service.options import Options
from ncai_server.service.processes import visibility
from ncai_server.service.sessions import Sessions

_PATIENCE_SECONDS = 120.0


class Diagnosis:
    def __init__(
        self, loop: Loop, options: Options, sessions: Sessions, errands: Errands, opening: Opening
    ) -> None:
        self._loop = loop
        self._options = options
        self._sessions = sessions
        self._errands = errands
        self._opening = opening
        # Each takes a process, and one's trial seize would look like a debugger to another.
        self._turn = trio.Lock()

    def start(self, client: Client, call: Call) -> None:
        name, pid = call.params.get("container"), call.params.get("pid")
        if name is None:
            self._admit(client, call, pid)
        else:
            find = partial(_find, name, pid, visibility(self._options, self._sessions))
            self._errands.run(call, find, partial(self._admit, client, call))

    def _admit(self, client: Client, call: Call, pid: int | RpcError | None) -> None:
        if isinstance(pid, RpcError):
            call.succeed(_failure("container", pid, "`ncai ps` lists the containers' processes"))
            return
        try:
            if pid is not None:
                self._opening.require_attachable(pid, call)
        except RpcError as refusal:
            remedy = "start the server with other options, or use another server"
            call.succeed(_failure("server", refusal, remedy))
            return
        scope = trio.CancelScope()

        def cancel() -> None:
            scope.cancel()
            call.fail(RpcError(Code.CANCELLED, "the call was cancelled"))

        call.on_cancel = cancel
        self._loop.start_soon(self._consult, client, call, pid, scope)

    async def _consult(
        self, client: Client, call: Call, pid: int | None, scope: trio.CancelScope
    ) -> None:
        with scope:
            async with self._turn:
                if not call.answered:  # Its client may have been lost meanwhile.
                    await self._ask_tracer(client, call, pid)

    async def _ask_tracer(self, client: Client, call: Call, pid: int | None) -> None:
        tracers, session = self._sessions.tracers, self._sessions.by_pid.get(pid or 0)
        try:
            tracer = tracers.take()
        except RpcError as error:
            call.fail(error)
            return
        consultation = _Consultation(call)
        params = {"pid": pid, "held": session.id if session and not session.ended else None}
        try:
            tracer.call(consultation, client.id, 0, "server.diagnose", params, control=True)
            with trio.move_on_after(_PATIENCE_SECONDS):
                await consultation.over.wait()
        finally:
            if not consultation.over.is_set():
                cause = "the diagnosis got stuck; a file system of the target may be hanging"
                call.fail(RpcError(Code.TIMEOUT, cause))
                tracer.abandon()
        tracers.warm_up()


class _Consultation:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.over = trio.Event()

    def replied(self, payload: memoryview, failed: bool) -> None:
        self._call.relay(payload, failed)
        self.over.set()

    def orphaned(self) -> None:
        self._call.fail(
            RpcError(Code.INTERNAL, "the diagnosis was cut short; see the server's log")
        )
        self.over.set()


def _find(name: str, inner_id: int | None, visible: containers.Visible | None) -> int | RpcError:
    try:
        return containers.resolve(name, inner_id, visible)
    except RpcError as error:
        return error


def _failure(check: str, error: RpcError, remedy: str) -> dict[str, Any]:
    finding = {"check": check, "status": "error", "message": error.message, "remedy": remedy}
    return {"findings": [finding]}
