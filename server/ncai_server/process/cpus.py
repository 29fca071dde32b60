"""Which CPU's program a process runs."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch import machines
from ncai_server.arch.machine import Machine
from ncai_server.linux import procfs
from ncai_server.text import decode


def machine_of(tid: int) -> Machine:
    try:
        with open(f"/proc/{tid}/exe", "rb") as program:
            header = program.read(machines.IDENTIFYING_BYTES)
    except FileNotFoundError:
        raise ProcessLookupError(f"no task {tid}") from None
    if machine := machines.for_elf(header):
        return machine
    raise RpcError(
        Code.NOT_AVAILABLE,
        f"{decode(procfs.executable(tid))} cannot be debugged: {machines.why_not_live(header)}",
    )
