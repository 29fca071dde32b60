"""The types of the pytest plugin's `trio_debugger` fixture."""

from ncai._postmortem import Crashed
from ncai._trio.testing.debugger import Debugger
from ncai._trio.testing.helpers import ForcedReturn, Hold
from ncai._trio.testing.target import Target

__all__ = ["Crashed", "Debugger", "ForcedReturn", "Hold", "Target"]
