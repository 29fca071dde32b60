"""The public names."""

from ncai import errors, types
from ncai._core.listeners import Listener
from ncai._failures import Error

from .api import Api
from .calls import Reply
from .client import Client
from .console import Console
from .entry import attach, connect, launch, open_core
from .frames import Frame, Stack
from .memory import Memory
from .points import Breakpoint, Interception, Watchpoint
from .recording import Recording
from .stop import Stop
from .symbols import Symbols
from .target import Target
from .thread import Thread
from .variables import Variable

__all__ = [
    "Api",
    "Breakpoint",
    "Client",
    "Console",
    "Error",
    "Frame",
    "Interception",
    "Listener",
    "Memory",
    "Recording",
    "Reply",
    "Stack",
    "Stop",
    "Symbols",
    "Target",
    "Thread",
    "Variable",
    "Watchpoint",
    "attach",
    "connect",
    "errors",
    "launch",
    "open_core",
    "types",
]
