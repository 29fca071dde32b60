"""The calls that a client wants `methodEntry` or `methodExit` for."""

from dataclasses import dataclass, field

from ncai_server.control.triggers import Trigger

ENTRY, EXIT = METHOD_KINDS = ("methodEntry", "methodExit")


@dataclass(frozen=True, slots=True)
class Choice:
    """Without functions, it is all those of the module."""

    functions: tuple[str, ...]
    module: str | None
    trigger: Trigger = field(default_factory=Trigger)
    variables: bool = False
    mechanism: str = "auto"

    @property
    def calls(self) -> object:
        """Equal for choices that differ only in how they see each call, and what they say of it."""
        return self.functions, self.module, self.trigger.condition

    @property
    def reads_arguments(self) -> bool:
        return bool(self.variables or self.trigger.condition or self.trigger.collect)
