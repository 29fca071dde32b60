"""Why a thread has stopped, in the editor's terms."""

from ncai.dap import exceptions
from ncai.dap.editor import Json
from ncai.dap.points import Point


def explain(event: Json, points: list[Point]) -> Json:
    """The fields of `stopped`. `points` are the editor's breakpoints that were hit."""
    match event["kind"]:
        case "breakpoint" | "watchpoint":
            return _hit(event, points) | {"hitBreakpointIds": [p.id for p in points] or None}
        case "step" | "framePop":
            return {"reason": "step"}
        case "suspend":
            return {"reason": "entry" if event.get("reason") else "pause"}
        case "signal":
            return _exception(event["name"], signal(event))
        case "exception":
            return _exception(event["type"], f"{event['type']} is thrown")
        case other:
            return {"reason": other}


def signal(event: Json) -> str:
    if "faultAddress" in event:
        return f"{event['name']} at address {event['faultAddress']:#x}"
    if "sender" in event:
        return f"{event['name']} from process {event['sender']}"
    return str(event["name"])


def change(event: Json, points: list[Point]) -> str:
    """What a watchpoint saw."""
    old, new = (
        event[f"{age}Value"]["text"] if f"{age}Value" in event else event.get(age, b"").hex(" ")
        for age in ("old", "new")
    )
    name = (points and points[0].wish.params.get("expression")) or hex(event["dataAddress"])
    return f"{name} is {new}" if old in ("", new) else f"{name} changed from {old} to {new}"


def _hit(event: Json, points: list[Point]) -> Json:
    if event["kind"] == "watchpoint":
        return {"reason": "data breakpoint", "description": change(event, points)}
    if not points:
        return {"reason": "breakpoint"}
    wish = points[0].wish
    if wish.reason == exceptions.EXCEPTION:
        return _exception(exceptions.label(wish.place), exceptions.label(wish.place))
    return {"reason": wish.reason}


def _exception(name: str, description: str) -> Json:
    return {"reason": "exception", "text": name, "description": description}
