from typing import TYPE_CHECKING, Any

from ncai_server.control.breakpoints import Breakpoint
from ncai_server.control.program import Program
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles

if TYPE_CHECKING:
    from ncai_server.patching.probes import Probe


@handles("probe.list")
def list_probes(request: Request) -> Result:
    program = request.control.program
    probing = program.probing
    if probing is None:
        return {"functions": [], "regions": []}
    functions: dict[int, dict[str, Any]] = {}
    for _, probe in sorted(probing.probes.by_site.items()):
        described = _function_of(program, probe)
        _add_point(program, functions.setdefault(described["address"], described), probe)
    regions = [{"address": span.start, "size": len(span)} for span in probing.probes.mapped]
    return {"functions": [*functions.values()], "regions": regions}


def _function_of(program: Program, probe: "Probe") -> dict[str, Any]:
    from ncai_server.control.probing.surroundings import function_at, module_of

    site = probe.patch.site
    module = module_of(program, site)
    span, place = function_at(module, site), module.place(site)
    named = {"function": place.name} if span and place else {}
    span = span or range(site, probe.patch.end)
    where = {"module": module.id, "address": span.start, "size": len(span)}
    return named | where | {"points": [], "map": []}


def _add_point(program: Program, function: dict[str, Any], probe: "Probe") -> None:
    site, trampoline, start = probe.patch.site, probe.trampoline, function["address"]
    claims = program.sites.claimants(site)
    function["points"].append(
        {
            "point": probe.id,
            "address": site,
            "offset": site - start,
            "breakpoints": sorted(c.id for c in claims if isinstance(c, Breakpoint) and c.id),
            "trampoline": trampoline.address,
            "size": len(trampoline.code),
        }
    )
    function["map"] += (
        {"point": probe.id, "original": old - start, "instrumented": new - trampoline.address}
        for old, new in sorted(trampoline.relocated.items())
    )
