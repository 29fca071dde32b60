"""Values and expressions follow the target's word size, byte order and C types."""

import struct
import subprocess
import sys

import pytest

import ncai
from ncai_server.arch import machines
from ncai_server.values.in_registers import float_in
from support import cross
from support.cpu import CPU
from support.debuggee import Debuggee
from support.gdb_values import Comparison, gdb_dumps
from support.programs import build
from support.variables import Stopped

# The threes in a third, as a long double has it.
THREES = {"x87": 19, "double": 16, "quad": 34, "pair": 31}
ON_X86 = pytest.mark.only_on("x86_64", reason="it runs an i386 program")
LEVELS = pytest.mark.parametrize("level", ["-O0 -gdwarf-4", "-O2"])
GLOBALS = {
    "bits": "{low = 5, negative = -3, set = true, wide = 586118747460}",
    "tight": "{tag = 116 't', straddling = 123456789, after = -9}",
    "word.whole": str(0x11223344),
    "colour": "BLUE",
    "lowest": "-2147483648",
    "huge": str(0xFEDCBA9876543210),
    "single": "0.1",
    "real": "-2.25",
    "extended": "1.1",
    "wave": "1.5 - 2i",
    "wide_wave": "0.5 + 4i",
    "grid": "{{1, 2, 3}, {4, 5, -6}}",
    "(float)real": "-2.25",
    "(long double)1.5": "1.5",
    '"text"[1]': "101 'e'",
}
LEAF = {
    "where": "0x0",
    "narrow": "-300",
    "small.first": "-1 '\\xff'",
    "small.second": "200 '\\xc8'",
    "small.third": "-2000",
    "ratio": "1.5",
    "scale": "2.5",
}
MIDDLE = {
    "large": str(0x11223344556677F8 * 3),
    "tiny": "-8 '\\xf8'",
    "ratio": "1.5",
    "scale": "2.5",
    "two.left": str(0x11223344),
    "two.right": "1.5",
    "folded": "-7",
    "constant": "0.75",
}
# Optimised code may lose the others, and QEMU's cores have no floating-point registers.
ALWAYS_KNOWN = {"where", "narrow", "tiny", "two.left", "folded", "constant"}


def assert_values(target, thread, third_digits, level):
    leaf, middle = (Stopped(target, thread, frame) for frame in (0, 1))
    assert {name: leaf.text(name) for name in GLOBALS} == GLOBALS
    assert leaf.text("wide").endswith('"zürich"')
    assert leaf.text("third").startswith("0." + "3" * third_digits)
    assert len(leaf.text("third")) <= third_digits + 4

    claims = [f"claims[{n}]" for n in range(leaf.evaluate("claim_count")["value"])]
    assert len(claims) > 30
    for claim in claims:
        quoted = leaf.text(f"{claim}.text").partition(" ")[2][1:-1]
        expression = quoted.encode().decode("unicode_escape")
        size, value = (leaf.evaluate(f"{claim}.{name}")["value"] for name in ("size", "value"))
        found = leaf.evaluate(expression)
        assert (found["size"], (found["value"] - value) % (1 << 64)) == (size, 0), expression

    for here, expected in ((leaf, LEAF), (middle, MIDDLE)):
        found = {name: here.evaluate(name) for name in expected}
        lost = {name for name in found.keys() - ALWAYS_KNOWN if "unavailable" in found[name]}
        kept = found.keys() - lost if level == "-O2" else found.keys()
        assert {name: found[name]["text"] for name in kept} == {n: expected[n] for n in kept}


def crashed(launch, *flags):
    target = launch(build("data_model", "-g", *flags))
    target.call("console.write", data=b"", close=True)
    event = target.run()
    assert event["name"] == "SIGSEGV"
    return target, event["thread"]


@LEVELS
def test_in_a_live_program(launch, level):
    threes = THREES["quad" if CPU.name == "aarch64" else "x87"]
    assert_values(*crashed(launch, *level.split()), threes, level)


@ON_X86
@LEVELS
def test_in_a_live_i386_program(launch, level):
    assert_values(*crashed(launch, "-m32", *level.split()), THREES["x87"], level)


@pytest.mark.heavy
@LEVELS
@pytest.mark.parametrize(
    ("port", "long_double"),
    [
        ("arm", "double"),
        ("ppc64le", "pair"),
        ("ppc64le -mabi=ieeelongdouble -Wno-psabi", "quad"),
        ("s390x", "quad"),
        ("mipsel", "double"),
    ],
)
def test_in_a_core(wire, tmp_path, port, long_double, level):
    cpu, *flags = f"{port} {level}".split()
    core = cross.crash(cpu, tmp_path, cross.build(cpu, "data_model", "-g", *flags))
    session = wire.call("session.openCore", **core._asdict())
    target = Debuggee(wire, session)
    assert_values(target, session["event"]["thread"], THREES[long_double], level)


