"""The client resumes, waits for a breakpoint, and gets a register."""

TITLE = "Stop loop"
UNIT = "stops"
AMOUNT = 5_000
GOAL = 3
START = "count_up"


def with_ncai(target):
    target.break_at("tick")
    return [target.run(registers=["rdi"]).registers["rdi"] for _ in range(AMOUNT)]


def with_gdb(gdb):
    gdb.Breakpoint("*tick").silent = True
    seen = []
    for _ in range(AMOUNT):
        gdb.execute("continue", to_string=True)
        seen.append(int(gdb.newest_frame().read_register("rdi")))
    return seen


def with_libdebug(debugger):
    debugger.breakpoint("tick", file="binary")
    seen = []
    for _ in range(AMOUNT):
        debugger.cont()
        debugger.wait()
        seen.append(debugger.regs.rdi)
    return seen


def is_right(answer):
    return answer == list(range(AMOUNT))
