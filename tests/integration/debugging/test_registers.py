from pathlib import Path

import pytest

from support.debuggee import until

pytestmark = pytest.mark.only_on("x86_64", reason="test_aarch64 and test_i386 have the others'")

GIVEN = bytes(range(1, 65))
FEATURES = Path("/proc/cpuinfo").read_text().split()
LEVEL = ("avx" in FEATURES) + ("avx512f" in FEATURES)
# What the program loads at each level, and the level that a CPU needs for it.
VECTORS = {"xmm1": (16, 0), "ymm2": (32, 1), "zmm3": (64, 2), "zmm20": (64, 2)}


def extended(number):
    """A small integer or half of one, as an 80-bit float."""
    exponent = int(number).bit_length() - 1
    significand = int(number * 2 ** (63 - exponent))
    return significand.to_bytes(8, "little") + (16383 + exponent).to_bytes(2, "little")


@pytest.fixture
def target(launch):
    target = launch("vectors", LEVEL)
    target.run_to("loaded")
    return target


def write(target, **values):
    target.call("register.write", thread=target.pid, values=values)


def printed(target):
    return dict(line.split() for line in target.finish().splitlines())


def test_the_default_is_the_general_registers(target):
    values = target.call("register.read", thread=target.pid)["values"]
    assert len(values) == 18
    assert (values["r12"], values["rip"]) == (0x1122334455667788, target.address("loaded"))


def test_every_listed_register_can_be_read_at_its_size_and_written_back(target):
    listed = target.call("register.list")["registers"]
    groups = {"general", "segment", "x87", "sse", *["avx", "avx512"][:LEVEL]}
    assert {each["group"] for each in listed} == groups
    names = [each["name"] for each in listed]
    values = target.call("register.read", thread=target.pid, names=names)["values"]
    for each in listed:
        value = values[each["name"]]
        assert len(value) == each["size"] if each["size"] > 8 else value < 1 << 8 * each["size"]
    write(target, **values)
    assert target.call("register.read", thread=target.pid, names=names)["values"] == values


def test_segment_registers(target):
    assert (target.register(target.pid, "cs"), target.register(target.pid, "ss")) == (0x33, 0x2B)
    # The thread pointer points to itself.
    base = target.register(target.pid, "fs_base")
    assert target.word(base) == base


def test_x87_and_mxcsr(target):
    assert target.register(target.pid, "st0") == extended(1.5)
    assert (target.register(target.pid, "fcw"), target.register(target.pid, "mxcsr")) == (
        0x37F,
        0x1F80,
    )
    write(target, st0=extended(12.5), r12=0xABC)
    output = printed(target)
    assert (output["st0"], output["r12"]) == ("12.5", "abc")


@pytest.mark.parametrize("name", VECTORS)
def test_a_vector_register_is_read_and_written_or_said_to_be_missing(target, name):
    size, level = VECTORS[name]
    if level > LEVEL:
        target.fails("NOT_AVAILABLE", "register.read", thread=target.pid, names=[name])
        return
    assert target.register(target.pid, name) == GIVEN[:size]
    assert target.register(target.pid, "x" + name[1:]) == GIVEN[:16]
    write(target, **{name: GIVEN[:size][::-1]})
    assert printed(target)[name] == GIVEN[:size][::-1].hex()


def test_a_mask_register_is_read_and_written_or_said_to_be_missing(target):
    if LEVEL < 2:
        target.fails("NOT_AVAILABLE", "register.read", thread=target.pid, names=["k3"])
        return
    assert target.register(target.pid, "k3") == 0x0201
    write(target, k3=0xBEEF)
    assert printed(target)["k3"] == "efbe"


def test_a_register_that_the_program_has_never_used_can_be_written(launch):
    target = launch("vectors", 0, stopAt="exec")
    name, size = [("xmm5", 16), ("ymm5", 32), ("zmm25", 64)][LEVEL]
    write(target, **{name: GIVEN[:size], "mxcsr": 0x1FC0})
    target.step(target.pid)
    assert target.register(target.pid, name) == GIVEN[:size]
    assert target.register(target.pid, "mxcsr") == 0x1FC0


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"eax": 1}, "no register 'eax'"),
        ({"xmm1": b"short"}, "holds 16 bytes"),
        ({"cs": 1 << 16}, "holds 2 bytes"),
        ({"cs": 0}, "the kernel refuses"),
        ({"mxcsr": 0xFFFF0000}, "the kernel refuses"),
    ],
)
def test_a_write_with_one_bad_value_changes_nothing(target, values, reason):
    values = {"r12": 1, "xmm1": bytes(16)} | values
    error = target.fails("ILLEGAL_ARGUMENT", "register.write", thread=target.pid, values=values)
    assert reason in error.message
    output = printed(target)
    assert (output["r12"], output["xmm1"]) == ("1122334455667788", GIVEN[:16].hex())


def test_a_wrong_name_in_a_waiting_call_is_refused_before_anything_runs(target):
    target.fails("ILLEGAL_ARGUMENT", "session.resume", wait=True, registers=["nope"])
    assert target.register(target.pid, "pc") == target.address("loaded")


def test_a_new_pc_is_not_moved_back_by_an_interrupted_system_call(launch):
    target = launch("blocked")
    target.call("session.resume")
    until(lambda: target.threads()[0].get("syscall") == "read")
    target.call("session.suspend")
    write(
        target,
        pc=target.address("escape"),
        sp=(target.register(target.pid, "sp") - 256) // 16 * 16 + 8,
    )
    assert target.finish() == "ready\nescaped\n"
