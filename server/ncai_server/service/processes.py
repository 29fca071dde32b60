"""`server.processes`."""

from functools import partial
from typing import Any

from ncai_server.linux import containers, engines, procfs
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.errands import Errands
from ncai_server.service.options import Options
from ncai_server.service.sessions import Sessions

Wire = dict[str, Any]


def visibility(options: Options, sessions: Sessions) -> containers.Visible | None:
    """What the rules let clients know of. It can be asked on any thread."""
    if (reach := options.reach) is None:
        return None
    held = frozenset(sessions.by_pid)
    return lambda pid: pid in held or reach.covers(pid)


class Processes:
    def __init__(self, options: Options, sessions: Sessions, errands: Errands) -> None:
        self._options = options
        self._sessions = sessions
        self._errands = errands

    def start(self, client: Client, call: Call) -> None:
        visible = visibility(self._options, self._sessions)
        held = {pid: session.id for pid, session in self._sessions.by_pid.items()}
        self._errands.run(call, partial(_survey, call.params, visible, held), call.succeed)


def _survey(params: Wire, visible: containers.Visible | None, held: dict[int, int]) -> Wire:
    only = containers.find(params["container"], visible).id if "container" in params else None
    # Containers are read last, so that no process of one is listed as the host's.
    entries = [entry for entry in procfs.processes() if visible is None or visible(entry.pid)]
    homes = {pid: each for each in containers.running().values() for pid in each.inner_ids}
    processes = []
    for entry in entries:
        home = homes.get(entry.pid)
        if only is None or (home is not None and home.id == only):
            try:
                processes.append(_describe(entry, home, held.get(entry.pid)))
            except (ProcessLookupError, PermissionError):
                continue
    result: Wire = {"processes": processes}
    if params.get("names") and any("container" in process for process in processes):
        answers = engines.ask()
        for process in processes:
            if (listed := answers.containers.get(process.get("container", ""))) and listed.names:
                process["containerName"] = listed.names[0]
        if answers.failures:
            result["warnings"] = answers.failures
    return result


def _describe(
    entry: procfs.ProcessEntry, home: containers.Container | None, session: int | None
) -> Wire:
    process: Wire = {
        "pid": entry.pid,
        "parent": entry.parent,
        "name": entry.name,
        "argv": entry.argv,
        "uid": entry.uid,
    }
    if home is None:
        process["innerId"] = containers.pids_of(entry.pid)[-1]
    else:
        process |= {"container": home.id, "innerId": home.inner_ids[entry.pid]}
    if entry.tracer:
        process["tracer"] = entry.tracer
    if session is not None:
        process["session"] = session
    return process
