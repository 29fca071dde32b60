from ncai.dap import settings
from ncai.dap.editor import Json
from ncai.dap.handlers.code import describe_module
from ncai.dap.request import CAPABILITIES, Refusal, Request, handles
from ncai.dap.workspace import Workspace


@handles("initialize", changes=True)
async def initialize(workspace: Workspace, request: Request) -> Json:
    workspace.editor.traits = request.arguments.raw
    return CAPABILITIES


@handles("launch", changes=True, cancellable=True, title="Launching")
@handles("attach", changes=True, cancellable=True, title="Attaching")
async def start(workspace: Workspace, request: Request) -> None:
    chosen = settings.parse(request.command, request.arguments, workspace.defaults)
    for line in chosen.misspellings():
        workspace.editor.say(line)
    modules = await workspace.open(chosen)
    request.reply()
    # Only now, so that the breakpoints which this calls for can be verified at once.
    workspace.editor.event("initialized")
    await _introduce(workspace, modules)


@handles("configurationDone", "ConfigurationDoneRequest", changes=True)
async def configuration_done(workspace: Workspace, request: Request) -> None:
    workspace.configured = True
    request.reply()
    if workspace.reporter is not None:
        await workspace.reporter.begin()


@handles("restart", "RestartRequest", changes=True, title="Restarting")
async def restart(workspace: Workspace, request: Request) -> None:
    editor, old = workspace.editor, workspace.debuggee
    chosen = old.settings
    if (latest := request.arguments.part("arguments")).raw:
        chosen = settings.parse(chosen.request, latest, workspace.defaults)
    if chosen.params.get("session") is not None:
        raise Refusal("a session that was joined cannot be restarted from here")
    threads, modules = await old.remains()
    await workspace.close(kill=chosen.request == "launch")
    if old.stops.holds(None):
        editor.event("continued", threadId=old.session["pid"], allThreadsContinued=True)
    for thread in threads:
        editor.event("thread", reason="exited", threadId=thread["thread"])
    for module in modules:
        editor.event("module", reason="removed", module=describe_module(module))
    try:
        modules = await workspace.open(chosen)
    except Exception as error:
        request.fail(str(error), show=True)
        editor.event("terminated")
        return
    request.reply()
    await _introduce(workspace, modules)


# Helix has no other way to end a session, and asks although `terminate` is not offered.
@handles("terminate", changes=True)
@handles("disconnect", changes=True, supportTerminateDebuggee=True)
async def disconnect(workspace: Workspace, request: Request) -> None:
    kill = request.arguments.get("terminateDebuggee", bool)
    workspace.finished = True
    if (debuggee := workspace.current) is not None:
        was_live = not debuggee.ended
        await workspace.close(kill=debuggee.settings.request == "launch" if kill is None else kill)
        if was_live:
            workspace.editor.event("terminated")


async def _introduce(workspace: Workspace, modules: list[Json]) -> None:
    editor, debuggee = workspace.editor, workspace.debuggee
    pid = debuggee.session["pid"]
    editor.event(
        "process",
        name=modules[0]["path"] if modules else str(pid),
        systemProcessId=pid,
        isLocalProcess=debuggee.settings.server is None,
        startMethod=debuggee.settings.request,
    )
    editor.event("thread", reason="started", threadId=pid)
    for module in modules:
        editor.event("module", reason="new", module=describe_module(module))
    if workspace.configured and workspace.reporter is not None:
        await workspace.reporter.begin()
