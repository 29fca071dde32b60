"""Stack and source"""

import re

from ncai._core.frames import is_pythons_own, machinery
from ncai.cli.prompt import views
from ncai.cli.prompt.commands.table import command
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.points import anchored, place_of, position_of_main
from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.screen import FAINT, STRONG
from ncai.cli.prompt.syntax import Refusal, first_word, number
from ncai.cli.stack_text import omission, report
from ncai.errors import NotAvailable

_DEPTH = 1024
_LINES = 10


@command("backtrace", "[full] [all] [COUNT]", "bt", "where")
def backtrace(debugger: Debugger, argument: str) -> None:
    """Show the stack: its innermost COUNT frames or, if negative, its outermost.

    `full` adds each frame's variables, and `all` the frames of CPython itself.
    """
    process, screen = debugger.process, debugger.screen
    thread, words = process.stopped_thread(), argument.split()
    count = " ".join(word for word in words if word not in ("full", "all"))
    depth, start = number(count.removeprefix("-"), _DEPTH), 0
    if count.startswith("-"):
        start = max(0, process.call("stack.count", thread=thread)["count"] - depth)
    trace = process.call("stack.trace", thread=thread, start=start, depth=depth)
    frames = trace["frames"]
    hidden = set() if "all" in words else machinery(frames, start) - {process.level}
    if "full" in words:
        levels = [each for each in range(start, start + len(frames)) if each not in hidden]
        replies = [process.send("stack.variables", thread=thread, frame=each) for each in levels]
        for level, reply in zip(levels, replies, strict=True):
            screen.say(*views.stack([frames[level - start]], level, process.level))
            for variable in reply.result()["variables"]:
                screen.say(" " * 8, views.variable(variable))
    else:
        for line in views.stack(frames, start, process.level, hidden):
            screen.say(line)
    if trace["truncated"]:
        why = "... more frames follow" if "next" in trace else f"cut off: {trace.get('reason')}"
        screen.say((f"   {why}", FAINT))
    if "runtimeProblem" in trace:
        screen.say((f"   incomplete: {trace['runtimeProblem']}", FAINT))
    if hidden:
        screen.say((f"   {omission('`bt all`')}", FAINT))


@command("frame", "[NUMBER]", "f")
def frame(debugger: Debugger, argument: str) -> None:
    """Select a frame, or show the selected one again."""
    process = debugger.process
    _select(debugger, process.stopped_thread(), number(argument, process.level, least=0))


@command("up", "[COUNT]", repeats=True)
def up(debugger: Debugger, argument: str) -> None:
    """Select the caller."""
    process, count = debugger.process, number(argument, 1)
    thread = process.stopped_thread()
    above = process.call("stack.trace", thread=thread, start=process.level + 1, depth=count)
    if not above["frames"]:
        raise Refusal("this is the outermost frame")
    if callers := [each for each in _listed(process, above["frames"]) if each > process.level]:
        _select(debugger, thread, callers[:count][-1])
    else:
        _show(debugger, process.level + len(above["frames"]), above["frames"][-1])


@command("down", "[COUNT]", "do", repeats=True)
def down(debugger: Debugger, argument: str) -> None:
    """Select the frame that this one called."""
    process = debugger.process
    thread = process.stopped_thread()
    if not process.level:
        raise Refusal("this is the innermost frame")
    count = min(number(argument, 1), process.level)
    below = process.call("stack.trace", thread=thread, start=process.level - count, depth=count)
    callees = [each for each in _listed(process, below["frames"]) if each < process.level]
    _select(debugger, thread, callees[-count:][0] if callees else process.level - count)


def _listed(process: Process, passed: list[Record]) -> list[int]:
    """The numbers that `bt` shows, if a move from one of them would count CPython's own frames."""
    if not any(map(is_pythons_own, passed)):
        return []
    depth = process.level + len(passed) + _DEPTH
    frames = process.call("stack.trace", thread=process.stopped_thread(), depth=depth)["frames"]
    hidden = machinery(frames)
    is_listed = process.level < len(frames) and process.level not in hidden
    return [each for each in range(len(frames)) if each not in hidden] if is_listed else []


