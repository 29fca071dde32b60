"""The parts of the prompt, put together for its commands."""

from ncai.cli.prompt.events import Events
from ncai.cli.prompt.keyboard import Keyboard
from ncai.cli.prompt.overview import Overview
from ncai.cli.prompt.points import Points
from ncai.cli.prompt.process import Process
from ncai.cli.prompt.runner import Runner
from ncai.cli.prompt.screen import Screen
from ncai.cli.prompt.sources import Sources


class Debugger:
    def __init__(self, process: Process, keyboard: Keyboard | None) -> None:
        self.process = process
        self.screen = screen = Screen()
        self.sources = Sources(process)
        self.points = points = Points(process)
        self.overview = Overview(process, screen, self.sources, points)
        self.events = Events(process, screen, points, self.overview)
        self.runner = Runner(process, screen, self.events, points, keyboard)
        self.again = ""
        """What an empty line stands for. A command may change it, to go on where it ended."""
        self.examined: tuple[str, str, int | None] = ("x", "w", None)
        """The format and unit of the last `x`, and the address after what it showed."""
