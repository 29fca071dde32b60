"""A profile's stacks as paths of names, outermost first."""

from collections import Counter
from typing import NamedTuple

from ncai.types import Profile, ProfileFrame


class Label(NamedTuple):
    name: str
    kind: str
    module: str = ""


TRUNCATED = Label("[truncated]", "other")


def folded(profile: Profile, *, threads: bool = False) -> str:
    """One line for each stack, as `main;parse;read 12`. With `threads`, under its thread's name."""
    lines: Counter[str] = Counter()
    for path, count in paths(profile, threads).items():
        lines[";".join(label.name.replace(";", ":") for label in path)] += count
    return "".join(f"{line} {count}\n" for line, count in sorted(lines.items()))


def paths(profile: Profile, threads: bool) -> Counter[tuple[Label, ...]]:
    labels = list(map(_label, profile.frames))
    counts: Counter[tuple[Label, ...]] = Counter()
    for stack in profile.stacks:
        roots = [Label(_printable(stack.thread_name) or "[thread]", "other")] if threads else []
        roots += [TRUNCATED] if stack.reason else []
        counts[(*roots, *(labels[index] for index in reversed(stack.frames)))] += stack.samples
    return counts


def summary(profile: Profile) -> str:
    parts = [
        f"{profile.samples:,} samples in {profile.seconds:.1f} s at {profile.frequency} Hz",
        f"{profile.lost:,} lost",
        f"{profile.truncated:,} truncated",
    ]
    return ", ".join(parts if profile.kernel else [*parts, "user time only"])


def _label(frame: ProfileFrame) -> Label:
    module = _printable(frame.module_name or "")
    if frame.kind == "kernel":
        return Label("[kernel]", "kernel")
    if frame.kind == "signal":
        return Label("[signal]", "other")
    if not frame.function:
        return Label(f"[{module or 'unknown'}]", "other", module)
    # A method is inlined in one compilation and not in the next, and is one function to its author.
    return Label(_printable(frame.function), "native" if module else "managed", module)


def _printable(text: str) -> str:
    """A name is the target's to choose. It must not end a line, or reorder the text around it."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
