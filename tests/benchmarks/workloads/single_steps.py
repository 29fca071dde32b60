"""The client steps one instruction at a time, through a loop of two that counts its turns."""

TITLE = "Single steps"
UNIT = "steps"
AMOUNT = 5_000
GOAL = None
START = "spin"


def with_ncai(target):
    thread = target.thread(target.pid)
    for _ in range(AMOUNT):
        thread.step()
    return thread.register("rdi")


def with_gdb(gdb):
    for _ in range(AMOUNT):
        gdb.execute("stepi", to_string=True)
    return int(gdb.newest_frame().read_register("rdi"))


def with_libdebug(debugger):
    for _ in range(AMOUNT):
        debugger.step()
    return debugger.regs.rdi


def is_right(answer):
    return answer == AMOUNT // 2
