"""The events that come from the server's own breakpoints: returns, throws and calls."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.breakpoints import Breakpoint, Breakpoints
from ncai_server.control.method_choices import METHOD_KINDS
from ncai_server.control.method_events import MethodEvents, identify
from ncai_server.control.method_taps import MakeReport
from ncai_server.control.probe_policy import ProbePolicy
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.returns import Returns, return_value
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping.whereabouts import chain_of, real_caller
from ncai_server.control.thread import Thread
from ncai_server.control.watchpoints import Watchpoint
from ncai_server.symbols.names import demangle
from ncai_server.target.view import View, read_word

_THROW = "__cxa_throw"
_OUT_OF_SCOPE = "the frame of the variable that it watched has returned"
_RED_ZONE = 256
"""At least as much as any ABI lets a leaf function use below its sp."""
_LONGEST_NAME = 4096
_DEEPEST_SEARCH = 100_000


class Tracing:
    def __init__(
        self, program: Program, breakpoints: Breakpoints, probes: ProbePolicy, report: MakeReport
    ) -> None:
        self._breakpoints = breakpoints
        self._report = report
        self.methods = MethodEvents(breakpoints, probes, report)
        self._throws: Breakpoint | None = None
        self.move_in(program)

    def move_in(self, program: Program) -> None:
        self._program = program
        self.returns = Returns(program)
        self.methods.move_in(program, self.returns)

    def report_throws(self, wanted: bool) -> None:
        if wanted and not self._throws:
            self._throws = self._breakpoints.set_internal(_THROW, None, self._throwing, None)
        elif self._throws and not wanted:
            self._breakpoints.clear(self._throws)
            self._throws = None

    def notify_pop(self, client: int, thread: Thread, frame_address: int) -> None:
        frames = stack_of(self._program, thread).frames(0, _DEEPEST_SEARCH)
        frame = next((each for each in frames if each.cfa == frame_address), None)
        if frame is None:
            message = f"thread {thread.id} has no frame at {frame_address:#x}; see stack.trace"
            raise RpcError(Code.NOT_FOUND, message)
        if frame.native.shape:
            raise RpcError(
                Code.NOT_AVAILABLE,
                "the runtime may move or replace that frame, so its end cannot be awaited;"
                " step out of it instead",
            )
        caller = real_caller(frame)
        if caller is None:
            raise RpcError(
                Code.INVALID_LOCATION, "that is the outermost frame, which never returns"
            )
        if self.returns.awaits(thread, caller.pc, caller.sp, ("framePop", client, None)):
            raise RpcError(
                Code.DUPLICATE, f"the frame at {frame_address:#x} will be reported already"
            )
        function, fields = chain_of(frame)[0].function, identify(frame)

        def returned(thread: Thread) -> list[Report]:
            value = return_value(self._program, thread, function)
            return [self._report("framePop", thread, {client}, fields | value)]

        self.returns.add(thread, caller.pc, caller.sp, ("framePop", client, None), returned)

    def tie_to_frame(self, watchpoint: Watchpoint, thread: Thread) -> None:
        """If it watches part of one of the thread's frames, it goes when that frame returns."""
        program, wanted = self._program, watchpoint.request

        def returned(thread: Thread) -> list[Report]:
            program.watchpoints.clear(watchpoint)
            fields = {"watchpoint": watchpoint.id, "change": "cleared", "message": _OUT_OF_SCOPE}
            return [Report("watchpointChanged", thread, fields=fields)]

        for frame in stack_of(program, thread).frames(0, _DEEPEST_SEARCH):
            low = frame.sp - (0 if frame.native.callee else _RED_ZONE)
            if frame.cfa and low <= wanted.address < frame.cfa and (caller := real_caller(frame)):
                watchpoint.home = thread, frame.cfa
                purpose = ("watchpoint", wanted.owner, watchpoint.id)
                self.returns.add(thread, caller.pc, caller.sp, purpose, returned)
                return

    def untie(self, watchpoint: Watchpoint) -> None:
        own = ("watchpoint", watchpoint.request.owner, watchpoint.id)
        self.returns.cancel(lambda _, purpose: purpose == own)

    def withdraw(self, client: int) -> None:
        for kind in METHOD_KINDS:
            self.methods.choose(client, kind, None, None)
        self.returns.cancel(lambda _, purpose: purpose[1] == client)

    def _throwing(self, thread: Thread) -> list[Report]:
        thrown, type_info = (thread.task.context.argument(n, self._program.sites) for n in (0, 1))
        fields = {"exception": thrown, "type": type_name(self._program.view, type_info)}
        return [self._report("exception", thread, None, fields)]


def type_name(view: View, type_info: int) -> str:
    # A std::type_info is a vtable pointer, then its mangled name; `*` marks a local type.
    text = view.read(read_word(view, type_info + view.machine.arch.word_size), _LONGEST_NAME)
    name = text.partition(b"\0")[0].removeprefix(b"*")
    # A demangler takes whole symbols, so the type goes in as a function's parameter.
    return demangle(b"_Z1f" + name, parameters=True).removeprefix("f(").removesuffix(")")
