from ncai.dap.editor import Json
from ncai.dap.request import Request, handles
from ncai.dap.workspace import Workspace

_MODES = {"next": "over", "stepIn": "into", "stepOut": "out"}


@handles("continue", "SingleThreadExecutionRequests", changes=True)
async def resume(workspace: Workspace, request: Request) -> Json:
    debuggee, arguments = workspace.debuggee, request.arguments
    thread = arguments.need("threadId", int) if arguments.flag("singleThread") else None
    if thread is None:
        await debuggee.call("session.resume")
    else:
        await debuggee.call("thread.resume", thread=thread)
    debuggee.resumed(thread)
    return {"allThreadsContinued": thread is None}


@handles("next", "SteppingGranularity", changes=True)
@handles("stepIn", changes=True)
@handles("stepOut", changes=True)
async def step(workspace: Workspace, request: Request) -> None:
    debuggee, arguments = workspace.debuggee, request.arguments
    thread, alone = arguments.need("threadId", int), arguments.flag("singleThread")
    await debuggee.call(
        "thread.step",
        thread=thread,
        mode=_MODES[request.command],
        unit="instruction" if arguments.get("granularity", str) == "instruction" else "line",
        others="stay" if alone else "run",
    )
    debuggee.resumed(thread if alone else None)


@handles("pause", changes=True)
async def pause(workspace: Workspace, request: Request) -> None:
    debuggee = workspace.debuggee
    listed, paused = await debuggee.send([("thread.list", {}), ("session.suspend", {})])
    result, thread = await paused.result(), request.arguments.get("threadId", int)
    if any(each["thread"] == thread for each in (await listed.result())["threads"]):
        debuggee.pausing = thread
    for stuck in result["unstopped"]:
        workspace.editor.say(f"Thread {stuck} is in uninterruptible sleep, and stops after it")
    request.reply()
    if debuggee.stops.all:
        # The server has nothing new to report, but the editor waits for a stop.
        debuggee.pausing, thread = None, debuggee.pausing or result["event"].get("thread")
        workspace.editor.event("stopped", reason="pause", threadId=thread, allThreadsStopped=True)
