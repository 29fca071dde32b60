"""The types of the pytest plugin's `debugger` fixture. `ncai.testing.trio` has them for trio."""

from ncai._blocking.testing.debugger import Debugger
from ncai._blocking.testing.helpers import ForcedReturn, Hold
from ncai._blocking.testing.target import Target
from ncai._postmortem import Crashed

__all__ = ["Crashed", "Debugger", "ForcedReturn", "Hold", "Target"]
