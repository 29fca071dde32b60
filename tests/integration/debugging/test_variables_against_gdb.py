"""Every scalar of every variable is what gdb says it is."""

import pytest

from support.debuggee import proc_status, until
from support.gdb_values import Comparison, gdb_dumps
from support.programs import build

# gdb shows whatever the slot or register happens to hold.
BETTER_WITHHELD = {
    "the function's prologue has not set it up yet",
    "the function's frame is not set up at this instruction",
    "optimised out: it was in a register that the call did not save",
}


def like_gdb(launch, program):
    """With the same addresses as under gdb, down to those of the stack."""
    return launch(program, aslr=False, inheritEnv=False)


def assert_agreement(comparison, at_least, excused=frozenset()):
    assert not comparison.differences, "\n".join(comparison.differences[:20])
    assert {each for each in comparison.withheld if each[0] not in BETTER_WITHHELD} <= excused
    assert comparison.agreed >= at_least
    # gdb does not follow call sites across the units of a link-time optimised program.
    assert len(comparison.beyond_gdb) <= comparison.agreed // 100, comparison.beyond_gdb


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")],
)
def test_at_each_instruction_of_a_program(launch, compiler, flags):
    program, steps = build("optimised", "-g", *flags.split(), compiler=compiler), 150
    commands = ("break *exercise", "run", f"python trace({steps}, 3)")
    target = like_gdb(launch, program)
    thread = target.run_to(target.address("exercise"))["thread"]
    comparison = Comparison(target)
    for dump in gdb_dumps([program], *commands):
        comparison.check(thread, dump)
        target.step(thread)
    # There gdb has 0 for a member that is 21, and after tail calls the first call's argument.
    wrong_in_gdb = {("optimised out", "pair/second"), ("optimised out", "n")}
    assert_agreement(comparison, 800, wrong_in_gdb if compiler == "clang" else frozenset())


def test_at_each_instruction_of_libcs_first_malloc(launch):
    program = "/usr/bin/true"
    commands = ("set breakpoint pending on", "tbreak __libc_start_main", "run --help")
    commands += ("break *sysmalloc", "continue", "delete", "python trace(150, 4)")
    target = launch(program, "--help", aslr=False, inheritEnv=False)
    thread = target.run_to(target.address("sysmalloc"))["thread"]
    comparison = Comparison(target)
    for dump in gdb_dumps([program], *commands):
        comparison.check(thread, dump)
        target.step(thread)
    assert_agreement(comparison, 1000)


@pytest.mark.parametrize(
    ("source", "compiler", "flags", "stops"),
    [
        ("values.c", "gcc", "-O0", 2),
        ("values.c", "gcc", "-O2", 2),
        ("values.c", "clang", "-O0", 2),
        ("values.c", "clang", "-O2", 2),
        ("values.cpp", "g++", "-O0", 2),
        ("values.cpp", "g++", "-O2", 2),
        ("values.cpp", "clang++", "-O0", 2),
        ("values.cpp", "clang++", "-O2", 2),
        ("values.rs", "rustc", "-Copt-level=0", 1),
        ("values.rs", "rustc", "-Copt-level=2", 1),
    ],
)
def test_in_the_callers_of_a_breakpoint(launch, source, compiler, flags, stops):
    program = build(source, "-g", flags, compiler=compiler)
    target = like_gdb(launch, program)
    target.break_at(target.address("stop"))
    comparison = Comparison(target)
    commands = [
        "set language c",
        "break *stop",
        "run",
        *["python dump(4, True)", "continue"] * stops,
    ]
    for dump in gdb_dumps([program], *commands[:-1]):
        comparison.check(target.run()["thread"], dump)
    assert_agreement(comparison, 30)


@pytest.mark.parametrize(
    ("argv", "at_least"),
    [
        (
            (
                "/usr/bin/python3",
                "-c",
                "print('ready', flush=True); sorted([1], key=lambda _: input())",
            ),
            1000,
        ),
        (("/bin/sh", "-c", "echo ready; exec sort"), 50),
    ],
    ids=["cpython", "sort"],
)
def test_in_programs_that_nobody_here_wrote(start, attach, argv, at_least):
    process = start(*argv)
    until(
        lambda: (
            proc_status(process.pid, "Name") != "sh" and proc_status(process.pid, "State") == "S"
        )
    )
    [dump] = gdb_dumps(["-p", str(process.pid)], "python dump(100, True)")
    until(lambda: proc_status(process.pid, "State") == "S")
    comparison = Comparison(attach(process))
    comparison.check(process.pid, dump)
    assert_agreement(comparison, at_least)
