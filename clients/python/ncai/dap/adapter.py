"""Decides when each request runs, and sees to it that each gets exactly one response.

Requests start in the order sent. One that changes something runs alone, and events wait for its
response, so `stopped` never overtakes the answer to `next`. The others run side by side, and so
share their round trips to the server.
"""

import math
import threading
import traceback
from contextlib import suppress

import trio

from ncai.dap import handlers  # noqa: F401  Importing them fills the table.
from ncai.dap.editor import Editor, Json, NotDap, messages
from ncai.dap.request import HANDLERS, Handler, Refusal, Request
from ncai.dap.settings import Defaults
from ncai.dap.workspace import Workspace
from ncai.errors import Error, ServerError

_SLOW_SECONDS = 0.5
_PARTING_SECONDS = 2.0
"""How long earlier requests may keep a `disconnect` waiting."""


def serve(source: int, sink: int, defaults: Defaults) -> None:
    """Talks to an editor on these descriptors until it leaves. Raises `NotDap`."""
    adapter = Adapter(Editor(sink), defaults)
    trio.run(adapter.run, source)
    if adapter.fault is not None:
        raise adapter.fault


class _Job:
    def __init__(self, request: Request, handler: Handler) -> None:
        self.request = request
        self.handler = handler
        self.scope = trio.CancelScope()
        self.started = False
        self.progress = f"request-{request.seq}"


class Adapter:
    def __init__(self, editor: Editor, defaults: Defaults) -> None:
        self._editor = editor
        self._defaults = defaults
        self._jobs: list[_Job] = []
        self._arrivals, self._queue = trio.open_memory_channel[_Job](math.inf)
        self.fault: NotDap | None = None

    async def run(self, source: int) -> None:
        # A thread is the one way to read a pipe, a file or a terminal on every platform.
        token = trio.lowlevel.current_trio_token()
        threading.Thread(target=self._read, args=(source, token), daemon=True).start()
        async with trio.open_nursery() as nursery:
            workspace = Workspace(self._editor, self._defaults, nursery)
            try:
                async for job in self._queue:
                    if job.handler.changes:
                        async with workspace.turn:
                            await self._run(workspace, job)
                    else:
                        nursery.start_soon(self._run, workspace, job)
                    if workspace.finished:
                        break
            finally:
                await workspace.hang_up()
                nursery.cancel_scope.cancel()

    def _read(self, source: int, token: trio.lowlevel.TrioToken) -> None:
        with suppress(trio.RunFinishedError):
            try:
                for message in messages(source):
                    token.run_sync_soon(self._accept, message)
            except NotDap as fault:
                self.fault = fault
            token.run_sync_soon(self._hurry)
            token.run_sync_soon(self._arrivals.close)

    def _accept(self, message: Json) -> None:
        if message.get("type") == "response":
            self._editor.answered(message)
        if message.get("type") != "request":
            return
        request = Request(self._editor, message)
        if request.command == "cancel":
            self._cancel(request)
        elif (handler := HANDLERS.get(request.command)) is None:
            request.fail(f"ncai does not support the request {request.command!r}")
        else:
            if request.command == "disconnect":
                self._hurry()
            self._jobs.append(job := _Job(request, handler))
            self._arrivals.send_nowait(job)

    def _hurry(self) -> None:
        for job in self._jobs:
            if job.request.command != "disconnect":
                job.scope.deadline = trio.current_time() + _PARTING_SECONDS

    def _cancel(self, request: Request) -> None:
        try:
            seq = request.arguments.get("requestId", int)
            progress = request.arguments.get("progressId", str)
        except Refusal as refusal:
            request.fail(str(refusal))
            return
        for job in self._jobs:
            meant = job.request.seq == seq or job.progress == progress
            # A change that is under way is seen through, or we would not know what it did.
            if meant and (job.handler.cancellable or not job.started):
                job.scope.cancel()
        request.reply()

    async def _run(self, workspace: Workspace, job: _Job) -> None:
        try:
            async with trio.open_nursery() as nursery:
                if job.handler.title and self._editor.supports("ProgressReporting"):
                    nursery.start_soon(self._show_progress, job)
                with job.scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    job.started = True
                    await self._answer(workspace, job)
                nursery.cancel_scope.cancel()
        finally:
            self._jobs.remove(job)
            job.request.fail("cancelled")

    async def _answer(self, workspace: Workspace, job: _Job) -> None:
        request, show = job.request, job.handler.changes
        try:
            request.reply(await job.handler.answer(workspace, request))
            return
        except ServerError as error:
            line, code = str(error), error.code
        except (Refusal, Error, OverflowError, UnicodeError) as error:
            line, code = str(error), 1
        except Exception as error:
            # One bad request should not cost the user a debugging session.
            traceback.print_exc()
            line, code = f"a fault in ncai dap, at `{request.command}`: {error!r}", 1
        if request.answered:
            self._editor.say(line, "important")
        request.fail(line, code=code, show=show)

    async def _show_progress(self, job: _Job) -> None:
        await trio.sleep(_SLOW_SECONDS)
        self._editor.event(
            "progressStart",
            progressId=job.progress,
            title=job.handler.title,
            requestId=job.request.seq,
            cancellable=job.handler.cancellable,
        )
        try:
            await trio.sleep_forever()
        finally:
            self._editor.event("progressEnd", progressId=job.progress)
