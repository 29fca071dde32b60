"""A dump of stacks as text: threads that stand in the same place are shown once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from ncai._core.frames import instrumentation, is_tail_call, machinery
from ncai.cli.colour import Paint, Style, joined, plain
from ncai.cli.colour import printable as printable

Thread = dict[str, Any]
Frame = dict[str, Any]

_MOST_NAMED = 8
_MOST_REPEATS = 3
_TOLD = ("syscall", "reason", "error", "holdsGil", "runtimeProblem")


def report(
    pid: int, threads: list[Thread], paint: Paint = plain, whole: bool = False, remedy: str = ""
) -> Iterator[str]:
    """Unless `whole`, it leaves out CPython's own frames. `remedy` is the way to see them."""
    groups: defaultdict[object, list[Thread]] = defaultdict(list)
    for thread in threads:
        groups[_likeness(thread)].append(thread)
    yield f"Process {pid}: {_count(len(threads), 'thread')}, {_count(len(groups), 'stack')}"
    names = {thread["thread"]: thread["name"] for thread in threads}
    for cycle in _deadlocks(threads):
        chain = " waits for ".join(_label(each, names) for each in (*cycle, cycle[0]))
        yield paint(f"Deadlock: {chain}", Style.ERROR)
    any_hidden = False
    for group in groups.values():
        hidden = set() if whole else machinery(group[0]["frames"])
        any_hidden |= bool(hidden)
        yield ""
        yield from _group(group, names, hidden, paint)
    if any_hidden:
        yield ""
        yield f"{omission(remedy)}."


def omission(remedy: str) -> str:
    return "CPython's own frames are left out" + (f"; {remedy} shows them" if remedy else "")


def death(session: dict[str, Any], paint: Paint = plain) -> Iterator[str]:
    """For a session on a core file."""
    if command := session["core"]["command"]:
        yield f"Core of: {command}"
    if (event := session["event"])["kind"] == "signal":
        fault = f" at address {event['faultAddress']:#x}" if "faultAddress" in event else ""
        sender = f" from process {event['sender']}" if event.get("sender") else ""
        yield paint(f"Thread {event['thread']} got {event['name']}{fault}{sender}", Style.ERROR)


def _likeness(thread: Thread) -> object:
    # Interpreted methods all run at the same few addresses.
    frames = tuple(
        (frame["pc"], frame.get("method"), frame.get("offset"), *_variables(frame))
        for frame in thread["frames"]
    )
    # Workers that each idle on their own futex are alike; those behind different locks are not.
    lock = thread.get("waitsFor", {})
    held = lock.get("address") if lock.get("kind") != "futex" else None
    return frames, held, *map(thread.get, _TOLD)


def _group(
    group: list[Thread], names: dict[int, str], hidden: set[int], paint: Paint
) -> Iterator[str]:
    first = group[0]
    members = ", ".join(_label(thread["thread"], names) for thread in group[:_MOST_NAMED])
    if len(group) > _MOST_NAMED:
        members += f" and {len(group) - _MOST_NAMED:,} more"
    title = f"Thread {members}" if len(group) == 1 else f"{len(group):,} threads: {members}"
    yield paint(title, Style.HEADING)
    if first.get("holdsGil"):
        yield "  holds the GIL"
    if "syscall" in first:
        yield f"  blocked in {first['syscall']}{_lock(group, names)}"
    yield from _frames(first["frames"], hidden, paint)
    if why := first.get("error"):
        yield paint(f"  no stack: {why}", Style.WARNING)
    elif why := first.get("reason"):
        yield paint(f"  cut off: {why}", Style.WARNING)
    if why := first.get("runtimeProblem"):
        yield paint(f"  incomplete: {why}", Style.WARNING)


def _lock(group: list[Thread], names: dict[int, str]) -> str:
    lock = group[0].get("waitsFor")
    if lock is None or any(thread.get("waitsFor") != lock for thread in group):
        return ""
    what = f"{lock['name']} ({lock['address']:#x})" if "name" in lock else f"{lock['address']:#x}"
    owner = lock.get("owner")
    if lock["kind"] == "join":
        return f", waiting for thread {_label(owner, names)} to end"
    if lock["kind"] != "mutex":
        return f" on {what}"
    if owner is None:
        return f", waiting for mutex {what}"
    if lock.get("name") == "GIL":
        return f", waiting for the GIL, held by thread {_label(owner, names)}"
    absent = "" if owner in names else ", which has ended or is in another process"
    return f", waiting for mutex {what}, held by thread {_label(owner, names)}{absent}"


def _frames(frames: list[Frame], hidden: set[int], paint: Paint) -> Iterator[str]:
    width = len(str(len(frames) - 1))
    kept = (number for number in range(len(frames)) if number not in hidden)
    for lines, run in groupby(kept, lambda n: (_frame(frames[n], paint), *_variables(frames[n]))):
        length = len(numbers := list(run))
        shown = length if length <= _MOST_REPEATS else 1
        for number in numbers[:shown]:
            yield joined(f"  #{number:<{width}} ", lines[0])
            yield from (f"{'':{width + 8}}{line}" for line in lines[1:])
        if shown < length:
            yield f"  {'':{width + 1}} ... the same, {length - 1:,} more times"


def _frame(frame: Frame, paint: Paint = plain) -> str:
    if frame["kind"] == "signal":
        return f"<signal {frame['signal']}>" if "signal" in frame else "<signal>"
    name = frame.get("function")
    text = paint(name, Style.FUNCTION) if name else paint(f"{frame['pc']:#x}", Style.ADDRESS)
    if "line" in frame:
        text = joined(text, " at ", paint(frame.get("file", "?"), Style.FILE), f":{frame['line']}")
    elif home := frame.get("moduleName") or frame.get("assembly"):
        text = joined(text, " in ", paint(home, Style.FILE))
    return joined(text, f" [{shown}]") if (shown := notes(frame)) else text


def notes(frame: Frame) -> str:
    is_bodiless = "method" in frame and frame.get("exact") and "offset" not in frame
    found = {
        "inlined": frame.get("inlined"),
        "tail call": is_tail_call(frame),
        "inferred": frame.get("foundBy"),
        "native": is_bodiless and "instrumentedOffset" not in frame,
        instrumentation(frame): "instrumentedOffset" in frame,
    }
    return ", ".join(note for note, applies in found.items() if applies)


def _variables(frame: Frame) -> Iterable[str]:
    return (f"{each['name']} = {each['text']}" for each in frame.get("variables", ()))


def _deadlocks(threads: list[Thread]) -> Iterator[list[int]]:
    awaited = {t["thread"]: t["waitsFor"].get("owner") for t in threads if "waitsFor" in t}
    while awaited:
        path, thread = [], next(iter(awaited))
        while thread in awaited:
            path.append(thread)
            thread = awaited.pop(thread)
        if thread in path:
            yield path[path.index(thread) :]


def _label(thread: int, names: dict[int, str]) -> str:
    return f'{thread} "{names[thread]}"' if names.get(thread) else str(thread)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
