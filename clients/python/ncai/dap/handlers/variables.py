from ncai.dap import values
from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Json, present
from ncai.dap.handles import Frame, Locals, Parent, Registers, Value
from ncai.dap.link import outcome
from ncai.dap.request import Arguments, Refusal, Request, handles
from ncai.dap.workspace import Workspace
from ncai.errors import ServerError

_PAGE = 1000
_GROUPS = {"general": "General", "segment": "Segment", "x87": "x87"}


@handles("variables", "ValueFormattingOptions", title="Reading variables")
async def variables(workspace: Workspace, request: Request) -> Json:
    arguments, debuggee = request.arguments, workspace.debuggee
    parent = workspace.handles.find(arguments.need("variablesReference", int), Parent)
    start, count = arguments.count("start"), arguments.count("count")
    indexed = isinstance(parent, Value) and parent.indexed
    if arguments.get("filter", str) == ("named" if indexed else "indexed"):
        return {"variables": []}
    if isinstance(parent, Value):
        children, notes = await _children(debuggee, parent, start, count)
        return {"variables": _rows(workspace, parent, children, arguments) + notes}
    if isinstance(parent, Registers):
        children, notes = await _registers(debuggee, parent)
    else:
        children, notes = await _locals(debuggee, parent.frame)
    rows = _rows(workspace, parent, children, arguments) + notes
    return {"variables": rows[start : start + count if count else None]}


@handles("setVariable", "SetVariable", changes=True)
async def set_variable(workspace: Workspace, request: Request) -> None:
    arguments = request.arguments
    parent = workspace.handles.find(arguments.need("variablesReference", int), Parent)
    name = arguments.need("name", str)
    if name not in parent.shown and isinstance(parent, Locals):
        target = name
    elif "expression" in (variable := parent.child(name)):
        target = variable["expression"]
    elif "address" in variable and "bits" not in variable:
        target = f"*({variable['type']} *){variable['address']:#x}"
    else:
        raise Refusal(f"{name} cannot be changed: no expression names it")
    as_hex = _wants_hex(parent, arguments)
    result = await assign(workspace, parent.frame, target, arguments.need("value", str))
    request.reply(values.describe(workspace.handles, parent.frame, result, as_hex=as_hex))
    tell_of_assignment(workspace, result)


@handles("setExpression", "SetExpression", changes=True)
async def set_expression(workspace: Workspace, request: Request) -> None:
    arguments = request.arguments
    frame = workspace.handles.frame(arguments.get("frameId", int))
    target, value = arguments.need("expression", str), arguments.need("value", str)
    as_hex = arguments.part("format").flag("hex")
    result = await assign(workspace, frame, target, value)
    request.reply(values.describe(workspace.handles, frame, result, as_hex=as_hex))
    tell_of_assignment(workspace, result)


async def assign(workspace: Workspace, frame: Frame, target: str, value: str) -> Json:
    debuggee = workspace.debuggee
    try:
        return await debuggee.call("variable.set", expression=target, value=value, **frame.params)
    finally:
        debuggee.forget()


def tell_of_assignment(workspace: Workspace, result: Json) -> None:
    """Other rows may show the same memory, and a register may be the one that a frame rests on."""
    editor = workspace.editor
    editor.invalidate("variables" if "address" in result else "stacks")
    if "address" in result and editor.supports("MemoryEvent"):
        address, size = hex(result["address"]), result.get("size", 1)
        editor.event("memory", memoryReference=address, offset=0, count=size)


def _wants_hex(parent: Parent, arguments: Arguments) -> bool:
    chosen = arguments.part("format").get("hex", bool)
    return isinstance(parent, Registers) if chosen is None else chosen


def _rows(
    workspace: Workspace, parent: Parent, children: list[Json], arguments: Arguments
) -> list[Json]:
    rows: dict[str, Json] = {}
    as_hex = _wants_hex(parent, arguments)
    for child in children:
        # An editor tells rows apart by name alone.
        name = base = child["name"] + (" (shadowed)" if child.get("shadowed") else "")
        repeats = 1
        while name in rows:
            name = f"{base} #{(repeats := repeats + 1)}"
        parent.shown[name] = child
        fixed = "unavailable" in child or not child.keys() & {"expression", "address"}
        row = {
            "name": name,
            "evaluateName": child.get("expression"),
            "presentationHint": {"attributes": ["readOnly"]} if fixed else None,
        }
        rows[name] = present(row) | values.describe(
            workspace.handles, parent.frame, child, as_hex=as_hex
        )
    return list(rows.values())


async def _locals(debuggee: Debuggee, frame: Frame) -> tuple[list[Json], list[Json]]:
    result = await debuggee.variables(frame)
    children = result["variables"]
    cause = debuggee.stops.causes.get(frame.thread or 0, {})
    if frame.index == 0 and "returnValue" in cause:
        children = [cause["returnValue"] | {"name": "(returned)"}, *children]
    return children, [values.note("(none)", result["message"])] if "message" in result else []


async def _children(
    debuggee: Debuggee, parent: Value, start: int, count: int
) -> tuple[list[Json], list[Json]]:
    children: list[Json] = []
    page: Json = {"next": parent.first + start}
    while "next" in page and (room := (count or _PAGE) - len(children)) > 0:
        page = await debuggee.call(
            "variable.children", reference=parent.reference, start=page["next"], count=room
        )
        children += page["variables"]
    if "message" in page:
        return children, [values.note("(error)", page["message"])]
    if count or "next" not in page:
        return children, []
    # An editor that does not page would otherwise wait for a million elements.
    rest = debuggee.handles.number(Value(parent.frame, parent.reference, False, page["next"]))
    return children, [values.note("...", f"{page['childCount'] - page['next']} more", rest)]


async def _registers(debuggee: Debuggee, parent: Registers) -> tuple[list[Json], list[Json]]:
    registers, frame = await debuggee.registers(), parent.frame
    if parent.group is None:
        return [], [
            values.note(
                _GROUPS.get(group, group.upper()),
                "",
                debuggee.handles.number(Registers(frame, group)),
            )
            for group in dict.fromkeys(each["group"] for each in registers)
        ]
    # As expressions they are unwound to the frame, and vectors have their lanes as children.
    names = [each["name"] for each in registers if each["group"] == parent.group]
    raw, *replies = await debuggee.send(
        [
            ("register.read", {"thread": frame.thread, "names": names}),
            *(
                ("expression.evaluate", {"expression": f"${name}", **frame.params})
                for name in names
            ),
        ]
    )
    contents = (await raw.result())["values"]
    children = []
    for name, reply in zip(names, replies, strict=True):
        result = await outcome(reply)
        if not isinstance(result, ServerError) and (frame.index or "unavailable" not in result):
            children.append(result | {"name": name, "expression": f"${name}"})
        elif frame.index == 0:
            # Expressions cannot name some control registers.
            value = contents[name]
            number = value if isinstance(value, int) else debuggee.cpu.number(value)
            children.append({"name": name, "type": "register", "text": hex(number)})
    return children, []
