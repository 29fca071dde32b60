from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any

from ncai_server.arch.machine import Instruction
from ncai_server.runtimes.interface import Inspection, UnreadableError
from ncai_server.target.module import Place
from ncai_server.target.modules import Modules
from ncai_server.tracer.frames import describe_scopes
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads
from ncai_server.unwind.generated import Listing


@reads("code.disassemble")
def disassemble(request: Query) -> Result:
    address, count = request.params["address"], request.params["count"]
    program = request.subject.program
    machine = program.view.machine
    # On Arm, a pointer to Thumb code has its lowest bit set.
    odd = address & 1 if machine.instruction_set else 0
    address -= odd
    code = program.view.read(address, max(count, 1) * machine.longest_instruction)
    if not code:
        raise request.subject.unreadable(address)
    modules = program.loader.current()
    module = program.loader.module_at(address)
    syntax = request.params.get("syntax", "intel")
    result: dict[str, Any] = {}
    if machine.instruction_set:
        thumb = True if odd else module.is_thumb(address) if module else None
        syntax = machine.instruction_set(program.view.read, address, thumb)
        if thumb is None:
            result["assumed"] = syntax
    decoded = islice(machine.disassemble(code, address, syntax), count)
    generated = partial(_generated, program.runtimes.inspect(), cache(program.runtimes.listing))
    result["instructions"] = [_describe(each, modules, generated) for each in decoded]
    return result | ({"debugProblem": module.debug_problem} if module and not module.debug else {})


def _describe(
    instruction: Instruction, modules: Modules, generated: Callable[[int], dict[str, Any]]
) -> dict[str, Any]:
    description = {
        "address": instruction.address,
        "size": len(instruction.raw),
        "bytes": instruction.raw,
        "text": instruction.text,
    }
    if place := _place(modules, instruction.address):
        description["function"] = place.name
    module = modules.at(instruction.address)
    if line := module.line_at(instruction.address) if module else None:
        description |= {"file": line.file, "line": line.line}
    if module is None:
        description |= generated(instruction.address)
    if instruction.target is not None:
        description["target"] = instruction.target
        if place := _place(modules, instruction.target):
            description["targetFunction"] = place.name
        elif name := generated(instruction.target).get("function"):
            description["targetFunction"] = name
    return description


def _generated(
    looks: list[Inspection], listing: Callable[[], Listing], address: int
) -> dict[str, Any]:
    for look in looks:
        with suppress(UnreadableError):
            if mapping := look.resolve(address):
                fields: dict[str, Any] = {"function": mapping.scopes[-1].function}
                if mapping.exact:
                    fields["scopes"] = scopes = describe_scopes(mapping.scopes)
                    if "file" in scopes[0] and "line" in scopes[0]:
                        fields |= {"file": scopes[0]["file"], "line": scopes[0]["line"]}
                return fields
            if name := look.stub_name(address):
                return {"function": name}
    label = listing().label(address)
    return {"function": label.name} if label else {}


def _place(modules: Modules, address: int) -> Place | None:
    module = modules.at(address)
    return module.place(address) if module else None
