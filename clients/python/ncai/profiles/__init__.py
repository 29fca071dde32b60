"""A profile as folded stacks or a flame graph.

started = client.profile.start(pid=1234, duration=10)
profile = client.profile.stop(profile=started.profile, wait=True)
Path("profile.html").write_text(flame_graph(profile), encoding="utf-8")
"""

from ncai.profiles._graph import flame_graph
from ncai.profiles._stacks import folded

__all__ = ["flame_graph", "folded"]
