"""One session on the server, and what is known of it while it stands still.

An editor shows a stop with a chain of requests: threads, a stack, scopes, locals. All their answers
are asked for at once when the stop arrives, so the chain costs one round trip, and the stacks of
all the other threads cost one more.
"""

from collections.abc import Iterable
from typing import Any

from ncai._core.cpu import Cpu
from ncai._trio.calls import Reply
from ncai.dap.editor import Json
from ncai.dap.handles import Frame, Handles
from ncai.dap.link import Call, Link
from ncai.dap.settings import Settings
from ncai.dap.stops import Stops
from ncai.errors import Error

_FIRST_FRAMES = 64


class Debuggee:
    def __init__(self, link: Link, session: Json, settings: Settings, handles: Handles) -> None:
        self.link = link
        self.session = session
        """As the launch or the attach described it."""
        self.cpu = Cpu().after(session)
        self.settings = settings
        self.handles = handles
        self.stops = Stops()
        self.ended = False
        self.pausing: int | None = None
        """The thread that the user pointed at when asking for a pause."""
        self._answers: dict[object, Reply] = {}
        self._registers: list[Json] | None = None

    async def call(self, method: str, /, **params: Any) -> Json:
        return await self.link.call(method, session=self.session["session"], **params)

    async def send(self, calls: Iterable[Call]) -> list[Reply]:
        ours = {"session": self.session["session"]}
        return await self.link.send((method, params | ours) for method, params in calls)

    async def stopped(self, event: Json) -> None:
        self.stops.stopped(event)
        self.forget()
        calls: dict[object, Call] = {"threads": ("thread.list", {})}
        if (thread := event.get("thread")) is not None:
            calls[thread] = ("stack.trace", {"thread": thread, "depth": _FIRST_FRAMES})
            calls[Frame(thread)] = ("stack.variables", {"thread": thread})
        self._answers.update(zip(calls, await self.send(calls.values()), strict=True))

    def resumed(self, thread: int | None) -> None:
        self.stops.resumed(thread)
        self.handles.expire(thread)
        self.forget()

    def replaced(self, event: Json) -> None:
        """The program that it now runs may have another CPU's registers."""
        self.cpu, self._registers = self.cpu.after(event), None

    def forget(self) -> None:
        """Something has changed, so what was fetched may be wrong."""
        self._answers = {}

    async def threads(self) -> list[Json]:
        threads: list[Json] = (await self._recall("threads", "thread.list"))["threads"]
        return threads

    async def variables(self, frame: Frame) -> Json:
        return await self._recall(frame, "stack.variables", **frame.params)

    async def stack(self, thread: int, start: int, depth: int) -> Json:
        """A page, as `stack.trace` gives it."""
        if start < _FIRST_FRAMES and (top := await self._top_of_stack(thread)) is not None:
            end = start + depth
            if end < len(top["frames"]):
                return {"frames": top["frames"][start:end], "truncated": True, "next": end}
            if end == len(top["frames"]) or "next" not in top:
                return top | {"frames": top["frames"][start:]}
        return await self.call("stack.trace", thread=thread, start=start, depth=depth)

    async def registers(self) -> list[Json]:
        if self._registers is None:
            self._registers = (await self.call("register.list"))["registers"]
        return self._registers

    async def remains(self) -> tuple[list[Json], list[Json]]:
        """The threads and modules that the editor must forget when it is restarted."""
        try:
            threads, modules = await self.send([("thread.list", {}), ("module.list", {})])
            return (await threads.result())["threads"], (await modules.result())["modules"]
        except Error:
            return [{"thread": self.session["pid"]}], []

    async def _top_of_stack(self, thread: int) -> Json | None:
        if thread in self._answers:
            return await self._answers[thread].result()
        if not self.stops.all:
            return None  # A dump would pause those that run.
        dump = await self._recall("stacks", "stack.dump", depth=_FIRST_FRAMES)
        return next((s for s in dump["threads"] if s["thread"] == thread and s["frames"]), None)

    async def _recall(self, key: object, method: str, /, **params: Any) -> Json:
        answers = self._answers
        if (reply := answers.get(key)) is None:
            (reply,) = await self.send([(method, params)])
            if self.stops.all:
                answers[key] = reply
        return await reply.result()
