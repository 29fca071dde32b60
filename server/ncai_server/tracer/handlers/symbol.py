from itertools import pairwise
from typing import Any

from ncai_server.runtimes import Runtimes
from ncai_server.runtimes.interface import Inspection, Mapping, UnreadableError
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.target.lookup import Definition, lookup
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads


@reads("symbol.lookup")
def look_up(request: Query) -> Result:
    params, modules = request.params, request.subject.program.loader.complete()
    within = [modules.find(params["module"])] if "module" in params else None
    call = request.subject.resolver_caller(request.member.id)
    return {"symbols": [_describe(each) for each in lookup(modules, params["name"], within, call)]}


@reads("symbol.resolve")
def resolve(request: Query) -> Result:
    address, program = request.params["address"], request.subject.program
    if not program.view.read(address, 1):
        raise request.subject.unreadable(address)
    module = program.loader.module_at(address)
    if module is None:
        return _generated(program.runtimes, address)
    place = module.place(address)
    result: dict[str, Any] = {
        "module": module.id,
        "moduleName": module.name,
        "offset": address - module.start,
    }
    if place:
        result |= {"function": place.name, "offset": address - place.start}
    debug = module.debug
    if debug is None:
        return result | {"debugProblem": module.debug_problem}
    if line := debug.line_at(address - module.bias):
        result |= {"file": line.file, "line": line.line} | ({} if line.exact else {"exact": False})
    functions = debug.functions_at(address - module.bias)
    if inlined := [_describe_call(function) for function in functions if function.inlined]:
        result["inlined"] = inlined
    return result


def _generated(runtimes: Runtimes, address: int) -> dict[str, Any]:
    problem = None
    for look in runtimes.inspect():
        try:
            if mapping := look.resolve(address):
                return _in_method(look, mapping, address)
            if stub := look.stub_name(address):
                return {"function": stub, "offset": address - look.stub_start(address)}
        except UnreadableError as error:
            problem = problem or error.message
    listing = runtimes.listing()
    if label := listing.label(address):
        return {"function": label.name, "offset": address - label.start}
    problem = problem or listing.problem
    return {"debugProblem": problem} if problem else {}


def _in_method(look: Inspection, mapping: Mapping, address: int) -> dict[str, Any]:
    scopes = mapping.scopes
    starts = {each.compilation: each.address for each in look.versions(scopes[-1].method)}
    if mapping.compilation not in starts:
        return {}  # It has been freed meanwhile.
    result: dict[str, Any] = {
        "function": scopes[-1].function,
        "offset": address - starts[mapping.compilation],
    }
    if scopes[0].file and scopes[0].line:
        result |= {"file": scopes[0].file, "line": scopes[0].line}
        result |= {} if mapping.exact else {"exact": False}
    inlined = [
        {"function": callee.function}
        | (
            {"callFile": caller.file, "callLine": caller.line}
            if caller.file and caller.line
            else {}
        )
        for callee, caller in pairwise(scopes)
    ]
    return result | {"inlined": inlined} if inlined else result


def _describe_call(function: Function) -> dict[str, Any]:
    if function.call_file is None or function.call_line is None:
        return {"function": function.name}
    return {
        "function": function.name,
        "callFile": function.call_file,
        "callLine": function.call_line,
    }


def _describe(definition: Definition) -> dict[str, Any]:
    description = {
        "name": definition.name,
        "address": definition.address,
        "size": definition.size,
        "kind": definition.kind,
        "module": definition.module.id,
        "moduleName": definition.module.name,
    }
    if definition.linkage_name != definition.name:
        description["linkageName"] = definition.linkage_name
    return description | ({"version": definition.version} if definition.version else {})
