"""Drives tests/programs/sampled.c, and reads profiles."""

from collections import Counter

from support.programs import build

FLAGS = ("-g", "-O2", "-fomit-frame-pointer", "-fno-ipa-icf")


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
