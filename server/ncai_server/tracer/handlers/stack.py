import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ncai_server.control.blocking import Blocking
from ncai_server.control.sleepers import Sleepers
from ncai_server.control.stacks import LiveThread, stack_of, survey_of
from ncai_server.control.thread import Thread
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.stacks import Stack
from ncai_server.target.module import Module
from ncai_server.tracer import frames, managed
from ncai_server.tracer.handlers.variable import variables_of
from ncai_server.tracer.outbox import Result, pack
from ncai_server.tracer.request import Query, Request, handles, reads
from ncai_server.tracer.subject import Standstill

_USUAL_DEPTH = 1024
_MOST_IN_A_REPLY = 50_000
_FRAMES_A_TURN = 4096


@reads("stack.count")
def count(request: Query) -> Result:
    stack = _stack_as_far_as(request, 1 << 32)
    result: dict[str, Any] = {"count": stack.count(), "truncated": stack.truncated is not None}
    if stack.runtime_problem:
        result["runtimeProblem"] = stack.runtime_problem
    return result | {"reason": stack.truncated} if stack.truncated else result


@reads("stack.trace")
def trace(request: Query) -> Result:
    start, depth = request.params.get("start", 0), depth_of(request)
    stack = _stack_as_far_as(request, start + depth)
    thread = request.subject.thread(request.params["thread"])
    if request.params.get("trampolines") and isinstance(thread, Thread) and thread.visit:
        return frames.page_with_trampoline(stack, thread.visit, start, depth)
    return frames.page(stack, start, depth)


@dataclass(slots=True)
class _Reading:
    """What a dump takes from one thread while it stands still."""

    thread: Thread
    stack: Stack | None = None
    fields: dict[str, Any] = field(default_factory=dict)


@handles("stack.dump")
def dump(request: Request) -> Result:
    depth = depth_of(request)
    if not request.params.get("variables"):
        with _uncollected():
            readings = _read_in_a_pause(request, depth)
            # Encoded here, so that its frames are gone before the collector is back.
            return bytearray(pack({"threads": _describe_all(request, readings, depth)}))
    if any(not thread.suspended for thread in request.control.threads.live):
        # A first look shows which debug files are needed, and loads them while the threads run.
        _describe_all(request, _read_in_a_pause(request, depth), depth)
    with _paused(request):
        readings = _read_all(request, depth)
        threads = _describe_all(request, readings, depth)
        for reading, described in zip(readings, threads, strict=True):
            add_variables(request, reading.thread, described["frames"])
    return {"threads": threads}


def depth_of(request: Query) -> int:
    return int(min(request.params.get("depth", _USUAL_DEPTH), _MOST_IN_A_REPLY))


def bare_modules(request: Query) -> Callable[[Module], bool] | None:
    """Those whose debug information a `brief` dump leaves unread. None if it is a full one."""
    if not request.params.get("brief") or request.params.get("variables"):
        return None
    hosts = {each.module for each in request.subject.program.runtimes if each.interpreter()}
    # A program that has the interpreter linked in keeps its lines.
    mere = {each for each in hosts if "python" in each.name}
    return cache(lambda it: it in mere or it.debug_files.is_the_systems) if hosts else None


