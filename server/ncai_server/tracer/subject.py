"""What the handlers that only read need of a process, be it alive or in a core file."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from ncai_protocol.errors import RpcError
from ncai_server.runtimes import Runtimes
from ncai_server.stacks import Stack
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.target.view import View
from ncai_server.unwind.spots import Survey
from ncai_server.values.target import Target


class Standstill(Protocol):
    """A thread, as far as it matters to what has been read from it."""

    @property
    def id(self) -> int: ...
    @property
    def alive(self) -> bool: ...
    @property
    def suspended(self) -> bool: ...
    @property
    def runs(self) -> int: ...


class Loader(Protocol):
    @property
    def known(self) -> Modules: ...
    def current(self) -> Modules: ...
    def complete(self) -> Modules: ...
    def module_at(self, address: int) -> Module | None: ...


class Contents(Protocol):
    """One program's memory and what is in it. An exec replaces this."""

    @property
    def view(self) -> View: ...
    @property
    def loader(self) -> Loader: ...
    @property
    def runtimes(self) -> Runtimes: ...
    @property
    def target(self) -> Target: ...


_T = TypeVar("_T", bound=Standstill)


class Subject(Protocol[_T]):
    @property
    def program(self) -> Contents: ...

    @property
    def threads(self) -> Sequence[_T]: ...

    @property
    def stands_still(self) -> bool:
        """Whether nothing in it will change by itself."""

    def thread(self, tid: int) -> _T: ...

    def suspended_thread(self, tid: int, stop: int | None) -> _T:
        """One that has not run since the event `stop`."""

    def require_current(self, stop: int | None) -> None:
        """That nothing has been resumed since that event."""

    def survey(self) -> Survey: ...

    def stack_of(self, thread: _T) -> Stack: ...

    def name_of(self, thread: _T) -> str:
        """The kernel's. Raises ProcessLookupError, as does `inner_id`."""

    def inner_id(self, thread: _T) -> int: ...

    def read_into(self, address: int, buffer: memoryview) -> int: ...

    def unreadable(self, address: int, **data: int) -> RpcError:
        """Says why there is nothing to read there."""

    def open_source(self, path: bytes, client: int) -> int:
        """A program's author chooses what it names, and must not borrow the server's rights."""

    def resolver_caller(self, client: int) -> Callable[[int], int | None] | None:
        """What runs an ifunc's resolver, if that can be done for the client."""

    def attend(self) -> None:
        """Lets it get on, in the middle of a slow request. Raises if it has ended."""

    def reconsider(self) -> None:
        """A module has debug information that the answers so far went without."""
