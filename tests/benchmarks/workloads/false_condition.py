"""A breakpoint on a function called in a loop has a condition that holds only at the last call."""

TITLE = "False condition"
UNIT = "hits"
AMOUNT = 40_000
GOAL = 2
GOAL_LIBDEBUG = 1
START = "count_up"

CONDITION = f"number == {AMOUNT}"


def with_ncai(target):
    target.break_at("tick", condition=CONDITION, mechanism="trap")
    return target.run(registers=["rdi"]).registers["rdi"]


def with_gdb(gdb):
    point = gdb.Breakpoint("tick")
    point.silent, point.condition = True, CONDITION
    gdb.execute("continue", to_string=True)
    if "target evals" not in gdb.execute("info breakpoints", to_string=True):
        raise AssertionError("gdbserver did not evaluate the condition")
    return int(gdb.newest_frame().read_register("rdi"))


def with_libdebug(debugger):
    seen = []

    def check(thread, point):
        if thread.regs.rdi == AMOUNT:
            seen.append(thread.regs.rdi)
            point.callback = None

    debugger.breakpoint("tick", file="binary", callback=check)
    debugger.cont()
    debugger.wait()
    return seen[0]


def is_right(answer):
    return answer == AMOUNT
