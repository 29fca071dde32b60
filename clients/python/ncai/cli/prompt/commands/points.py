"""Breakpoints"""

from ncai.cli.prompt import views
from ncai.cli.prompt.commands.table import command
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.points import Point, anchored
from ncai.cli.prompt.process import Record
from ncai.cli.prompt.screen import FAINT, STRONG, Part, text
from ncai.cli.prompt.syntax import Refusal, first_word, number, signal_named, with_condition

_AT = "[PLACE] [if CONDITION]"
_OF = "EXPRESSION [if CONDITION]"
_POLICIES: dict[str, Record] = {
    "stop": {"suspend": True},
    "nostop": {"suspend": False},
    "print": {"report": True},
    "noprint": {"report": False},
    "pass": {"pass": True},
    "nopass": {"pass": False},
    "noignore": {"pass": True},
    "ignore": {"pass": False},
}


@command("break", _AT, "b", "br", operand="place")
def break_(debugger: Debugger, argument: str) -> None:
    """Set a breakpoint.

    A place is FUNCTION, FILE:LINE, LINE, +LINES or *ADDRESS; by default the selected frame's.
        b parse_request if length > 4096
    In Java, where only compiled code stops: Class.method or File.java:LINE.
    """
    _break(debugger, argument)


@command("tbreak", _AT, "tb", operand="place")
def tbreak(debugger: Debugger, argument: str) -> None:
    """Set a breakpoint that is deleted when it is hit."""
    _break(debugger, argument, temporary=True)


@command("hbreak", _AT, operand="place")
def hbreak(debugger: Debugger, argument: str) -> None:
    """Set a breakpoint in a debug register, leaving the code as it is."""
    _break(debugger, argument, hardware=True)


@command("watch", _OF, operand="expression")
def watch(debugger: Debugger, argument: str) -> None:
    """Stop after a write to the memory that an expression names now."""
    _watch(debugger, argument, "write")


@command("rwatch", _OF, operand="expression")
def rwatch(debugger: Debugger, argument: str) -> None:
    """Stop after a read of it."""
    _watch(debugger, argument, "read")


@command("awatch", _OF, operand="expression")
def awatch(debugger: Debugger, argument: str) -> None:
    """Stop after either."""
    _watch(debugger, argument, "access")


@command("catch", "throw | syscall [NAME...]")
def catch(debugger: Debugger, argument: str) -> None:
    """Stop at each C++ throw, or on entering and leaving system calls."""
    word, names = first_word(argument)
    if argument != "throw" and word != "syscall":
        raise Refusal("usage: catch throw | syscall [NAME...]")
    kind = "exception" if word == "throw" else "syscall"
    for point in debugger.points:
        if point.catches == kind:
            raise Refusal(f"{point.title.lower()} does that already; delete it first")
    _add(debugger, Point(names, catches=kind))


@command("delete", "[NUMBER...]", "d")
def delete(debugger: Debugger, argument: str) -> None:
    """Delete breakpoints and watchpoints, such as `1 3-5`; by default all."""
    for point in debugger.points.numbered(argument):
        debugger.points.delete(point)


@command("disable", "[NUMBER...]", "dis")
def disable(debugger: Debugger, argument: str) -> None:
    """Turn them off."""
    for point in debugger.points.numbered(argument):
        debugger.points.change(point, False, point.condition)


@command("enable", "[NUMBER...]")
def enable(debugger: Debugger, argument: str) -> None:
    """Turn them on again."""
    for point in debugger.points.numbered(argument):
        debugger.points.change(point, True, point.condition)


@command("condition", "NUMBER [CONDITION]", operand="expression")
def condition(debugger: Debugger, argument: str) -> None:
    """Change or remove a condition."""
    point, rest = _one(debugger, argument)
    debugger.points.change(point, point.enabled, rest or None)


@command("ignore", "NUMBER COUNT")
def ignore(debugger: Debugger, argument: str) -> None:
    """Pass a breakpoint's next hits by."""
    point, rest = _one(debugger, argument)
    if point.group != "breakpoint":
        raise Refusal(f"a {point.group} cannot ignore hits")
    debugger.process.call("breakpoint.update", breakpoint=point.id, ignore=number(rest, least=0))


@command("handle", "SIGNAL [ACTION...]", operand="signal")
def handle(debugger: Debugger, argument: str) -> None:
    """Say what a signal does: [no]stop, [no]print, [no]pass."""
    name, *actions = argument.split()
    policy: Record = {}
    for action in actions:
        if action not in _POLICIES:
            raise Refusal(f"`{action}` is none of {', '.join(_POLICIES)}")
        policy |= _POLICIES[action]
    signal = debugger.process.call("signal.setPolicy", signal=signal_named(name), **policy)
    if actions:
        debugger.runner.policies[signal["name"]] = {
            key: signal[key] for key in ("report", "suspend", "pass")
        }
    _signals(debugger, [signal])


