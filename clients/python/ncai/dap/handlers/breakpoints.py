from collections.abc import Callable
from dataclasses import replace

from ncai.dap import exceptions, hit_counts
from ncai.dap.editor import Json
from ncai.dap.handles import Frame, Parent
from ncai.dap.points import DATA, Wish
from ncai.dap.request import Arguments, Refusal, Request, handles, parse_address
from ncai.dap.workspace import Workspace
from ncai.errors import ServerError

_TITLE = "Setting breakpoints"
_MODES = {"read": "read", "write": "write", "readWrite": "access"}


@handles(
    "setBreakpoints",
    *("ConditionalBreakpoints", "HitConditionalBreakpoints", "LogPoints"),
    changes=True,
    title=_TITLE,
)
async def at_lines(workspace: Workspace, request: Request) -> Json:
    arguments = request.arguments
    source = arguments.part("source")
    file = workspace.sources.file(source)

    def locate(given: Arguments) -> Wish:
        line = workspace.editor.our_line(given.need("line", int))
        return Wish("breakpoint", line, params={"file": file, "line": line}, source=source.raw)

    given = arguments.parts("breakpoints")
    if "breakpoints" not in arguments.raw:
        given = [Arguments({"line": line}, "") for line in arguments.get("lines", list) or ()]
    return await _replace(workspace, ("file", file), given, locate)


@handles("setFunctionBreakpoints", "FunctionBreakpoints", changes=True, title=_TITLE)
async def at_functions(workspace: Workspace, request: Request) -> Json:
    def locate(given: Arguments) -> Wish:
        name = given.need("name", str).strip()
        return Wish("function breakpoint", name, params={"function": name})

    return await _replace(workspace, "functions", request.arguments.parts("breakpoints"), locate)


@handles("setInstructionBreakpoints", "InstructionBreakpoints", changes=True)
async def at_instructions(workspace: Workspace, request: Request) -> Json:
    def locate(given: Arguments) -> Wish:
        address = given.address("instructionReference")
        return Wish("instruction breakpoint", address, params={"address": address})

    return await _replace(workspace, "addresses", request.arguments.parts("breakpoints"), locate)


@handles(
    "setExceptionBreakpoints",
    "ExceptionFilterOptions",
    changes=True,
    exceptionBreakpointFilters=exceptions.OFFERED,
)
async def at_exceptions(workspace: Workspace, request: Request) -> Json:
    chosen: list[tuple[str, str | None]] = [
        (str(name), None) for name in request.arguments.get("filters", list) or ()
    ]
    for option in request.arguments.parts("filterOptions"):
        chosen.append((option.need("filterId", str), option.get("condition", str)))
    return {"breakpoints": await workspace.exceptions.choose(workspace.current, chosen)}


@handles("dataBreakpointInfo", "DataBreakpointBytes")
async def data_info(workspace: Workspace, request: Request) -> None:
    arguments = request.arguments
    try:
        frame, variable = await _object(workspace, arguments)
    except (Refusal, ServerError) as error:
        return request.reply({"description": str(error)}, dataId=None)
    name = variable.get("expression", variable["name"])
    size = arguments.count("bytes") or variable.get("size")
    if "address" not in variable or not size or "bits" in variable:
        why = variable.get("unavailable", "it is not whole bytes in memory")
        return request.reply({"description": f"cannot watch {name}: {why}"}, dataId=None)
    data_id = f"{variable['address']:#x}/{size}"
    if "expression" in variable and size == variable.get("size"):
        params = {"expression": variable["expression"], **frame.params}
        workspace.watchable[data_id] = (workspace.handles.number(frame), params)
    body = {"description": name, "accessTypes": list(_MODES), "canPersist": False}
    return request.reply(body, dataId=data_id)


@handles("setDataBreakpoints", "DataBreakpoints", changes=True)
async def on_data(workspace: Workspace, request: Request) -> Json:
    def locate(given: Arguments) -> Wish:
        data_id, access = given.need("dataId", str), given.get("accessType", str) or "write"
        address, _, size = data_id.partition("/")
        if not size.isdecimal() or access not in _MODES:
            raise Refusal(f"cannot watch {data_id!r} for {access!r}; ask `dataBreakpointInfo`")
        # By its expression it has a type, and goes with its frame; but that needs the frame.
        handle, params = workspace.watchable.get(data_id, (0, {}))
        if not workspace.handles.is_current(handle):
            params = {"address": parse_address(address), "size": int(size)}
        return Wish(DATA, (data_id, access), params=params | {"mode": _MODES[access]})

    return await _replace(workspace, DATA, request.arguments.parts("breakpoints"), locate)


async def _object(workspace: Workspace, arguments: Arguments) -> tuple[Frame, Json]:
    name = arguments.need("name", str)
    if arguments.flag("asAddress"):
        return Frame(), {"name": name, "address": parse_address(name), "size": 1}
    if reference := arguments.count("variablesReference"):
        parent = workspace.handles.find(reference, Parent)
        return parent.frame, parent.child(name)
    frame = workspace.handles.frame(arguments.get("frameId", int))
    variable = await workspace.debuggee.call("expression.evaluate", expression=name, **frame.params)
    return frame, variable | {"expression": name}


async def _replace(
    workspace: Workspace, group: object, given: list[Arguments], locate: Callable[[Arguments], Wish]
) -> Json:
    wishes = [_wish(each, locate) for each in given]
    return {"breakpoints": await workspace.points.replace(workspace.current, group, wishes)}


def _wish(given: Arguments, locate: Callable[[Arguments], Wish]) -> Wish:
    """A mistake in one breakpoint leaves that one unverified, and the others as asked."""
    wish = Wish("breakpoint", repr(given.raw))
    try:
        wish = locate(given)
        wish = replace(
            wish,
            condition=(given.get("condition", str) or "").strip() or None,
            log=given.get("logMessage", str) or None,
            hits=hit_counts.parse(given.get("hitCondition", str)),
        )
        if wish.hits.repeats and (wish.log or wish.reason == DATA):
            raise Refusal("a hit count with % is not for log points or data; use a condition")
    except Refusal as refusal:
        return replace(wish, problem=str(refusal))
    return wish
