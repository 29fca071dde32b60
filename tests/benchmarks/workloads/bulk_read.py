"""The client reads 64 MiB, in which every 8-byte word holds its own index."""

from array import array

TITLE = "Bulk read"
UNIT = "MiB"
AMOUNT = 64
GOAL = 10
START = "filled"

SIZE = AMOUNT << 20


def with_ncai(target):
    return target.memory.read(target.thread(target.pid).register("rdi"), SIZE)


def with_gdb(gdb):
    return gdb.selected_inferior().read_memory(int(gdb.newest_frame().read_register("rdi")), SIZE)


def with_libdebug(debugger):
    return debugger.memory[debugger.regs.rdi, SIZE, "absolute"]


def is_right(answer):
    return bytes(answer) == array("Q", range(SIZE // 8)).tobytes()