@command("info signals")
def signals(debugger: Debugger, _: str) -> None:
    """List what each signal does."""
    _signals(debugger, debugger.process.call("signal.list")["signals"])


@command("info breakpoints", "", "b", "watchpoints")
def breakpoints(debugger: Debugger, _: str) -> None:
    """List breakpoints and watchpoints, other clients' too."""
    process, rows = debugger.process, []
    groups = ("breakpoint", "watchpoint") if process.session else ()
    for group, reply in [(group, process.send(f"{group}.list")) for group in groups]:
        for state in reply.result()[f"{group}s"]:
            if point := debugger.points.by_id(group, state[group]):
                point.state = state
            else:
                rows.append(_row(_foreign(state), f"client {state['owner']}'s"))
    rows[:0] = [_row(point, str(point.number)) for point in debugger.points]
    if rows:
        debugger.screen.table(("Number", "Kind", "Enabled", "Hits", "What"), rows)
    else:
        debugger.screen.say("No breakpoints or watchpoints")


def _break(
    debugger: Debugger, argument: str, temporary: bool = False, hardware: bool = False
) -> None:
    place, condition = with_condition(argument)
    _add(debugger, Point(anchored(place, debugger.process), None, condition, temporary, hardware))


def _watch(debugger: Debugger, argument: str, mode: str) -> None:
    option, rest = first_word(argument)
    # Every watchpoint is what gdb calls one on a location.
    expression, condition = with_condition(rest if option in ("-l", "-location") else argument)
    _add(debugger, Point(expression, mode, condition))


def _add(debugger: Debugger, point: Point) -> None:
    debugger.points.add(point)
    debugger.screen.say((point.title, STRONG), ": ", _what(point))


def _one(debugger: Debugger, argument: str) -> tuple[Point, str]:
    word, rest = first_word(argument)
    return debugger.points.numbered(str(number(word)))[0], rest


def _what(point: Point) -> Part:
    if point.catches:
        return "throw" if point.catches == "exception" else f"syscall {point.spelling}".strip()
    state, places = point.state, point.state.get("locations", [])
    what = text(views.base_name(point.spelling) if "file" in state else point.spelling)
    if point.condition:
        what = text(what, f" if {point.condition}")
    if point.mode and state:
        what = text(what, f", {state['size']} bytes at ", views.address(state["address"]))
    elif places:
        if "line" in places[0] and places[0]["line"] != state.get("line"):
            what = text(what, ", ", views.position(places[0]))
        what = text(what, " at ", views.address(places[0]["address"]))
    if len(places) > 1:
        what = text(what, f" and {len(places) - 1} more")
    if state.get("ignore"):
        what = text(what, f", ignoring {state['ignore']}")
    remark = state.get("message") if state else "from the next run"
    if not remark:
        return what
    return text(what, (f" ({remark.replace('`probes: true`', '`ncai attach --probes`')})", FAINT))


def _foreign(state: Record) -> Point:
    spelling = state.get("function") or state.get("expression")
    if "file" in state:
        spelling = f"{state['file']}:{state['line']}"
    return Point(
        spelling or f"*{state['address']:#x}",
        state.get("mode"),
        state.get("condition"),
        state.get("temporary", False),
        enabled=state.get("enabled", True),
        state=state,
    )


def _row(point: Point, label: str) -> list[Part]:
    kind = "tbreak" if point.temporary else "hbreak" if point.hardware else "break"
    kind = {"write": "watch", "read": "rwatch", "access": "awatch"}.get(point.mode or "", kind)
    if point.catches:
        return [label, "catch", _yes(point.enabled), "", _what(point)]
    what = _what(point)
    if any(each["mechanism"] == "probe" for each in point.state.get("locations", ())):
        what = text(what, (" (probe)", FAINT))
    return [label, kind, _yes(point.enabled), str(point.state.get("hits", 0)), what]


def _signals(debugger: Debugger, found: list[Record]) -> None:
    rows = [
        (each["name"], _yes(each["suspend"] != "none"), _yes(each["report"]), _yes(each["pass"]))
        for each in found
    ]
    debugger.screen.table(("Signal", "Stop", "Print", "Pass"), rows)


def _yes(holds: bool) -> str:
    return "yes" if holds else "no"
