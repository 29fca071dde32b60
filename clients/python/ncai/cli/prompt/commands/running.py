"""Running"""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ncai.cli.prompt.commands.table import command
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.points import Point, anchored, place_of
from ncai.cli.prompt.process import Record
from ncai.cli.prompt.syntax import Refusal, number, signal_named, split
from ncai.errors import ServerError

_LONGEST_LINE = 2000
"""In instructions."""
_CHUNK = 1 << 20


@command("run", "[ARGUMENT...] [< FILE] [&]", "r")
def run(debugger: Debugger, argument: str) -> None:
    """Run the program from its start.

    Arguments are split as a shell would, but not expanded, and are kept for later runs.
    FILE, on this machine, is its input. With &, the prompt comes back at once.
    """
    argument, background = _in_background(argument)
    _restart(debugger, argument)
    debugger.runner.go("session.resume", background)


@command("start", "[ARGUMENT...] [< FILE]")
def start(debugger: Debugger, argument: str) -> None:
    """Run the program from its start to `main`."""
    _restart(debugger, argument)
    point = Point("main", temporary=True)
    debugger.points.add(point)
    if not point.state["addresses"]:
        debugger.points.delete(point)
        raise Refusal("the program has no symbol `main`; it waits at its entry point")
    debugger.runner.go("session.resume")


@command("continue", "[&]", "c", "cont", "fg", repeats=True)
def continue_(debugger: Debugger, argument: str) -> None:
    """Resume all threads until something stops them.

    Ctrl-C pauses them. With &, the prompt comes back at once.
    """
    rest, background = _in_background(argument)
    if rest:
        raise Refusal("usage: continue [&]; to pass hits by, use `ignore`")
    debugger.overview.by_instruction = False
    debugger.runner.go("session.resume", background)


@command("interrupt")
def interrupt(debugger: Debugger, _: str) -> None:
    """Pause all threads, as Ctrl-C does."""
    debugger.runner.pause()


@command("next", "[COUNT]", "n", repeats=True)
def next_(debugger: Debugger, argument: str) -> None:
    """Run to the next line, through calls."""
    _step(debugger, "over", "line", number(argument, 1))


@command("step", "[COUNT]", "s", repeats=True)
def step(debugger: Debugger, argument: str) -> None:
    """Run to the next line, into calls."""
    _step(debugger, "into", "line", number(argument, 1))


@command("nexti", "[COUNT]", "ni", repeats=True)
def nexti(debugger: Debugger, argument: str) -> None:
    """Run one instruction, or a whole call."""
    _step(debugger, "over", "instruction", number(argument, 1))


@command("stepi", "[COUNT]", "si", repeats=True)
def stepi(debugger: Debugger, argument: str) -> None:
    """Run one instruction, of this thread alone."""
    _step(debugger, "into", "instruction", number(argument, 1))


@command("finish", "", "fin", repeats=True)
def finish(debugger: Debugger, _: str) -> None:
    """Run until the selected frame returns, and show its result."""
    process, count = debugger.process, 1
    if level := process.level:
        trace = process.call("stack.trace", thread=process.stopped_thread(), depth=level + 2)
        frames = trace["frames"]
        if [each.get("language") for each in frames[level:]] == ["python"] * 2:
            raise Refusal(
                "this Python frame returns to its caller inside the interpreter, with no place to "
                "stop; `finish` a C frame, or a Python frame that C has called"
            )
        # Python frames and tail calls have no returns of their own.
        count = level + 1 - sum(each["synthesized"] for each in frames[: level + 1])
    _step(debugger, "out", "line", count)


@command("until", "[PLACE]", "u", operand="place", repeats=True)
def until(debugger: Debugger, argument: str) -> None:
    """Run to a place in this frame, or to its return.

    Without a place it is `next`, except that at the end of a loop it finishes the loop.
    """
    process = debugger.process
    if argument:
        _run_to(debugger, place_of(anchored(argument, process), process), passes_recursion=True)
        return
    process.stopped_thread()
    before = process.frame

    def went_back(event: Record) -> bool:
        frame = event.get("frame", {})
        is_same = all(frame.get(key) == before.get(key) for key in ("frameAddress", "function"))
        return event["kind"] == "step" and is_same and frame["pc"] < before["pc"]

    code = process.call("code.disassemble", address=before["pc"], count=_LONGEST_LINE)
    beyond = [each for each in code["instructions"] if each.get("line") != before.get("line")]
    if not beyond or process.level:
        _step(debugger, "over", "line", 1)
        return
    with _hiding(debugger, went_back):
        _step(debugger, "over", "line", 1)
    if process.session and went_back(debugger.events.stop):
        _run_to(debugger, {"address": beyond[0]["address"]}, passes_recursion=True)


