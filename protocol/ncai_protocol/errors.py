"""The error table, and the exception that carries one of its rows to the wire."""

from enum import IntEnum
from typing import Any, Self


class Code(IntEnum):
    """An error code. JSON-RPC, LSP and NCAI keep their own numbers; ours start at 1000."""

    meaning: str

    def __new__(cls, number: int, meaning: str = "") -> Self:
        code = int.__new__(cls, number)
        code._value_ = number
        code.meaning = meaning
        return code

    PARSE_ERROR = -32700, "The message is not valid JSON or msgpack."
    INVALID_REQUEST = -32600, "The message is not a JSON-RPC 2.0 request."
    METHOD_NOT_FOUND = -32601, "The server has no such method."
    INVALID_PARAMS = -32602, "The schema rejects the parameters; `data.path` locates the fault."
    CANCELLED = -32800, "`$/cancelRequest` ended the wait."

    NONE = 0, "No error."
    INVALID_THREAD = 10, "The session never had that thread."
    THREAD_NOT_SUSPENDED = 13, "The thread is running, and the call needs it suspended."
    THREAD_SUSPENDED = 14, "The thread is suspended already."
    THREAD_NOT_ALIVE = 15, "The thread has ended."
    INVALID_METHOD = 23, "The runtime has no such method."
    INVALID_LOCATION = 24, "The place exists, but cannot be used that way."
    DUPLICATE = 40, "This client has set the same thing already."
    NOT_FOUND = 41, "There is no such symbol, file, breakpoint or watchpoint."
    NOT_AVAILABLE = 98, "This server, CPU or target cannot do that."
    MUST_POSSESS_CAPABILITY = 99, "The client lacks the capability that the call needs."
    NULL_POINTER = 100, "A pointer is null."
    ILLEGAL_ARGUMENT = 103, "A parameter is well formed, but wrong for this target."
    OUT_OF_MEMORY = 110, "The server ran out of memory."
    ACCESS_DENIED = 111, "The kernel or the server's policy refuses."
    INTERNAL = 113, "A fault in the server; its log has the details."
    UNATTACHED_THREAD = 115, "The thread does not belong to a managed runtime."
    INVALID_ENVIRONMENT = 116, "There is no such session, or the client is not in it."
    INTERPRETER_USED = 201, "The runtime compiles nothing."
    NOT_COMPILED = 211, "The method has no compiled code."
    INVALID_ADDRESS = 212, "The address is not mapped, or not mapped for that use."
    INVALID_MODULE = 213, "No such module is loaded."

    UNAUTHENTICATED = 1000, "The connection has not sent the right token in `server.hello`."
    NO_SUCH_PROCESS = 1001, "No live process has that id."
    ALREADY_TRACED = 1002, "Another debugger holds the process."
    LIMIT_EXCEEDED = 1003, "The request or its reply is beyond one of the server's limits."
    TIMEOUT = 1004, "The time ran out; only the wait has ended."
    BAD_EXPRESSION = 1005, "The expression cannot be parsed or evaluated."
    NO_HARDWARE_SLOT = 1006, "The CPU has too few free debug registers."
    TARGET_EXITED = 1007, "The session has ended: its process exited or was detached."
    STALE = 1008, "The thread has run since the event named by `stop`."
    CALL_FAILED = 1009, "The function that `thread.call` ran crashed or threw instead of returning."


class RpcError(Exception):
    """A refusal. Its message names the cause and, where there is one, the remedy."""

    def __init__(self, code: Code, message: str, **data: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def to_wire(self) -> dict[str, Any]:
        return {
            "code": self.code.value,
            "message": self.message,
            "data": {"name": self.code.name, **self.data},
        }
