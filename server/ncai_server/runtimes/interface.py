"""What the server asks of any managed runtime."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.steering import Steering
from ncai_server.target.module import Module
from ncai_server.unwind.generated import Call, Interpreter, Walker


class UnreadableError(RpcError):
    """The runtime's data is missing, half written, or laid out in a way that we do not know."""

    def __init__(self, why: str) -> None:
        super().__init__(Code.NOT_AVAILABLE, why)


class BusyError(UnreadableError):
    """It can be read again once the runtime has run a little, as after a collection."""


class ThreadRole(NamedTuple):
    kind: Literal["managed", "vmInternal"]
    name: str | UnreadableError


class ThreadObject(NamedTuple):
    """A thread as the program knows it."""

    object: int
    id: int
    name: str
    mounted: "ThreadObject | None" = None
    """The virtual thread that it is running."""


class Loader(NamedTuple):
    """All None for the runtime's built-in one, which is no object."""

    object: int | None = None
    type: str | None = None
    name: str | None = None


class MethodName(NamedTuple):
    method: int
    function: str
    signature: str
    file: str | None
    token: int | None = None
    assembly: str | None = None


class Version(NamedTuple):
    """One compilation of a method."""

    address: int
    size: int
    compilation: int
    tier: int
    current: bool
    """New calls may still enter it."""
    entry_offset: int | None
    """If it takes over a running activation, the bytecode at which it does."""


class Mapping(NamedTuple):
    """An address of compiled code, and the calls that are under way there."""

    address: int
    compilation: int
    scopes: Sequence[Call]
    """Innermost first."""
    exact: bool = True
    scope_offset: int | None = None
    object_offset: int | None = None
    method_handle_call: bool = False
    returns_object: bool = False


class InstrumentedOffset(NamedTuple):
    original: int
    instrumented: int
    accurate: bool


class Inspection(Walker, Protocol):
    """One look at a runtime. It keeps what it reads, so it must not outlast a request or a stop.

    Any method may raise UnreadableError, except those of `Walker`. What a runtime does not have,
    it inherits from here.
    """

    runtime: "Runtime"

    def version(self) -> str: ...

    def find_methods(self, name: str) -> list[MethodName]: ...

    def method_name(self, method: int) -> MethodName | None:
        """None if the id is not this runtime's. The methods below take only its own."""

    def versions(self, method: int) -> list[Version]: ...

    def code_map(self, method: int) -> list[Mapping]: ...

    def locate(self, method: int, offset: int) -> list[int]: ...

    def instrumentation_map(self, method: int) -> list[InstrumentedOffset]:
        return []

    def resolve(self, address: int) -> Mapping | None:
        """None if no compiled method is there."""
        return None

    def stub_name(self, address: int) -> str | None:
        """Of generated code that is no method's."""
        return None

    def stub_start(self, address: int) -> int:
        """Of the code that `stub_name` has named."""
        return address

    def require_compiler(self) -> None:
        """Raises INTERPRETER_USED if it compiles nothing."""
        return

    def thread_roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        """Of those that are this runtime's. A thread's id is that in its own PID namespace."""

    def gil_holders(self) -> dict[int, range]:
        """By the inner id of each thread that holds a global lock, where others wait for it."""
        return {}

    def thread_object(self, inner_id: int) -> ThreadObject | None: ...

    def thread_running(self, id: int) -> int | None:
        """The inner id for that of a `ThreadObject`. Raises THREAD_NOT_ALIVE if it has ended."""

    def source_files(self) -> Iterable[str]:
        """The paths that its own debug information names."""
        return ()

    def module_kind(self, module: Module) -> Literal["jniLibrary", "vmInternal"] | None:
        return None

    def loader_of(self, module: Module) -> Loader | None:
        return None


class Runtime(Protocol):
    name: str
    module: Module
    steering: Steering

    def inspect(self) -> Inspection: ...

    def interpreter(self) -> Interpreter | None:
        """A fresh look, if its calls have no native frames."""
        return None

    def close(self) -> None:
        """Its module or the session has gone."""
        return
