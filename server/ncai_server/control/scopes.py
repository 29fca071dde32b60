"""The scopes of a live program's frames."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.values.scope import Scope


def scope_of(program: Program, thread: Thread | None, frame: int = 0) -> Scope:
    """The thread must be stopped. Without one, only what is global can be named."""
    if thread is None:
        program.loader.current()
        return Scope(program.target, None)
    stack = stack_of(program, thread)
    found = stack.frame(frame)
    if found is None:
        count = len(stack.frames(0, frame))
        raise RpcError(
            Code.ILLEGAL_ARGUMENT, f"thread {thread.id} has no frame {frame}: it has {count} frames"
        )
    return Scope(program.target, found)