def _stack_as_far_as(request: Query, depth: int) -> Stack:
    """An overflowed stack takes seconds to walk, and other threads' stops should not wait."""
    stack = request.subject.stack_of(request.suspended_thread())
    reached = _FRAMES_A_TURN
    while reached < depth and (known := len(stack.unwind(reached))) >= reached:
        request.subject.attend()
        reached = known + _FRAMES_A_TURN
    return stack


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """A dump makes many objects and no garbage. Collecting would take a third of its pause."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def _paused(request: Request) -> Iterator[None]:
    """Stops the running threads without suspending them, unless the client only observes."""
    control = request.control
    if request.member.control:
        request.host.attend()
        control.tracees.halt_process(control.process)
        control.tracees.dispatch()
        request.session.require_live()
    # Loading a debug file serves stops as it goes, which would set these running.
    held, control.scheduler.ready = control.scheduler.ready, {}
    try:
        yield
    finally:
        control.scheduler.ready |= held
        request.host.attend()


def _read_in_a_pause(request: Request, depth: int) -> list[_Reading]:
    loader = request.control.program.loader
    if loader.known.has_loose_code and loader.known.find_jits():
        loader.complete()  # A JIT may have thousands of images.
    sleepers = _rehearse(request, depth)
    with _paused(request):
        return _read_all(request, depth, sleepers)


def _rehearse(request: Request, depth: int) -> Sleepers | None:
    """Does all that a managed runtime's stacks need and that can be done while it runs."""
    control = request.control
    if not request.member.control or all(thread.suspended for thread in control.threads.live):
        return None
    if not (looks := control.program.runtimes.inspect()):
        return None
    sleepers = Sleepers(control.program)
    # A walk that has interpreted calls in it cannot be kept.
    if not all(look.runtime.interpreter() for look in looks):
        with _paused(request):
            sleepers.glance(control.threads.live)
    # Unpacking libc's lines takes another core as long as a runtime's tables take this one.
    for module in filter(None, map(control.program.loader.known.at, sleepers.places)):
        module.debug_files.read_ahead()
    for look in looks:
        # To answer, it loads the runtime's tables. The stacks will say why if it cannot.
        with contextlib.suppress(UnreadableError):
            look.version()
    sleepers.walk(depth, request.host.attend)
    request.session.require_live()
    return sleepers


def _read_all(request: Request, depth: int, sleepers: Sleepers | None = None) -> list[_Reading]:
    program, threads = request.control.program, request.control.threads
    survey, blocking = survey_of(program), Blocking(program, threads)
    readings, is_bare = [], bare_modules(request)
    for thread in threads.live:
        reading = _Reading(thread)
        with contextlib.suppress(ProcessLookupError):
            if thread.stopped and (thread.suspended or request.member.control):
                walked = sleepers.stack_of(thread) if sleepers else None
                if is_bare:
                    # Not the thread's own, which later requests count their frames in.
                    state = LiveThread(program, thread)
                    reading.stack = walked or Stack(survey, state, thread.hidden_inlines)
                    reading.stack.is_bare = is_bare
                else:
                    reading.stack = walked or stack_of(program, thread, survey)
                reading.stack.capture(depth)
            elif request.member.control or thread.suspended:
                reading.fields["error"] = "it would not stop: it is in uninterruptible sleep"
            else:
                reading.fields["error"] = "it is running, and pausing it needs `control`"
            reading.fields |= blocking.read(thread)
            readings.append(reading)
    managed.with_gil(request, {each.thread: each.fields for each in readings})
    return readings


def _describe_all(request: Request, readings: list[_Reading], depth: int) -> list[dict[str, Any]]:
    lengths = [len(each.stack.frames(0, depth)) for each in readings if each.stack]
    depth = fair_share(lengths, depth)
    threads, identities = [], managed.identities(request, [each.thread for each in readings])
    blocking = Blocking(request.control.program, request.control.threads)
    for reading in readings:
        blocking.named(reading.fields)
        identity = identities.get(reading.thread, {"name": ""})
        stack = reading.stack
        page = frames.page(stack, 0, depth) if stack else {"frames": [], "truncated": True}
        threads.append({"thread": reading.thread.id} | identity | reading.fields | page)
    return threads


def fair_share(lengths: list[int], depth: int) -> int:
    """The greatest depth at which all the stacks fit in one reply."""
    room = _MOST_IN_A_REPLY
    for done, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - done)
        if length > share:
            return share
        room -= length
    return depth


def add_variables(request: Query, thread: Standstill, described: list[dict[str, Any]]) -> None:
    for index, frame in enumerate(described):
        with contextlib.suppress(ProcessLookupError):
            frame["variables"] = variables_of(request, thread, index)
            # It is about to run, so they would have expired before the client saw them.
            for variable in () if thread.suspended else frame["variables"]:
                variable.pop("reference", None)
