"""A thread's stack as its programmer thinks of it: native frames, inlined calls and tail calls."""

from ncai_server.stacks.stack import Frame, Stack

__all__ = ["Frame", "Stack"]
