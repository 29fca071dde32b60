"""Drives tests/programs/sampled.c, and reads profiles."""

from collections import Counter

import pytest

from support.cpu import CPU, X86_64
from support.programs import build

FLAGS = ("-g", "-O2", "-fomit-frame-pointer")
OTHER_WORD_SIZE = ("-m32",) if CPU is X86_64 else ()
WORD_SIZES = [
    pytest.param((), id="native"),
    pytest.param(("-m32",), id="i386", marks=pytest.mark.only_on("x86_64", reason="needs i386")),
]


def program(*flags, name=None):
    return build("sampled", *FLAGS, *flags, name=name)


def library(function):
    return program("-shared", "-fPIC", f"-DPLUGIN={function}", name=f"lib{function}.so")


def tell(process, *lines, answer="done\n"):
    for line in lines:
        process.stdin.write(f"{line}\n")
        process.stdin.flush()
        assert process.stdout.readline() == answer


def stacks(profile, through=None):
    """Each with its `names`, outermost first. `through` chooses those that have that one."""
    names = [frame.get("function") or f"[{frame['kind']}]" for frame in profile["frames"]]
    named = [s | {"names": [names[n] for n in reversed(s["frames"])]} for s in profile["stacks"]]
    return [stack for stack in named if through is None or through in stack["names"]]


def samples(profile, through):
    return sum(stack["samples"] for stack in stacks(profile, through))


def commonest(profile, through):
    found = stacks(profile, through)
    assert found, f"no sample is in {through}: {[each['names'] for each in stacks(profile)]}"
    return found[0]


def reasons(profile):
    counts = Counter()
    for stack in stacks(profile):
        if "reason" in stack:
            counts[stack["reason"], *stack["names"][-3:]] += stack["samples"]
    return counts


def take_sample(target, thread, size=16384):
    """What perf would give, if it sampled that thread now."""
    table = target.call("register.list")
    general = [r for r in table["registers"] if "perf" in r and r["group"] == "general"]
    general.sort(key=lambda register: register["perf"])
    values = [target.register(thread, register["name"]) for register in general]
    sp = target.register(thread, "sp")
    [stack] = [
        r for r in target.call("memory.map")["regions"] if 0 <= sp - r["address"] < r["size"]
    ]
    return {
        "arch": table["arch"],
        "mask": sum(1 << register["perf"] for register in general),
        "registers": values,
        "stack": target.read(sp, min(size, stack["address"] + stack["size"] - sp)),
    }
