"""Steered.java, and a session on it."""

from contextlib import contextmanager

from support import java
from support.debuggee import Debuggee
from support.programs import SOURCES

LOADS, THROWS = -1, -2
HOT = 20_000
"""Calls enough for the last tier."""


def line(marker, file="Steered.java"):
    lines = (SOURCES / "java" / file).read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if text.endswith(f"// {marker}"))


def real_calls(*methods):
    """Options that compile in the foreground, so that a count of calls decides what is compiled."""
    never = (f"-XX:CompileCommand=dontinline,{method}" for method in methods)
    return ("-Xbatch", "-XX:CompileCommand=quiet", *never)


def command(jdk, *options):
    methods = (f"Steered::{name}" for name in ("leaf", "work", "guarded", "element", "poke"))
    quiet = ("-XX:+SuppressFatalErrorMessage", "-XX:-CreateCoredumpOnCrash", "-XX:+UseSerialGC")
    options = (*real_calls(*methods), *quiet, *options)
    return java.command(jdk, "Steered", java.jni_library("steered"), options=options)


def result(x, factor=2):
    y = (x + 1) ^ 5
    return (2 * (y + 1) if factor == 2 else 3 * y) + 1


class Steered(Debuggee):
    def __init__(self, wire, jvm):
        super().__init__(wire, wire.call("session.attach", pid=jvm.pid, suspend=False))
        self.jvm = jvm

    def ask(self, text):
        self.jvm.tell(text)
        return int(self.jvm.hear())

    def stop_in(self, text):
        """The event at which the command is suspended."""
        after = self.wire.call("session.attach", session=self.session)["seq"]
        self.jvm.tell(text)
        return self.call("session.wait", after=after, kinds=["breakpoint", "signal"])["event"]

    def answer(self):
        """Lets the command finish, with no breakpoints."""
        self.clear_all()
        self.call("session.resume")
        return int(self.jvm.hear())

    def clear_all(self):
        for each in self.call("breakpoint.list")["breakpoints"]:
            self.call("breakpoint.clear", breakpoint=each["breakpoint"])

    def now(self, breakpoint):
        listed = self.call("breakpoint.list")["breakpoints"]
        return next(each for each in listed if each["breakpoint"] == breakpoint["breakpoint"])


@contextmanager
def attached(wire, jdk, *options):
    with java.Jvm(command(jdk, *options)) as jvm:
        yield Steered(wire, jvm)


def place(event):
    return event["frame"].get("function"), event["frame"].get("line")


def names(target, thread):
    return [each.get("function") for each in target.call("stack.trace", thread=thread)["frames"]]
