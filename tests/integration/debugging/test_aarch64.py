"""What only aarch64 has. A session costs seconds in the guest, so each one checks a lot."""

import errno
import signal

import pytest

from support.debuggee import asleep
from support.programs import build
from support.stacks import names, own

pytestmark = pytest.mark.only_on("aarch64", reason="they are about that CPU")


def program():
    return build("aarch64", "-g", "-mbranch-protection=standard")


@pytest.fixture
def target(launch):
    return launch(program())


def play(target, scene, until="stop"):
    target.call("console.write", data=scene.encode())
    return target.run_to(until)


def clear(target, *points):
    for point in points:
        kind = "breakpoint" if "breakpoint" in point else "watchpoint"
        target.call(f"{kind}.clear", **{kind: point[kind]})


def watch(target, expression, mode):
    return target.call("watchpoint.set", expression=expression, mode=mode, suspend="none")


def seen(target, watchpoint):
    events = [e for e in target.events("watchpoint") if e["watchpoint"] == watchpoint["watchpoint"]]
    return [int.from_bytes(event["new"], "little") for event in events]


def evaluate(target, expression, **params):
    params = {"thread": target.pid, "expression": expression} | params
    return target.call("expression.evaluate", **params)["text"]


def call(target, function, *arguments):
    params = {"thread": target.pid, "function": function, "arguments": [*arguments]}
    return target.call("thread.call", timeout=600, **params)


def test_exclusive_sequences_get_through_steps_breakpoints_and_watchpoints(target):
    at, pid = target.address, target.pid
    play(target, "x", until=at("add_one"))
    assert target.step(pid)["frame"]["pc"] == at("added")
    assert target.word(at("counter")) == 1
    target.run_to(at("storing"))
    assert target.step(pid)["frame"]["pc"] == at("added")
    assert target.word(at("counter")) == 2
    target.run_to(at("try_swap"))
    assert target.step(pid)["frame"]["pc"] == at("mismatch")
    target.run_to("stop")

    for mechanism in ("trap", "hardware"):
        play(target, "x")
        places = ("add_one", "adding", "storing", "comparing")
        points = [target.break_at(at(p), suspend="none", mechanism=mechanism) for p in places]
        target.run_to("stop")
        *adds, swaps = target.hits()
        assert adds == [3, 3, 3]
        assert swaps >= 2, "an interrupt may cost the weak one another try"
        clear(target, *points)

    for mode, values in (("write", [1, 2, 3, 10]), ("access", [1, 2, 3, 3])):
        play(target, "x")
        watchpoint = watch(target, "counter", mode)
        target.run_to("stop")
        assert seen(target, watchpoint)[:4] == values
        clear(target, watchpoint)
    assert target.output().count("counter 10\n") == 5


def test_instructions_that_know_their_address_run_the_same_under_breakpoints(target):
    start, end = target.address("relative"), target.address("relative_data")
    assert (
        "aligned to 4"
        in target.fails("INVALID_LOCATION", "breakpoint.set", address=start + 2).message
    )
    for mechanism in ("trap", "auto"):
        places = range(start, end, 4)
        points = [target.break_at(at, suspend="none", mechanism=mechanism) for at in places]
        play(target, "m")
        assert target.hits() == [2] * 13 + [1, 2, 1, 2, 2, 1, 2, 0] + [2] * 5
        clear(target, *points)
    assert target.output().count("relative 6120 1120\n") == 2
    assert [each["mechanism"] for each in points] == ["probe"] * 20 + ["trap"] + ["probe"] * 5

    target.call("signal.setPolicy", signal="SIGTRAP", **{"pass": False})
    target.call("console.write", data=b"t")
    event = target.run()
    assert (event["name"], event["frame"]["pc"]) == ("SIGTRAP", target.address("own_trap"))
    target.run_to("stop")
    assert target.output().endswith("went on\n")

    # The two kinds of debug register are counted apart.
    play(target, "w")
    for at in range(start, start + 6 * 4, 4):
        target.break_at(at, mechanism="hardware")
    full = target.fails("NO_HARDWARE_SLOT", "breakpoint.set", address=end - 4, mechanism="hardware")
    assert "0 of 6" in full.message
    assert evaluate(target, "*tagged") == "0"
    assert target.word(target.word(target.address("tagged"))) == 0
    first, second = watch(target, "pair.first", "write"), watch(target, "*tagged", "write")
    read, both = watch(target, "pair.second", "read"), watch(target, "pair.first", "access")
    assert read["exact"]
    full = target.fails("NO_HARDWARE_SLOT", "watchpoint.set", expression="counter", mode="write")
    assert "0 of 4" in full.message
    target.run_to("stop")
    assert [seen(target, each) for each in (first, second, read, both)] == [
        [1],
        [2, 3],
        [2, 3],
        [1, 1, 1],
    ]


