"""`stack.unwindSample`, with the stack of the thread that was copied as its oracle."""

import pytest

from support.cpu import CPU
from support.debuggee import Debuggee
from support.profiles import WORD_SIZES, program, take_sample, tell


def places(stack):
    return [(f["pc"], f.get("function"), f.get("line"), f["stackAddress"]) for f in stack["frames"]]


def stop_in(target, process, function, line):
    process.stdin.write(f"{line}\n")
    process.stdin.flush()
    return target.run_to(target.address(function))["thread"]


@pytest.mark.parametrize("flags", WORD_SIZES)
def test_a_sample_from_any_instruction_is_unwound_after_the_thread_has_run_on(start, attach, flags):
    process = start(program(*flags))
    target = attach(process)
    thread, taken = stop_in(target, process, "sized", "sized 64"), []
    while (stack := target.call("stack.trace", thread=thread))["frames"][0]["function"] != "serve":
        taken.append((take_sample(target, thread), stack))
        target.step(thread)
    assert {"sized", "pops"} <= {stack["frames"][0]["function"] for _, stack in taken}
    target.call("session.resume")
    assert process.stdout.readline() == "done\n"
    tell(process, "deep 1")

    for sample, stack in taken:
        unwound = target.call("stack.unwindSample", **sample)
        assert places(unwound) == places(stack)
        assert not unwound["truncated"]


def test_short_copies_and_bad_samples(start, attach):
    process = start(program())
    target = attach(process)
    thread = stop_in(target, process, "leaf", "deep 1")
    whole = places(target.call("stack.trace", thread=thread))
    sample = take_sample(target, thread, 4096)

    # The rest of the stack is still there, and must not be used.
    short = target.call("stack.unwindSample", **sample | {"arch": CPU.name.upper()})
    assert short["truncated"]
    assert "beyond the 4,096 bytes" in short["reason"]
    assert 3 < len(short["frames"]) < 8
    assert places(short) == whole[: len(short["frames"])]
    empty = target.call("stack.unwindSample", **sample | {"stack": b""})
    assert (empty["frames"][-1]["function"], empty["truncated"]) == ("leaf", True)
    count = len(sample["registers"])
    for value in (0, 1, 2**64 - 1):
        nonsense = sample | {"registers": [value] * count, "stack": bytes(range(256)) * 8}
        assert target.call("stack.unwindSample", **nonsense)["truncated"]

    def refusal(**changes):
        return str(target.fails("ILLEGAL_ARGUMENT", "stack.unwindSample", **sample | changes))

    assert "ppc64le" in refusal(arch="ppc64el")
    assert "the known ones" in refusal(arch="vax")
    assert "one for each bit" in refusal(registers=[1])
    assert f"without {CPU.pc} and {CPU.sp}" in refusal(mask=1, registers=[1])


def test_against_the_modules_of_a_core(wire, start, attach, tmp_path):
    process = start(program())
    target = attach(process)
    thread = stop_in(target, process, "leaf", "parts 1")
    sample, stack = take_sample(target, thread), target.call("stack.trace", thread=thread)
    target.run_to(target.address("one_part"))
    path = target.call("session.writeCore", path=str(tmp_path / "core"))["path"]
    process.kill()

    core = Debuggee(wire, wire.call("session.openCore", path=path))
    assert places(core.call("stack.unwindSample", **sample)) == places(stack)
    core.fails("MUST_POSSESS_CAPABILITY", "profile.start")
    number = wire.call("profile.start", pid=start(program()).pid)["profile"]
    assert wire.call("profile.stop", profile=number)["ended"] == "stopped"
