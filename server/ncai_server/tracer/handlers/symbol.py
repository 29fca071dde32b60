from functools import partial
from typing import Any

from ncai_server.control.operations import call_resolver
from ncai_server.patching.sites import unmapped
from ncai_server.target.lookup import Definition, lookup
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles


@handles("symbol.lookup")
def look_up(request: Request) -> Result:
    params, modules = request.params, request.control.program.loader.current()
    within = [modules.find(params["module"])] if "module" in params else None
    # An observer never stops a thread.
    call = partial(call_resolver, request.control) if request.member.control else None
    return {"symbols": [_describe(each) for each in lookup(modules, params["name"], within, call)]}


@handles("symbol.resolve")
def resolve(request: Request) -> Result:
    address, program = request.params["address"], request.control.program
    if not program.sites.read(address, 1):
        raise unmapped(address)
    module = program.loader.module_at(address)
    if module is None:
        return {}
    place = module.place(address)
    result = {"module": module.id, "moduleName": module.name, "offset": address - module.start}
    return result | ({"function": place.name, "offset": address - place.start} if place else {})


def _describe(definition: Definition) -> dict[str, Any]:
    description = {
        "name": definition.name,
        "address": definition.address,
        "size": definition.size,
        "kind": definition.kind,
        "module": definition.module.id,
        "moduleName": definition.module.name,
    }
    return description | ({"version": definition.version} if definition.version else {})
