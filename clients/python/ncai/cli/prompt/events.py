"""Takes the server's events in order, keeps the process's state by them, and tells the user."""

from collections import deque
from collections.abc import Callable

from rich.text import Text

from ncai.cli.prompt import views
from ncai.cli.prompt.overview import Overview
from ncai.cli.prompt.points import Points
from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.screen import CHANGED, STRONG, THREAD, Screen, text
from ncai.errors import ServerError

_OPENINGS = {"launch": "Launched", "attach": "Attached to", "fork": "Forked", "core": "Dumped"}
_ENDINGS = {
    "tracerLost": "the server's tracer was lost",
    "shutdown": "the server is shutting down",
}


class Events:
    def __init__(self, process: Process, screen: Screen, points: Points, view: Overview) -> None:
        self._process, self._screen, self._points, self._overview = process, screen, points, view
        self.stop: Record = {}
        """The latest event that suspended the thread in focus."""
        self.is_on_the_way: Callable[[Record], bool] | None = None
        """Set by a command of several moves, to tell the stops that the user need not see."""
        self.waypoint: int | None = None
        """A breakpoint that such a command has set for itself."""
        self._last_title = ""
        self._answered: deque[tuple[int, int]] = deque(maxlen=8)

    def drain(self, until_stopped: bool = False) -> None:
        """Those that have been read. It reads no more, so a flood cannot keep it."""
        while not (until_stopped and not self._process.running) and (
            event := self._process.take_event()
        ):
            self.handle(event)

    def handle(self, event: Record) -> None:
        session = self._process.session
        if session is None or event["session"] != session["session"]:
            return
        if event["kind"] == "exec":
            self._process.cpu = self._process.cpu.after(event)
        if event["kind"] in ("exit", "detach"):
            self.end(self._ending(event, session["pid"]))
        elif event["suspended"] != "none":
            if (event["session"], event["seq"]) not in self._answered:
                self.stopped(event)
        elif event["kind"] == "consoleOutput":
            self._screen.relay(event["stream"], event["data"])
        elif message := self._passing(event):
            self._screen.note(message)

    def pass_over(self, event: Record) -> None:
        """For a stop that a reply has brought, and that may be pushed as well."""
        self._answered.append((event["session"], event["seq"]))

    def end(self, message: str) -> None:
        process = self._process
        session = process.live()["session"]
        process.session, process.running, process.frame = None, False, {}
        self._points.unset()
        self._screen.say((message, STRONG))
        process.leave(session)

    def stopped(self, event: Record) -> None:
        process = self._process
        process.running, process.level, process.frame = False, 0, event.get("frame", {})
        switched = event.get("thread", process.thread) != process.thread
        process.thread, self.stop = event.get("thread", process.thread), event
        if self.is_on_the_way and self.is_on_the_way(event):
            return
        headline = text((self._cause(event), STRONG))
        if event.get("reason") == "launch":
            self._screen.say(headline, ", which waits at its entry point")
            return
        if process.frame:
            headline = text(headline, ": ", views.place(process.frame))
        if switched:
            headline = text(headline, ", in thread ", (str(process.thread), THREAD))
        self._screen.say(headline)
        for line in self._details(event):
            self._screen.say("   ", line)
        if process.frame:
            try:
                self._overview.show(event["seq"])
            except ServerError as error:
                self._screen.note(error.message)

    def _cause(self, event: Record) -> str:
        match event["kind"]:
            case "breakpoint":
                return ", ".join(map(self._hit, event["breakpoints"]))
            case "watchpoint":
                point = self._points.by_id("watchpoint", event["watchpoint"])
                return f"{point.title}, {point.spelling}" if point else "Another's watchpoint"
            case "signal":
                fault = f" at address {event['faultAddress']:#x}" if "faultAddress" in event else ""
                sender = f" from process {event['sender']}" if event.get("sender") else ""
                return f"{event['name']}{fault}{sender}"
            case "suspend" if event.get("reason") in _OPENINGS:
                return f"{_OPENINGS[event['reason']]} process {self._process.live()['pid']}"
            case "suspend":
                return f"Paused{self._by_another(event)}"
            case "step":
                return "Stepped"
            case "exception":
                return f"Throwing {event['type']}"
            case "syscall":
                arguments = ", ".join(each["text"] for each in event["arguments"])
                call = f"{event['name']}({arguments})"
                outcome = event.get("error", event.get("result"))
                return f"Entering {call}" if event["phase"] == "entry" else f"{call} = {outcome}"
        return f"Stopped by {event['kind']}"

    def _hit(self, id: int) -> str:
        if id == self.waypoint:
            return "Returned"
        point = self._points.by_id("breakpoint", id)
        if point and point.temporary:
            self._points.forget(point)
        return point.title if point else "Another's breakpoint"

    def _details(self, event: Record) -> list[Text]:
        lines = []
        if "newValue" in event:
            old, new = event.get("oldValue", {}).get("text"), event["newValue"]["text"]
            change = text(f"{old} -> ", (new, CHANGED))
            lines.append(text(f"value = {new}") if old in (None, new) else change)
        if "returnValue" in event:
            lines.append(views.variable(event["returnValue"] | {"name": "returned"}))
        lines += map(views.variable, event.get("collected", ()))
        return [*lines, text(event["message"])] if "message" in event else lines

    def _ending(self, event: Record, pid: int) -> str:
        if "exitCode" in event:
            return f"Process {pid} exited with status {event['exitCode']}"
        if event["kind"] == "exit":
            return f"Process {pid} was killed by {event.get('name', 'a signal')}"
        why = event.get("message") or _ENDINGS.get(event["reason"])
        fate = "was killed" if event.get("killed") else "runs on"
        return f"Detached{self._by_another(event)}{f': {why}' if why else ''}. Process {pid} {fate}"

    def _passing(self, event: Record) -> str | None:
        """What to say of an event that stops nothing."""
        by = self._by_another(event)
        match event["kind"]:
            case "resume" if event.get("by") != self._process.client_id:
                if event["all"] or event.get("thread") == self._process.thread:
                    self._process.running = True
                what = "Resumed" if event["all"] else f"Thread {event.get('thread')} resumed"
                return f"{what}{by or ': ' + event.get('reason', 'by the server')}"
            case "breakpointChanged" | "watchpointChanged":
                return self._changed(event, event["kind"].removesuffix("Changed"), by)
            case "debugOutput":
                return str(event["message"])
            case "signal":
                return f"Thread {event['thread']} got {event['name']}"
            case "fork":
                joinable = "childSession" in event
                how = f"; it is session {event['childSession']}" if joinable else ""
                return f"Forked process {event['child']}{how}"
            case "exec":
                return f"The process now runs {event['path']}"
            case "write" if "names" in event:
                return f"{', '.join(event['names'])} written{by}"
            case "write":
                return f"{event.get('size')} bytes at {event.get('dataAddress', 0):#x} written{by}"
            case "progress" if not event["done"] and "message" not in event:
                return self._progress(event["title"])
            case "lost":
                return f"{event['count']:,} events were lost"
        return None

    def _progress(self, title: str) -> str | None:
        """Said once, and not if later events show that it is old news."""
        if self._process.has_event():
            return None
        is_new, self._last_title = title != self._last_title, title
        return f"{title} ..." if is_new else None

    def _changed(self, event: Record, group: str, by: str) -> str | None:
        point, change = self._points.by_id(group, event[group]), event["change"]
        where = ", ".join(f"{each:#x}" for each in event.get("addresses", [])[:3])
        if point is None:
            at = f" at {where}" if where and change != "cleared" else ""
            return f"A {group}{at} was {change}{by}" if by else None
        why = f": {event['message'].removeprefix('pending: ')}" if "message" in event else ""
        if change == "cleared":
            # A temporary one is forgotten with its hit, which needs its number.
            if point.temporary:
                return None
            self._points.forget(point)
            return f"{point.title} is deleted{why}"
        was_placed = bool(point.state.get("locations"))
        point.state["locations"] = [{"address": each} for each in event.get("addresses", ())]
        if not (where or was_placed or event.get("unarmed")):
            # Every correct breakpoint in managed code passes through these as its program starts.
            is_routine = why.endswith(("not loaded yet", "unless that is inlined"))
            return None if is_routine else f"{point.title} is still pending{why}"
        if unarmed := event.get("unarmed"):
            where += f"; no debug register is left for {len(unarmed)} more of its places"
        return f"{point.title} is now {f'at {where}' if where else f'pending{why}'}"

    def _by_another(self, event: Record) -> str:
        by = event.get("by")
        return "" if by in (None, self._process.client_id) else f" by client {by}"
