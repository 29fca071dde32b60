"""Probes of every kind come and go, while eight threads run through them."""

from soak.rig import Row
from support.probe_churn import churn
from support.probe_host import Host
from support.wire import Wire, dial


def run(rig):
    times = rig.scaled(10_000, least=20)
    with rig.server() as server, Wire(dial(server.address)) as wire, Host() as host:
        made = churn(host, wire, times, rig.seed)
    measure = "probes inserted and removed under 8 threads, with no harm"
    yield Row(measure, f"{made:,} of {times:,}", "all", met=made == times)