@ON_X86
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_floats_in_x87_registers_are_what_gdb_says_at_each_instruction(launch, compiler):
    program = build("data_model", "-g", "-m32", "-O2", compiler=compiler)
    commands = ("break *mixed", "run < /dev/null", "python trace(24, 1)")
    target = launch(program, aslr=False, inheritEnv=False)
    thread = target.run_to(target.address("mixed"))["thread"]
    comparison = Comparison(target)
    for dump in gdb_dumps([program], *commands):
        comparison.check(thread, dump)
        target.step(thread)
    assert comparison.differences == []
    assert comparison.agreed >= 30


@ON_X86
def test_a_float_is_assigned_in_its_x87_register(launch):
    target = launch(build("data_model", "-g", "-m32", "-O2"))
    here = Stopped(target, target.run_to(target.address("mixed"))["thread"], 0)
    for _ in range(20):
        if here.text("$st0") == "3.75":
            break
        target.step(here.thread, "over")
    assert here.text("product") == "3.75"
    assert here.set("product", "-8.5")["text"] == "-8.5"
    assert here.text("$st0") == "-8.5"


@pytest.mark.parametrize(
    ("name", "contents", "order"),
    [("s390x", struct.pack(">fI", 1.5, 7), ">"), ("ppc64le", struct.pack("<d", 1.5), "<")],
)
def test_a_float_in_the_registers_that_qemu_does_not_dump(name, contents, order):
    cpu = machines.named(name)
    found = float_in(cpu, cpu.arch.register("f2").dwarf, contents, 4)
    assert found == struct.pack(f"{order}f", 1.5)


@ON_X86
def test_assignments_on_i386(launch):
    target, thread = crashed(launch, "-m32")
    here = Stopped(target, thread, 1)
    for place, value in {
        "bits.wide": "68719476737",
        "bits.negative": "-16",
        "large": "-9000000000",
        "extended": "0.625",
        "lowest": "-5",
    }.items():
        here.set(place, value)
        assert here.text(place) == value
    assert here.text("bits") == "{low = 5, negative = -16, set = true, wide = 68719476737}"
    where = {"thread": thread, "expression": "lowest", "value": "1LL << 40"}
    target.fails("BAD_EXPRESSION", "variable.set", **where)


@ON_X86
def test_the_python_client_follows_an_exec_into_another_word_size(server):
    argv = ["/bin/sh", "-c", f"exec {build('data_model', '-g', '-m32')}"]
    with ncai.connect(server.address) as client, client.launch(argv) as target:
        assert (target.arch, target.word_size, target.byte_order) == ("x86_64", 8, "little")
        target.break_at("mixed")
        stop = target.run()
        assert (target.arch, target.word_size) == ("i386", 4)
        assert target.memory.read_int("lowest", target.word_size, signed=True) == -(2**31)
        stop.thread.set_registers(eax=-2)
        assert stop.thread.register("eax") == 2**32 - 2


@pytest.fixture(scope="module")
def big_endian(tmp_path_factory):
    # gdb does not relocate a program in one of QEMU's cores.
    program = cross.build("s390x", "data_model", "-g", "-no-pie")
    return cross.crash("s390x", tmp_path_factory.mktemp("core"), program)


@pytest.mark.heavy
def test_a_big_endian_core_is_what_gdb_says(wire, big_endian):
    session = wire.call("session.openCore", **big_endian._asdict())
    assert (session["wordSize"], session["byteOrder"]) == (8, "big")
    arguments = [
        "-iex",
        f"set sysroot {big_endian.sysroot}",
        big_endian.executable,
        big_endian.path,
    ]
    [dump] = gdb_dumps(arguments, "python dump(3)", gdb="gdb-multiarch")
    comparison = Comparison(Debuggee(wire, session))
    comparison.check(session["event"]["thread"], dump)
    assert (comparison.differences, comparison.withheld) == ([], set())
    assert comparison.agreed >= 40


@pytest.mark.heavy
def test_clients_read_a_big_endian_core(server, big_endian):
    path, executable, sysroot = big_endian
    with (
        ncai.connect(server.address) as client,
        client.open_core(path, executable=executable, sysroot=sysroot) as target,
    ):
        assert target.byte_order == "big"
        assert target.memory.read("real", 8) == struct.pack(">d", -2.25)
        assert target.memory.read_int("huge") == 0xFEDCBA9876543210
    typed = "x/2xw &huge\nx/fg &real\nx/a &claims[0].text\np/x claims[0].text\n"
    argv = [sys.executable, "-m", "ncai", "debug", "--core", path, "--sysroot", sysroot, executable]
    done = subprocess.run(argv, input=typed, capture_output=True, text=True, check=True)
    answers = done.stdout.split("(ncai) ")[1:5]
    words, real, pointer, printed = (each.splitlines()[1] for each in answers)
    assert words.split()[1:] == ["0xfedcba98", "0x76543210"]
    assert real.split()[1] == "-2.25"
    assert int(pointer.split()[1], 16) == int(printed.split()[-1], 16)
