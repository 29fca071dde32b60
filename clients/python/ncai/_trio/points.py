"""Breakpoints, watchpoints and interceptions."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Self

from ncai import types
from ncai.errors import ConnectionLost, InvalidEnvironment, NotFound, TargetExited

from .session import Handle


class _Point(Handle, ABC):
    __slots__ = ()

    @abstractmethod
    async def clear(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        gone = (NotFound, TargetExited, InvalidEnvironment, ConnectionLost)
        with self._session.connection.shielded(), suppress(*gone):
            await self.clear()


class Breakpoint(_Point):
    """A breakpoint. As a context manager, it is cleared when the block ends."""

    __slots__ = ()

    async def info(self) -> types.Breakpoint:
        """Its settings, its addresses (none while it is pending) and its count of hits."""
        listed = await self._session.api.breakpoint.list()
        for info in listed.breakpoints:
            if info.breakpoint == self.id:
                return info
        raise NotFound(f"breakpoint {self.id} is gone")

    async def enable(self) -> None:
        await self._session.api.breakpoint.update(breakpoint=self.id, enabled=True)

    async def disable(self) -> None:
        await self._session.api.breakpoint.update(breakpoint=self.id, enabled=False)

    async def ignore(self, hits: int) -> None:
        """Counts the next `hits` hits without reporting them."""
        await self._session.api.breakpoint.update(breakpoint=self.id, ignore=hits)

    async def set_condition(self, condition: str | None) -> None:
        """None removes it."""
        await self._session.api.breakpoint.update(breakpoint=self.id, condition=condition or "")

    async def clear(self) -> None:
        await self._session.api.breakpoint.clear(breakpoint=self.id)


class Watchpoint(_Point):
    """A watchpoint. As a context manager, it is cleared when the block ends."""

    __slots__ = ()

    async def info(self) -> types.Watchpoint:
        """Its settings and its count of hits."""
        listed = await self._session.api.watchpoint.list()
        for info in listed.watchpoints:
            if info.watchpoint == self.id:
                return info
        raise NotFound(f"watchpoint {self.id} is gone")

    async def clear(self) -> None:
        await self._session.api.watchpoint.clear(watchpoint=self.id)


class Interception(_Point):
    """System calls that are made to fail. As a context manager, it ends with the block."""

    __slots__ = ()

    async def info(self) -> types.Interception:
        """Its settings, and how many calls it has matched and failed."""
        listed = await self._session.api.syscall.list()
        for info in listed.interceptions:
            if info.interception == self.id:
                return info
        raise NotFound(f"interception {self.id} is gone")

    async def clear(self) -> None:
        await self._session.api.syscall.clear(interception=self.id)