def test_vectors_signed_frames_and_calls(target):
    pid = target.pid
    play(target, "v", until=target.address("vectors_set"))

    def registers():
        wanted = ["vg", "z3", "v3", "p2", "ffr", "fpsr", "tpidr"]
        return target.call("register.read", thread=pid, names=wanted)["values"]

    before = registers()
    assert (before["vg"], before["p2"]) == (4, 0x55555555)
    assert (before["z3"], before["v3"]) == (bytes(range(32)), bytes(range(16)))
    assert (evaluate(target, "sizeof $z3"), evaluate(target, "$b3 + sizeof $q3")) == ("32", "16")
    # A system call makes the kernel drop all but the NEON part.
    call(target, "nap")
    assert registers() == before
    for values, why in (({"z3": bytes(16)}, "holds 32 bytes"), ({"vg": 2}, "kernel's")):
        error = target.fails("ILLEGAL_ARGUMENT", "register.write", thread=pid, values=values)
        assert why in error.message
    target.call("register.write", thread=pid, values={"v3": b"\x09" * 16, "p2": 7 << 24})
    target.run_to("stop")
    assert "vectors 9 31 7\n" in target.output()
    target.call("register.write", thread=pid, values={"z3": bytes(range(1, 33))})
    assert (registers()["z3"], registers()["v3"]) == (bytes(range(1, 33)), bytes(range(1, 17)))

    play(target, "s")
    frames = target.call("stack.trace", thread=pid)["frames"]
    assert [frame["signal"] for frame in frames if frame["kind"] == "signal"] == [signal.SIGUSR2]
    mine = own([frame for frame in frames if frame["kind"] != "signal"])
    assert names(mine) == ["stop", "on_signal", "raiser", "bare", "signing", "main"]
    # Seven bits of signature are zero now and then, but not in all of these.
    saved = [target.word(mine[index]["framePointer"] + 8) for index in (1, 2, 4, 5)]
    assert any(address & target.register(pid, "pauth_cmask") for address in saved)
    assert evaluate(target, "local + own", frame=frames.index(mine[4])) == "84"
    target.run_to("stop")

    play(target, "g")
    frames = own(target.call("stack.trace", thread=pid)["frames"])
    assert names(frames) == ["stop", "escape", "generating", "main"]
    target.run_to("stop")

    assert call(target, "scale", "some_floats", "2")["text"] == "{x = 2, y = 4, z = 6}"
    assert call(target, "twice", "0", "some_mixed")["text"] == "{real = 1, whole = 14}"
    assert call(target, "reverse", "some_large")["text"] == "{values = {4, 3, 2, 1}}"
    assert call(target, "high", "0", "-1")["text"] == "-1"
    assert call(target, "half", "5")["text"] == "2.5"
    assert call(target, "many", *"111111123", "some_large")["text"] == "4327"


def test_system_calls_survive_stops_although_the_kernel_forgets_them(start, attach):
    process = start(program())
    target = attach(process, suspend=False)
    pid, interrupted = target.pid, -errno.EINTR

    def send(text):
        process.stdin.write(text)
        process.stdin.flush()

    def block(scene):
        send(scene)
        assert process.stdout.readline() == "blocking\n"
        asleep(process)

    def expect(*lines):
        assert [process.stdout.readline().strip() for _ in lines] == [*lines]

    block("p")
    for _ in range(3):
        target.call("session.suspend")
        assert target.register(pid, "pc") == target.address("left")
        assert target.threads()[0]["state"] == "sleeping"
        target.call("session.resume")
        asleep(process)
    send("\n")
    expect("result 1, x7 77")

    # After a call of ours the kernel no longer knows that a handler should end the program's.
    for scene, result in (("p", interrupted), ("r", interrupted), ("R", 1)):
        block(scene)
        target.call("session.suspend")
        call(target, "nap")
        process.send_signal(signal.SIGUSR1)
        target.call("session.resume")
        expect("handled")
        send("\n")
        expect(f"result {result}, x7 77")

    # A call that is interrupted under a breakpoint is still one hit.
    point = target.break_at(target.address("entering"), suspend="none")
    block("R")
    target.call("session.suspend")
    target.call("session.resume")
    send("\n")
    expect("result 1, x7 77")
    assert target.hits() == [1]
    clear(target, point)

    point = target.break_at(target.address("entering"), mechanism="hardware")
    target.call("session.suspend")
    send("k")
    target.run()
    assert target.step(pid)["frame"]["pc"] == target.address("left")
    assert (target.register(pid, "x7"), target.hits()) == (77, [1])
    call(target, "many", *"111111123", "some_large")
    clear(target, point)
    target.call("session.resume")
    expect("x7 77")

    block("p")
    target.call("session.suspend")
    process.send_signal(signal.SIGUSR1)
    target.call("session.detach")
    expect("handled", f"result {interrupted}, x7 77")
