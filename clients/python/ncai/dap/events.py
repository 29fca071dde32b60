"""Tells the editor what the server reports."""

import codecs
import posixpath
from collections import defaultdict
from contextlib import suppress

import trio

from ncai.dap import children, reasons
from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Editor, Json
from ncai.dap.points import Points
from ncai.errors import ConnectionLost, ServerError

KINDS = (
    *("breakpoint", "watchpoint", "step", "signal", "suspend", "resume", "exit", "detach"),
    *("threadStart", "threadEnd", "moduleLoad", "moduleUnload", "fork", "exec", "write"),
    *("consoleOutput", "debugOutput", "progress", "breakpointChanged", "watchpointChanged", "lost"),
)


class Reporter:
    def __init__(self, editor: Editor, debuggee: Debuggee, points: Points, turn: trio.Lock) -> None:
        self._editor = editor
        self._debuggee = debuggee
        self._points = points
        self._turn = turn
        self._scope = trio.CancelScope()
        first = debuggee.session.get("event")
        self._early: list[Json] | None = [first] if first else []
        """The stops that came while the editor was still sending its breakpoints."""
        self._in_progress: set[str] = set()
        # A character may be split between two writes.
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = defaultdict[str, codecs.IncrementalDecoder](
            lambda: decoder("backslashreplace")
        )

    async def run(self) -> None:
        with self._scope:
            # It ends only when the children have been handed over, since they need our link.
            async with trio.open_nursery() as nursery:
                try:
                    await self._relay(nursery)
                except ConnectionLost as error:
                    async with self._turn:
                        self._debuggee.ended = True
                        self._editor.say(str(error), "important")
            self._editor.event("terminated")
        for title in list(self._in_progress):
            self._progress({"title": title, "done": True})

    def cancel(self) -> None:
        self._scope.cancel()

    async def begin(self) -> None:
        """The editor is configured: lets the target go, or shows where it stands."""
        debuggee, early, self._early = self._debuggee, self._early, None
        if early is None or debuggee.ended:
            return
        first = debuggee.session.get("event", {})
        is_ours = first.get("reason") == "fork" or not debuggee.session["joined"]
        stays = debuggee.settings.stop_on_entry or "core" in debuggee.session
        if early == [first] and is_ours and not stays:
            await debuggee.call("session.resume")
        else:
            for event in early:
                await self.stopped(event)

    async def stopped(self, event: Json) -> None:
        debuggee = self._debuggee
        if self._early is not None:
            self._early.append(event)
            return
        if debuggee.settings.no_debug and event["kind"] == "signal":
            await debuggee.call("session.resume")
            return
        if event["kind"] == "suspend" and event["suspended"] == "all" and debuggee.pausing:
            event = event | {"thread": debuggee.pausing}
        debuggee.pausing = None
        points = self._points.hit_by(event)
        await self._points.rearm(debuggee, points)
        await debuggee.stopped(event)
        if "message" in event:
            self._editor.say(event["message"], "important")
        if event["kind"] == "watchpoint":
            self._editor.say(reasons.change(event, points))
        self._editor.event(
            "stopped",
            **reasons.explain(event, points),
            threadId=event.get("thread"),
            allThreadsStopped=debuggee.stops.all,
        )

    async def _relay(self, nursery: trio.Nursery) -> None:
        debuggee = self._debuggee
        while not debuggee.ended:
            event = await debuggee.link.next_event()
            if event["kind"] == "fork" and "childSession" in event:
                nursery.start_soon(children.hand_over, self._editor, debuggee, event)
            if event["session"] != debuggee.session["session"]:
                continue
            if event["kind"] == "progress":
                # It is probably about the request whose turn it is.
                self._progress(event)
                continue
            async with self._turn:
                # If the session has ended, the event that says so comes next.
                with suppress(ServerError):
                    await self._report(event)

    async def _report(self, event: Json) -> None:
        editor, debuggee = self._editor, self._debuggee
        match event["kind"]:
            case "consoleOutput":
                self._output(event["stream"], event["data"])
            case "debugOutput":
                self._log(event)
            case "resume":
                self._resumed(event)
            case "threadStart":
                # One that was being born as the others stopped is stopped too.
                if not debuggee.stops.all:
                    debuggee.stops.resumed(event["thread"])
                debuggee.forget()
                editor.event("thread", reason="started", threadId=event["thread"])
            case "threadEnd":
                debuggee.stops.ended(event["thread"])
                debuggee.forget()
                editor.event("thread", reason="exited", threadId=event["thread"])
            case "moduleLoad" | "moduleUnload" as kind:
                path = event["path"]
                module = {"id": event["module"], "name": posixpath.basename(path), "path": path}
                reason = "new" if kind == "moduleLoad" else "removed"
                editor.event("module", reason=reason, module=module)
            case "breakpointChanged" if event["change"] in ("resolved", "unresolved"):
                await self._points.refresh(debuggee)
            case "watchpointChanged" if event["change"] == "cleared":
                if point := self._points.find("watchpoint", event["watchpoint"]):
                    self._points.lose(point, event.get("message", "what it watched is gone"))
            case "write":
                self._written(event)
            case "exec":
                debuggee.replaced(event)
                editor.say(f"The process now runs {event['path']}")
            case "signal" if event["suspended"] == "none":
                editor.say(f"Thread {event['thread']} got {reasons.signal(event)}")
            case "lost":
                editor.say(f"{event['count']} events were lost, and some may have been output")
            case "exit" | "detach":
                self._ended(event)
        # The stop that the session began with is told by `begin`.
        is_news = event["seq"] > debuggee.session["seq"]
        if event["suspended"] != "none" and is_news and not debuggee.ended:
            await self.stopped(event)

    def _output(self, stream: str, data: bytes, *, final: bool = False) -> None:
        if text := self._decoders[stream].decode(data, final):
            self._editor.event("output", category=stream, output=text)

    def _log(self, event: Json) -> None:
        point = self._points.find("breakpoint", event.get("breakpoint"))
        place = self._points.describe(point) if point else {}
        self._editor.say(event["message"], source=place.get("source"), line=place.get("line"))

    def _resumed(self, event: Json) -> None:
        debuggee, thread = self._debuggee, None if event["all"] else event.get("thread")
        if self._early is not None:
            self._early = [each for each in self._early if thread not in (None, each.get("thread"))]
        # What the editor asked for itself, it has known since our response.
        if debuggee.stops.holds(thread):
            named = thread or next(iter(debuggee.stops.causes), debuggee.session["pid"])
            debuggee.resumed(thread)
            self._editor.event("continued", threadId=named, allThreadsContinued=thread is None)
        if event.get("reason") == "maxPause":
            self._editor.say("The process runs on: it was stopped for as long as `maxPause` allows")

    def _written(self, event: Json) -> None:
        self._debuggee.forget()
        self._editor.invalidate("stacks" if "names" in event else "variables")
        if "dataAddress" in event and self._editor.supports("MemoryEvent"):
            address = hex(event["dataAddress"])
            self._editor.event("memory", memoryReference=address, offset=0, count=event["size"])

    def _progress(self, event: Json) -> None:
        title, message = event["title"], event.get("message")
        if not self._editor.supports("ProgressReporting"):
            return
        if not event["done"] and title not in self._in_progress:
            self._in_progress.add(title)
            self._editor.event("progressStart", progressId=title, title=title, message=message)
        elif not event["done"]:
            self._editor.event("progressUpdate", progressId=title, message=message)
        elif title in self._in_progress:
            self._in_progress.remove(title)
            self._editor.event("progressEnd", progressId=title, message=message)

    def _ended(self, event: Json) -> None:
        editor, pid = self._editor, self._debuggee.session["pid"]
        self._debuggee.ended = True
        self._debuggee.resumed(None)
        for stream in list(self._decoders):
            self._output(stream, b"", final=True)
        if event["kind"] == "detach":
            why = event.get("message") or _DETACHES.get(event["reason"], event["reason"])
            fate = "killed" if event.get("killed") else "detached"
            editor.say(f"Process {pid} was {fate}: {why}", "important")
        elif "exitCode" in event:
            editor.say(f"Process {pid} exited with code {event['exitCode']}")
            editor.event("exited", exitCode=event["exitCode"])
        else:
            editor.say(f"Process {pid} was killed by {event.get('name', 'a signal')}")
            editor.event("exited", exitCode=128 + event.get("signal", 0))


_DETACHES = {
    "requested": "another client ended the session",
    "tracerLost": "the server's tracer died",
    "shutdown": "the server was shut down",
}
