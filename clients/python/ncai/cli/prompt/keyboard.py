"""The terminal while the program runs. Keys are held until someone wants them."""

from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.input import Input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys


class Keyboard:
    def __init__(self, input: Input) -> None:
        self._input = input
        self.held: list[KeyPress] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """What the program has not taken by the end was typed ahead, for the prompt."""
        self.held = get_typeahead(self._input)
        try:
            with self._input.raw_mode():
                yield
        finally:
            store_typeahead(self._input, self.held)

    def poll(self) -> bool:
        """Says whether Ctrl-C was pressed. Like a terminal, that drops what was typed before."""
        self.held += [key for key in self._input.read_keys() if key.key != Keys.CPRResponse]
        if self._input.closed:
            raise EOFError
        kinds = [key.key for key in self.held]
        if Keys.ControlC in kinds:
            del self.held[: kinds.index(Keys.ControlC) + 1]
        return Keys.ControlC in kinds

    def take(self) -> bytes:
        """Up to the end of a line, since the program may want no more than one."""
        ends = [n for n, key in enumerate(self.held, 1) if key.data in ("\r", "\n", "\x04")]
        count = ends[0] if ends else len(self.held)
        taken, self.held = self.held[:count], self.held[count:]
        return "".join(key.data for key in taken).encode(errors="surrogateescape")
