"""The scopes of a live program's frames."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.stacks import Frame, Stack
from ncai_server.values.scope import Scope


def scope_of(program: Program, thread: Thread | None, frame: int = 0) -> Scope:
    """The thread must be stopped. Without one, only what is global can be named."""
    if thread is None:
        program.loader.current()
        return Scope(program.target, None)
    return Scope(program.target, frame_of(stack_of(program, thread), thread.id, frame))


def frame_of(stack: Stack, tid: int, frame: int) -> Frame:
    found = stack.frame(frame)
    if found is None:
        count = len(stack.frames(0, frame))
        raise RpcError(
            Code.ILLEGAL_ARGUMENT, f"thread {tid} has no frame {frame}: it has {count} frames"
        )
    return found
