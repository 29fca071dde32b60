"""What lasts as long as the adapter does, across restarts."""

from contextlib import suppress
from dataclasses import replace

import trio

from ncai.dap import events
from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Editor, Json
from ncai.dap.events import Reporter
from ncai.dap.exceptions import Exceptions
from ncai.dap.handles import Handles
from ncai.dap.link import Call, Link
from ncai.dap.points import Points
from ncai.dap.request import Refusal
from ncai.dap.settings import Defaults, Settings
from ncai.dap.sources import Sources
from ncai.errors import ConnectionLost, InvalidEnvironment, TargetExited

_GOODBYE_SECONDS = 15.0


class Workspace:
    def __init__(self, editor: Editor, defaults: Defaults, nursery: trio.Nursery) -> None:
        self.editor = editor
        self.defaults = defaults
        self.turn = trio.Lock()
        """Held by a request that changes something, and while an event is told."""
        self.handles = Handles()
        self.sources = Sources(editor)
        self.points = Points(editor)
        self.exceptions = Exceptions(self.points)
        self.configured = False
        self.finished = False
        self.current: Debuggee | None = None
        self.reporter: Reporter | None = None
        self.watchable: dict[str, tuple[int, Json]] = {}
        """By `dataId`: a frame's handle, and how the server names the object while that lasts."""
        self._nursery = nursery

    @property
    def debuggee(self) -> Debuggee:
        if self.current is None:
            raise Refusal("nothing is being debugged: launch or attach first")
        return self.current

    def source(self, file: str) -> Json:
        settings = self.debuggee.settings
        return self.sources.describe(file, settings.source_roots, is_local=settings.is_local)

    async def open(self, settings: Settings) -> list[Json]:
        """Launches or attaches, and returns the modules."""
        if self.current is not None:
            raise Refusal("this adapter has a process already; start another for a second one")
        if settings.follow_forks and not self.editor.supports("StartDebuggingRequest"):
            self.editor.say("`followForks` is ignored: this editor has no child sessions")
            settings = replace(settings, follow_forks=False)
        link = await Link.open(settings, self._nursery)
        try:
            replies = await link.send(_opening(settings))
            session, _, modules = [await reply.result() for reply in replies]
        except BaseException:
            await link.close()
            raise
        for problem in session.get("core", {}).get("problems", ()):
            self.editor.say(problem, "important")
        self.current = debuggee = Debuggee(link, session, settings, self.handles)
        self.reporter = Reporter(self.editor, debuggee, self.points, self.turn)
        self._nursery.start_soon(self.reporter.run)
        try:
            await self.points.renew(debuggee)
            await self.exceptions.renew(debuggee)
        except BaseException:
            await self.hang_up()
            raise
        listed: list[Json] = modules["modules"]
        return listed

    async def close(self, *, kill: bool) -> None:
        """Kills the process or leaves it, and hangs up."""
        debuggee = self.debuggee
        if self.reporter is not None:
            self.reporter.cancel()
        gone = (ConnectionLost, InvalidEnvironment, TargetExited)
        try:
            with trio.move_on_after(_GOODBYE_SECONDS), suppress(*gone):
                if kill and not debuggee.ended and "core" not in debuggee.session:
                    await debuggee.call("session.kill")
                    # Its successor may need its ports and its locks.
                    await debuggee.call("session.wait", kinds=["exit"])
                await self.exceptions.withdraw(debuggee)
                await debuggee.call("session.detach")
        finally:
            await self.hang_up()

    async def hang_up(self) -> None:
        """The server kills what we launched, and lets go of what we attached to."""
        debuggee, self.current = self.current, None
        if self.reporter is not None:
            self.reporter.cancel()
        if debuggee is not None:
            debuggee.ended = True
            self.handles.expire(None)
            await debuggee.link.close()


def _opening(settings: Settings) -> list[Call]:
    params = settings.params | {"followForks": settings.follow_forks or None}
    if settings.method == "session.openCore":
        params = settings.params
    elif settings.request == "attach":
        # Breakpoints can be set while it runs, so a live service is not kept waiting for them.
        params["suspend"] = settings.stop_on_entry
    return [
        (settings.method, params),
        ("event.subscribe", {"kinds": events.KINDS, "batch": True}),
        ("module.list", {}),
    ]
