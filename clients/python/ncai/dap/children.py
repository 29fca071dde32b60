"""Hands each followed child to an adapter of its own.

The server makes a child's session, suspended, with its parent's clients in it. We stay in it, so
that it stays suspended, until the adapter that the editor starts for it has joined.
"""

from contextlib import suppress

import trio

from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Editor, Json, present
from ncai.dap.link import Link
from ncai.errors import Error

_PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.05


async def hand_over(editor: Editor, parent: Debuggee, fork: Json) -> None:
    child, session = fork["child"], fork["childSession"]
    with suppress(Error):
        # It may be a grandchild, or another client may be the one that follows forks.
        is_ours = parent.settings.follow_forks and fork["session"] == parent.session["session"]
        if is_ours and (problem := await _offer(editor, parent, fork)):
            editor.say(f"Process {child} runs on without a debugger: {problem}", "important")
        await parent.link.call("session.detach", session=session)


async def _offer(editor: Editor, parent: Debuggee, fork: Json) -> str | None:
    session = fork["childSession"]
    configuration = {
        "type": parent.settings.raw.get("type"),
        "request": "attach",
        "name": f"child {fork['child']}",
        "session": session,
        "followForks": True,
        "sourceRoots": parent.settings.source_roots.given or None,
        **parent.link.directions,
    }
    await _stand_aside(parent.link, session)
    inherited = await _clients(parent, session)
    problem: str | None = "the editor did not start a session for it"

    async def ask() -> None:
        nonlocal problem
        answer = await editor.ask(
            "startDebugging", request="attach", configuration=present(configuration)
        )
        if not answer.get("success"):
            problem = str(answer.get("message") or problem)
            nursery.cancel_scope.cancel()

    # Some editors answer before the new adapter has started, so the answer is not the signal.
    # And no event says that a client has joined.
    with trio.move_on_after(_PATIENCE_SECONDS):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
            with suppress(Error):
                while clients := await _clients(parent, session):
                    if clients - inherited:
                        break
                    await trio.sleep(_POLL_SECONDS)
            problem = None
            nursery.cancel_scope.cancel()
    return problem


async def _stand_aside(link: Link, session: int) -> None:
    """The child has copies of our breakpoints, and may run before we have left."""
    await link.call("event.subscribe", session=session, kinds=[])
    listed = await link.call("breakpoint.list", session=session)
    await link.send(
        ("breakpoint.clear", {"session": session, "breakpoint": each["breakpoint"]})
        for each in listed["breakpoints"]
        if each["owner"] == link.client_id
    )


async def _clients(parent: Debuggee, session: int) -> set[int]:
    """There are none once it has ended."""
    return {
        client["clientId"]
        for each in (await parent.link.call("session.list"))["sessions"]
        if each["session"] == session and not each["ended"]
        for client in each["clients"]
    }