@command("thread", "[NUMBER | apply all bt]", "t")
def thread(debugger: Debugger, argument: str) -> None:
    """Select a thread, by its id or its number in `info threads`.

    `thread apply all bt` shows every stack, like ones once, even while the process runs.
    """
    process = debugger.process
    word, rest = first_word(argument)
    if word == "apply":
        if not re.fullmatch(r"all\s+(bt|backtrace|where)(\s+(full|all))*", rest):
            raise Refusal("only `thread apply all bt [full]` is understood")
        options = rest.split()[2:]
        dump = process.call("stack.dump", variables="full" in options)
        pid, remedy = process.live()["pid"], "`thread apply all bt all`"
        for line in report(pid, dump["threads"], whole="all" in options, remedy=remedy):
            debugger.screen.say(line)
        return
    wanted = number(argument, process.thread)
    ids = [each["thread"] for each in process.call("thread.list")["threads"]]
    if wanted not in ids and wanted > len(ids):
        raise Refusal(f"there is no thread {wanted}; `info threads` lists them")
    _select(debugger, wanted if wanted in ids else ids[wanted - 1], 0)


@command("list", "[PLACE[,LAST] | -]", "l", operand="place")
def list_(debugger: Debugger, argument: str) -> None:
    """Show source: around a place, or else the next lines, or with - those before."""
    process, overview = debugger.process, debugger.overview
    span = re.fullmatch(r"(.+),\s*([0-9]+)", argument)
    place = span[1] if span else argument
    if overview.listed and argument in ("", "-"):
        file, shown = overview.listed
        if argument and shown.start == 1:
            raise Refusal(f"that was the start of {file}")
        lines = range(shown.stop, shown.stop + _LINES)
        lines = range(max(1, shown.start - _LINES), shown.start) if argument else lines
    else:
        if overview.listed and place.isdecimal():
            place = f"{overview.listed[0]}:{place}"
        file, line = _position(process, "" if place == "-" else place.strip())
        first = line if span else max(1, line - _LINES // 2)
        lines = range(first, int(span[2]) + 1 if span else first + _LINES)
    source = debugger.sources.get(file)
    if source.problem and not source.lines:
        raise Refusal(source.problem)
    if lines.start > len(source.lines):
        raise Refusal(f"{source.path} has only {len(source.lines)} lines")
    overview.list_source(source, lines)
    overview.listed = file, lines
    debugger.again = "list -" if argument == "-" else "list"


@command("directory", "[ROOT]", "dir")
def directory(debugger: Debugger, argument: str) -> None:
    """Add a root in which to look for Java sources.

    A root is a folder of packages, a Maven or Gradle project, or an archive such as a JDK's
    lib/src.zip. The working directory is searched last.
    """
    roots = debugger.sources.roots
    if argument:
        try:
            roots.add(argument)
        except ValueError as error:
            raise Refusal(str(error)) from None
        debugger.sources.forget()
    debugger.screen.say(f"Source roots: {', '.join(roots.given) or 'none'}")


def _position(process: Process, spelling: str) -> tuple[str, int]:
    if not spelling and (main := position_of_main(process)):
        return main["file"], main["line"]
    place = place_of(anchored(spelling, process), process)
    if "file" not in place and (method := _method(process, place.get("function", ""))):
        file = method.get("file", "FILE")
        raise Refusal(f"{method['function']} is a managed method; give a line: `list {file}:LINE`")
    if "file" not in place:
        at = place["address"] if "address" in place else _entry_of(process, place["function"])
        place = process.call("symbol.resolve", address=at)
    if "file" not in place:
        why = place.get("debugProblem", "that code has no source line")
        raise Refusal(f"{why}; try `disassemble`")
    return place["file"], place["line"]


def _method(process: Process, name: str) -> Record | None:
    """A managed one."""
    try:
        found = process.call("runtime.findMethods", name=name)["methods"] if "." in name else []
    except NotAvailable:
        return None
    return found[0] if found else None


def _entry_of(process: Process, function: str) -> int:
    found = process.call("symbol.lookup", name=function)["symbols"]
    if not found:
        raise Refusal(f"no module has a function `{function}`")
    return int(found[0]["address"])


def _select(debugger: Debugger, thread: int, level: int) -> None:
    process = debugger.process
    frames = process.call("stack.trace", thread=thread, start=level, depth=1)["frames"]
    if not frames:
        raise Refusal(f"there is no frame {level}")
    process.thread, process.running = thread, False
    _show(debugger, level, frames[0])


def _show(debugger: Debugger, level: int, frame: Record) -> None:
    debugger.process.level, debugger.process.frame = level, frame
    debugger.screen.say((f"Frame {level}", STRONG), ": ", views.place(frame))
    debugger.overview.show()


def show_top(debugger: Debugger) -> None:
    _select(debugger, debugger.process.thread, 0)
