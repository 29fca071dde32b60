"""The editor's exception breakpoints: throws, catches, panics and signals."""

from dataclasses import dataclass

from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Json
from ncai.dap.link import outcome
from ncai.dap.points import Points, Wish
from ncai.errors import ServerError

EXCEPTION = "exception"


@dataclass(frozen=True, slots=True)
class _Filter:
    label: str
    description: str
    function: str | None = None
    """The runtime's function that every such event passes through."""


_FILTERS = {
    "cpp_throw": _Filter("C++ throw", "Stop at a throw, before anything is unwound."),
    "cpp_catch": _Filter("C++ catch", "Stop when a handler is entered.", "__cxa_begin_catch"),
    "rust_panic": _Filter("Rust panic", "Stop at a panic, before it unwinds.", "rust_panic"),
    "signal": _Filter("Signals", "Stop before a signal is delivered. A crash always stops."),
}
_OWN = {"internal": False}
"""Only the program's own signals, and not those that a JVM raises for itself."""
_USUAL_SIGNALS = "SIGHUP SIGINT SIGQUIT SIGPIPE SIGTERM SIGUSR1 SIGUSR2"
_CONDITIONS = {
    "signal": {
        "supportsCondition": True,
        "conditionDescription": f"Which ones; by default {_USUAL_SIGNALS}",
    }
}
OFFERED = [
    {"filter": name, "label": each.label, "description": each.description}
    | _CONDITIONS.get(name, {})
    for name, each in _FILTERS.items()
]


def label(name: object) -> str:
    return _FILTERS[str(name)].label


class Exceptions:
    def __init__(self, points: Points) -> None:
        self._points = points
        self._chosen: dict[str, str | None] = {}
        self._throws = False
        self._policies: dict[int, Json] = {}
        """Those that signals had before we changed them."""

    async def choose(
        self, debuggee: Debuggee | None, chosen: list[tuple[str, str | None]]
    ) -> list[Json]:
        """Takes filters with their conditions, and says what became of each."""
        self._chosen = dict(chosen)
        functions = {
            name: Wish(EXCEPTION, name, params={"function": each.function})
            for name, each in _FILTERS.items()
            if each.function and name in self._chosen
        }
        placed = await self._points.replace(debuggee, EXCEPTION, list(functions.values()))
        results = dict(zip(functions, placed, strict=True))
        problems = await self._apply(debuggee) if debuggee else {}
        for name in self._chosen.keys() - _FILTERS.keys():
            problems[name] = f"there is no filter {name!r}; there are {', '.join(_FILTERS)}"
        for name, problem in problems.items():
            results[name] = {"verified": False, "reason": "failed", "message": problem}
        return [results.get(name, {"verified": True}) for name, _ in chosen]

    async def renew(self, debuggee: Debuggee) -> None:
        self._throws, self._policies = False, {}
        await self._apply(debuggee)

    async def withdraw(self, debuggee: Debuggee) -> None:
        """Policies belong to the session, which other clients may go on with."""
        policies, self._policies = self._policies, {}
        await debuggee.send(("signal.setPolicy", each) for each in policies.values())

    async def _apply(self, debuggee: Debuggee) -> dict[str, str]:
        problems: dict[str, str] = {}
        if debuggee.ended or debuggee.settings.no_debug or "core" in debuggee.session:
            return problems
        if (throws := "cpp_throw" in self._chosen) != self._throws:
            try:
                await debuggee.call(
                    "event.setMode", kind="exception", enabled=throws, suspend="all"
                )
                self._throws = throws
            except ServerError as error:
                problems["cpp_throw"] = str(error)
        await self.withdraw(debuggee)
        if "signal" in self._chosen and (problem := await self._stop_at_signals(debuggee)):
            problems["signal"] = problem
        return problems

    async def _stop_at_signals(self, debuggee: Debuggee) -> str | None:
        names = (self._chosen["signal"] or _USUAL_SIGNALS).replace(",", " ").split()
        changes = [
            (
                "signal.setPolicy",
                {"signal": int(name) if name.isdecimal() else name, "suspend": True} | _OWN,
            )
            for name in names
        ]
        listed, *replies = await debuggee.send([("signal.list", {}), *changes])
        before = {each["number"]: each for each in (await listed.result())["signals"]}
        problem = None
        for reply in replies:
            if isinstance(result := await outcome(reply), ServerError):
                problem = problem or str(result)
            else:
                was = before[result["number"]]
                policy = {"report": was["report"], "suspend": was["suspend"]}
                self._policies[was["number"]] = {"signal": was["number"], **policy, **_OWN}
        return problem
