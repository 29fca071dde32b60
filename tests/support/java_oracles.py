"""What the JDK's own tools say of a JVM's stacks and code, to hold the server's answers against."""

import contextlib
import re
import subprocess
from itertools import pairwise
from typing import NamedTuple

from support import java
from support.debuggee import until
from support.wire import WireError

# Calls whose target the VM chooses, and calls that it makes to load, link or initialise a class.
_INDIRECT = re.compile(
    r"^invokedynamic|java/lang/invoke/(Method|Var)Handle\.|\b(invokeBasic|invokeExact|linkTo\w+):"
)
_BY_THE_VM = re.compile(r"<clinit>|loadClass|link\w+|findMethodHandleType")


def managed(stack):
    return [frame for frame in stack["frames"] if frame["managedDepth"] >= 0]


def thread_named(wire, name):
    """During a collection, a thread has only the name that the kernel knows."""

    def find():
        return [t["thread"] for t in wire.call("thread.list")["threads"] if t["name"] == name]

    (thread,) = until(find)
    return thread


def outline(stack):
    """For a failure's message."""
    lines = [f"{f['pc']:#x} {f.get('function')} @{f.get('offset')}" for f in stack["frames"][:14]]
    return "\n".join([*lines, stack.get("reason", "")])


def printed_stacks(jvm):
    """From `Thread.print`: each frame's function and line, by the thread's id."""
    stacks = {}
    for block in jvm.jcmd("Thread.print").split("\n\n"):
        if found := re.match(r'".* nid=(\w+)', block):
            frames = re.findall(r"^\tat (\S+)\(.*?(?::(\d+))?\)$", block, re.MULTILINE)
            stacks[int(found[1], 0)] = [(name, int(n) if n else None) for name, n in frames]
    return stacks


class Listed(NamedTuple):
    compilation: int
    tier: int
    state: int
    function: str
    signature: str
    start: int
    end: int


def listed_code(jvm):
    """From `Compiler.codelist`."""
    rows = jvm.jcmd("Compiler.codelist").splitlines()[1:]
    pattern = r"(\d+) (-?\d+) (-?\d+) ([^(]+)(\S+) \[\w+, (\w+) - (\w+)\]"
    return {
        Listed(int(id), int(tier), int(state), name, signature, int(start, 16), int(end, 16))
        for id, tier, state, name, signature, start, end in (
            re.fullmatch(pattern, row).groups() for row in rows
        )
    }


def check_against_codelist(jvm, wire, in_full=1):
    """Each is found by its addresses, and every `in_full`th is held against `runtime.methodInfo`.

    Returns how many were compared: those that the compilers left alone meanwhile.
    """
    before, agreed = listed_code(jvm), set()
    for number, each in enumerate(before):
        with contextlib.suppress(WireError):
            ends = [wire.call("runtime.resolve", address=a) for a in (each.start, each.end - 1)]
            seen = {(end["compilation"], end["scopes"][-1]["function"]) for end in ends}
            if seen == {(each.compilation, each.function)} and (
                number % in_full or _is_described(wire, ends[0]["method"], each)
            ):
                agreed.add(each)
    steady = before & listed_code(jvm)
    assert steady <= agreed, sorted(steady - agreed)[:5]
    return len(steady)


def _is_described(wire, method, listed):
    info = wire.call("runtime.methodInfo", method=method)
    version = {
        "address": listed.start,
        "size": listed.end - listed.start,
        "compilation": listed.compilation,
        "tier": listed.tier,
        "current": listed.state == 0,
    }
    is_there = any(version.items() <= each.items() for each in info["code"])
    return is_there and info["signature"] == listed.signature


class Bytecode:
    """From `javap`: the instructions of the methods of some classes."""

    def __init__(self, jdk, class_path, classes):
        argv = [java.home(jdk) / "bin/javap", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]
        argv += ["-p", "-c", "-s", "-cp", class_path, *sorted(classes)]
        listing = subprocess.run(argv, capture_output=True, text=True, check=False).stdout
        self.methods = {}
        owner = name = code = None
        for line in listing.splitlines():
            if found := re.match(r"\s+(\d+): ([a-z].*)", line):
                code[int(found[1])] = found[2]
            elif found := re.match(r"(?:\w+ )*(?:class|interface) ([\w.$]+)", line):
                owner = found[1]
            elif found := re.match(r"    descriptor: (\S+)", line):
                code = self.methods[f"{owner}.{name}", found[1]] = {}
            elif found := re.match(r"  \S.*", line):
                name = re.search(r"([\w.$]+|\{\})(\(|;)", line)[1]
                name = {owner: "<init>", "{}": "<clinit>"}.get(name, name)

    def calls(self, caller, signature, offset, callee):
        """None if the class files cannot tell."""
        if (caller, signature) not in self.methods:
            return None
        instruction = self.methods[caller, signature].get(offset)
        owner, _, name = callee.rpartition(".")
        if instruction is None:
            return False
        found = re.search(r'Method (?:\S+\.)?"?([\w$<>]+)"?:', instruction)
        if found and found[1] == name:
            return True
        indirect = _INDIRECT.search(instruction)
        raised = name == "<init>" and owner.endswith(("Exception", "Error"))
        return None if indirect or raised or _BY_THE_VM.fullmatch(name) else False


def check_calls(wire, jdk, class_path, stacks):
    """No frame is skipped or invented: each caller is at an instruction that calls its callee.

    Returns how many different calls bore that out.
    """
    calls = {
        (caller["method"], caller["function"], caller["offset"], callee["function"]): stack
        for stack in stacks
        for callee, caller in pairwise(managed(stack))
        # Native methods have no bytecode, and classes that the VM makes have no file.
        if "offset" in caller and not re.search(r"/|\$Holder\.", caller["function"])
    }
    signatures = {
        method: wire.call("runtime.methodInfo", method=method)["signature"]
        for method in {method for method, *_ in calls}
    }
    bytecode = Bytecode(jdk, class_path, {name.rpartition(".")[0] for _, name, *_ in calls})
    confirmed = 0
    for (method, caller, offset, callee), stack in calls.items():
        verdict = bytecode.calls(caller, signatures[method], offset, callee)
        assert verdict is not False, f"{caller}@{offset} is no call of {callee}:\n{outline(stack)}"
        confirmed += bool(verdict)
    return confirmed


def depths(under, name, *calls):
    """Each stack that a call goes through, outermost frame first."""
    stack = (*under, name)
    yield stack
    for call in calls:
        yield from depths(stack, *call)
        yield stack