@command("advance", "PLACE", operand="place")
def advance(debugger: Debugger, argument: str) -> None:
    """Run to a place in any frame, or to this one's return."""
    process = debugger.process
    _run_to(debugger, place_of(anchored(argument, process), process), passes_recursion=False)


@command("signal", "SIGNAL", operand="signal")
def signal(debugger: Debugger, argument: str) -> None:
    """Continue with a signal; 0 discards the one that stopped the thread."""
    process = debugger.process
    wanted = signal_named(argument)
    if process.running:
        process.call("signal.send", signal=wanted)
    else:
        debugger.runner.go_with(wanted)


@command("input", "[TEXT]")
def input_(debugger: Debugger, argument: str) -> None:
    """Give the program a line of input, to read when it runs."""
    debugger.process.call("console.write", data=f"{argument}\n".encode(errors="surrogateescape"))


@command("kill", "", "k")
def kill(debugger: Debugger, _: str) -> None:
    """Kill the process."""
    debugger.runner.kill()


@command("detach")
def detach(debugger: Debugger, _: str) -> None:
    """Let go of the process, which runs on."""
    debugger.runner.detach()


def _in_background(argument: str) -> tuple[str, bool]:
    return argument.removesuffix("&").strip(), argument.endswith("&")


def _restart(debugger: Debugger, argument: str) -> None:
    runner, program = debugger.runner, debugger.runner.program
    if program is None:
        raise Refusal("this process was not launched from here, so it cannot be run again")
    arguments, *redirections = split(argument, "<")
    if len(split(argument, "[>|;]")) > 1 or len(redirections) > 1:
        raise Refusal("no shell runs the program: only `< FILE` is understood; quote the rest")
    try:
        words = shlex.split(arguments)
        files = [Path(name).expanduser() for each in redirections for name in shlex.split(each)]
        if len(files) != len(redirections):
            raise Refusal("`<` takes one file, and comes last")
        data = files[0].read_bytes() if files else None
    except (ValueError, OSError) as error:
        raise Refusal(str(error)) from None
    if words or files or not runner.fresh:
        runner.finish()
        debugger.sources.forget()
        argv = [program["argv"][0], *words] if words else program["argv"]
        runner.launch(program | {"argv": argv}, piped=data is not None)
    if data is not None:
        for at in range(0, len(data), _CHUNK):
            debugger.process.call("console.write", data=data[at : at + _CHUNK])
        debugger.process.call("console.write", close=True)
    debugger.overview.by_instruction = False


def _step(debugger: Debugger, mode: str, unit: str, count: int) -> None:
    thread = debugger.process.stopped_thread()
    debugger.overview.by_instruction = unit == "instruction"
    debugger.runner.go("thread.step", thread=thread, mode=mode, unit=unit, count=count)


def _run_to(debugger: Debugger, place: Record, passes_recursion: bool) -> None:
    process, events = debugger.process, debugger.events
    thread, ours = process.stopped_thread(), process.frame
    debugger.overview.by_instruction = False

    def is_deeper(event: Record) -> bool:
        frame = event.get("frame", {})
        recurs = event["kind"] == "step" and frame.get("function") == ours.get("function")
        known = "frameAddress" in frame and "frameAddress" in ours
        return (
            passes_recursion and recurs and known and frame["frameAddress"] < ours["frameAddress"]
        )

    with _stopping_at_return(debugger, ours), _hiding(debugger, is_deeper):
        debugger.runner.go("thread.runTo", thread=thread, **place)
        while process.session and is_deeper(events.stop):
            debugger.runner.go("thread.runTo", thread=thread, **place)


@contextmanager
def _hiding(debugger: Debugger, is_on_the_way: Callable[[Record], bool]) -> Iterator[None]:
    debugger.events.is_on_the_way = is_on_the_way
    try:
        yield
    finally:
        debugger.events.is_on_the_way = None


@contextmanager
def _stopping_at_return(debugger: Debugger, frame: Record) -> Iterator[None]:
    """A breakpoint, since `stack.notifyFramePop` cannot be taken back."""
    process, events = debugger.process, debugger.events
    if "returnAddress" in frame and "frameAddress" in frame:
        events.waypoint = process.call(
            "breakpoint.set",
            address=frame["returnAddress"],
            thread=process.thread,
            condition=f"(uintptr_t)$sp >= {frame['frameAddress']:#x}",
        )["breakpoint"]
    try:
        yield
    finally:
        waypoint, events.waypoint = events.waypoint, None
        if waypoint and process.session:
            with suppress(ServerError):
                process.call("breakpoint.clear", breakpoint=waypoint)
