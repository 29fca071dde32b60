"""The client gets the address of each instruction that a loop of two runs."""

from itertools import islice

TITLE = "Instruction trace"
UNIT = "steps"
AMOUNT = 20_000
GOAL = None
GOAL_LIBDEBUG = 2
START = "spin"


def with_ncai(target):
    target.api.event.set_mode(kind="step", enabled=True, suspend="none", series=True)
    target.thread(target.pid).set_step_mode("into")
    target.resume()
    return [event.address for event in islice(target.events("step"), AMOUNT)]


def with_gdb(gdb):
    seen = []
    for _ in range(AMOUNT):
        gdb.execute("stepi", to_string=True)
        seen.append(gdb.newest_frame().pc())
    return seen


def with_libdebug(debugger):
    seen = []
    for _ in range(AMOUNT):
        debugger.step()
        seen.append(debugger.regs.rip)
    return seen


def is_right(answer):
    jump = answer[0]
    return answer == [jump, jump - len(b"\x48\xff\xc7")] * (AMOUNT // 2)
