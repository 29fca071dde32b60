"""What a .NET program says of its own stacks, and ncai's frames in the same form."""

from typing import NamedTuple

from support.java_oracles import managed


class Said(NamedTuple):
    function: str
    token: int | None
    offset: int | None
    line: int | None


class OwnThread(NamedTuple):
    id: int
    frames: list[Said]


def own_threads(parked):
    """By name, those of Parked.cs, which all wait for ever from now on."""
    parked.tell("park")
    threads = (each.split(";") for each in parked.hear().split("|"))
    # A method that has a token and no IL offset is one of the runtime's C++ functions.
    return {
        name: OwnThread(int(id), [each for each in map(_said, frames) if each.offset != -1])
        for name, id, *frames in threads
    }


def _said(text):
    function, token, offset, line = text.rsplit(",", 3)
    if token == "0":
        return Said(f"DynamicClass.{function}", None, None, None)
    return Said(function, int(token), int(offset), int(line) or None)


def as_said(frame):
    return Said(frame["function"], frame.get("token"), frame.get("offset"), frame.get("line"))


def callers_of(function, stack):
    """Its managed ones. None if it is not there."""
    frames = managed(stack)
    names = [frame["function"] for frame in frames]
    return frames[names.index(function) + 1 :] if function in names else None


def is_whole(stack):
    return not stack["truncated"] and "runtimeProblem" not in stack
