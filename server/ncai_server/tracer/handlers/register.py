from ncai_server.arch.registers import GENERAL
from ncai_server.control import operations, registers
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles


@handles("register.list")
def list_registers(request: Request) -> Result:
    machine = request.control.process.machine
    return machine.arch.to_wire(registers.present(machine))


@handles("register.read")
def read(request: Request) -> Result:
    task = request.suspended_thread().task
    names = request.params.get("names")
    if names is None:
        names = [r.name for r in task.process.machine.arch.registers if r.group == GENERAL]
    return {"values": registers.read(task, names)}


@handles("register.write")
def write(request: Request) -> Result:
    thread, values = request.suspended_thread(), request.params["values"]
    operations.stop_for(request.control, thread, for_arguments=True)
    registers.write(thread, values)
    request.session.events.tell_others(
        request.member.id, "write", thread=thread.id, names=[*values]
    )
    return {}
