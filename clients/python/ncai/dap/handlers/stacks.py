from contextlib import suppress

from ncai._core.frames import instrumentation, is_tail_call, machinery
from ncai.dap import reasons
from ncai.dap.editor import Json, present
from ncai.dap.handles import Frame, Locals, Registers
from ncai.dap.request import Refusal, Request, handles
from ncai.dap.workspace import Workspace
from ncai.errors import ServerError, TargetExited

_MOST_FRAMES = 10_000
_NO_FRAME = -1


@handles("threads")
async def threads(workspace: Workspace, request: Request) -> Json:
    debuggee = workspace.current
    try:
        listed = await debuggee.threads() if debuggee and not debuggee.ended else []
    except TargetExited:
        listed = []
    return {"threads": [{"id": each["thread"], "name": _thread_name(each)} for each in listed]}


@handles("stackTrace", "DelayedStackTraceLoading", title="Unwinding")
async def stack_trace(workspace: Workspace, request: Request) -> Json:
    arguments = request.arguments
    thread, start = arguments.need("threadId", int), arguments.count("startFrame")
    levels = min(arguments.count("levels") or _MOST_FRAMES, _MOST_FRAMES)
    page = await workspace.debuggee.stack(thread, start, levels)
    lesser = machinery(page["frames"], start)
    frames = [
        _frame(workspace, Frame(thread, index), frame, index in lesser)
        for index, frame in enumerate(page["frames"], start)
    ]
    if "next" in page:
        # Counting would unwind all of it. Any higher total makes the editor offer another page.
        return {"stackFrames": frames, "totalFrames": page["next"] + levels}
    cut = page["truncated"] and page.get("reason", "the stack cannot be followed further")
    remarks = "; ".join(filter(None, (cut, page.get("runtimeProblem"))))
    if remarks and 0 < len(frames) < levels:
        name = f"<{remarks}>"
        number = workspace.handles.number(Frame(thread, _NO_FRAME))
        label = {"id": number, "name": name, "line": 0, "column": 0, "presentationHint": "label"}
        frames.append(label)
    return {"stackFrames": frames, "totalFrames": start + len(frames) if frames else None}


@handles("scopes")
async def scopes(workspace: Workspace, request: Request) -> Json:
    frame = workspace.handles.find(request.arguments.need("frameId", int), Frame)
    parents = {"Locals": Locals(frame), "Registers": Registers(frame)}
    described = [
        {
            "name": name,
            "presentationHint": name.lower(),
            "variablesReference": workspace.handles.number(parent),
            "expensive": False,
        }
        for name, parent in parents.items()
        if frame.index != _NO_FRAME
    ]
    return {"scopes": described}


@handles("exceptionInfo", "ExceptionInfoRequest")
async def exception_info(workspace: Workspace, request: Request) -> Json:
    thread = request.arguments.need("threadId", int)
    event = workspace.debuggee.stops.causes.get(thread)
    stop = reasons.explain(event, workspace.points.hit_by(event)) if event else {}
    if event is None or stop["reason"] != "exception":
        raise Refusal(f"thread {thread} has not stopped at an exception or a signal")
    info = {"exceptionId": stop["text"], "description": stop["description"], "breakMode": "always"}
    if event["kind"] == "exception":
        thrown = f"*({event['type']} *){event['exception']:#x}"
        info["details"] = details = {"typeName": event["type"]}
        # The debug information may lack the type. The thrower's frame is the likeliest to know it.
        with suppress(ServerError):
            value = await workspace.debuggee.call(
                "expression.evaluate", expression=thrown, thread=thread, frame=1
            )
            details |= {"evaluateName": thrown, "message": value["text"]}
            info["description"] += f": {value['text']}"
    elif event["kind"] == "signal" and not event["isHandled"]:
        info["breakMode"] = "unhandled"
    return info


def _thread_name(thread: Json) -> str:
    name, lock = f"{thread['name'] or 'Thread'} ({thread['thread']})", thread.get("waitsFor", {})
    if thread.get("holdsGil"):
        name += ", holding the GIL"
    if "owner" not in lock:
        return name
    if lock["kind"] == "join":
        return f"{name}, joining {lock['owner']}"
    return f"{name}, waiting for {lock.get('name', 'a mutex')}, held by {lock['owner']}"


def _frame(workspace: Workspace, place: Frame, frame: Json, is_lesser: bool) -> Json:
    editor = workspace.editor
    source = workspace.source(frame["file"]) if "file" in frame and "line" in frame else None
    return present(
        {
            "id": workspace.handles.number(place),
            "name": _frame_name(frame),
            "source": source,
            "line": editor.its_line(frame["line"]) if source else 0,
            "column": editor.first_column if source else 0,
            "instructionPointerReference": hex(frame["pc"]),
            "moduleId": frame.get("module"),
            "presentationHint": "subtle"
            if is_lesser or not source or is_tail_call(frame)
            else None,
        }
    )


def _frame_name(frame: Json) -> str:
    if frame["kind"] == "signal":
        return "<signal handler called>"
    if "function" not in frame:
        return hex(frame["pc"]) + (f" in {frame['moduleName']}" if "moduleName" in frame else "")
    notes = ("inlined" if frame["inlined"] else "", instrumentation(frame))
    return str(frame["function"]) + "".join(f" [{note}]" for note in notes if note)
