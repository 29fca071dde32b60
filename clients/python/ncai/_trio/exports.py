"""The public names."""

from ncai import errors, types
from ncai._core.listeners import Listener
from ncai._failures import Error

from .api import Api
from .calls import Reply
from .client import Client
from .console import Console
from .entry import attach, connect, launch
from .memory import Memory
from .points import Breakpoint, Watchpoint
from .stop import Stop
from .symbols import Symbols
from .target import Target
from .thread import Thread

__all__ = [
    "Api",
    "Breakpoint",
    "Client",
    "Console",
    "Error",
    "Listener",
    "Memory",
    "Reply",
    "Stop",
    "Symbols",
    "Target",
    "Thread",
    "Watchpoint",
    "attach",
    "connect",
    "errors",
    "launch",
    "types",
]
