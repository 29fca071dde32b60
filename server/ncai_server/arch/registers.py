"""A CPU's register table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ncai_protocol.errors import Code, RpcError

GENERAL = "general"


@dataclass(frozen=True, slots=True)
class Register:
    number: int
    name: str
    size: int
    group: str
    dwarf: int | None = None
    perf: int | None = None
    role: str | None = None

    def to_wire(self) -> dict[str, Any]:
        fields = ("number", "name", "size", "group", "dwarf", "perf", "role")
        return {name: value for name in fields if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Arch:
    name: str
    spellings: tuple[str, ...]
    word_size: int
    byte_order: Literal["little", "big"]
    registers: tuple[Register, ...]

    @cached_property
    def _by_name(self) -> dict[str, Register]:
        roles = {register.role: register for register in self.registers if register.role}
        return roles | {register.name: register for register in self.registers}

    @cached_property
    def by_dwarf(self) -> dict[int, Register]:
        return {each.dwarf: each for each in self.registers if each.dwarf is not None}

    def register(self, name: str) -> Register:
        """The register of that name or role."""
        try:
            return self._by_name[name]
        except KeyError:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"{self.name} has no register {name!r}; register.list names those it has",
            ) from None
