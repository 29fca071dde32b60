"""The JVM's memory."""

from ncai_server.runtimes import memory
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.target.view import View

_OWNER = "the JVM"


class Memory(memory.Memory):
    def __init__(self, view: View) -> None:
        super().__init__(view, _OWNER)


def torn(what: str) -> UnreadableError:
    return memory.torn(_OWNER, what)
