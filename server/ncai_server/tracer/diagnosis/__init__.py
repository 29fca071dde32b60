"""`server.diagnose`. A tracer answers it, since a tracer's rights are the ones that count.

That tracer holds no session and ends afterwards, so whatever blocks here holds up nobody else.
"""

from typing import Any

from ncai_server.linux import refusals
from ncai_server.tracer.diagnosis import server, target
from ncai_server.tracer.diagnosis.findings import refused


def diagnose(params: dict[str, Any]) -> dict[str, Any]:
    """Besides `pid`, the service gives `held`: the session that it has for that process."""
    if foreign := refusals.foreign_procfs():
        return {"findings": [refused(foreign)]}
    if (pid := params.get("pid")) is None:
        return {"findings": server.examine()}
    try:
        findings = target.examine(pid, params.get("held"))
    except ProcessLookupError:
        findings = [refused(refusals.no_such_process(pid))]
    return {"pid": pid, "findings": findings}
