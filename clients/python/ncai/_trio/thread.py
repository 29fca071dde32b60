"""One thread of a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ncai import types

from . import stop as stops
from .session import Handle

_WORD = 1 << 64


class Thread(Handle):
    """A thread. It can stand wherever the protocol wants a thread's id."""

    __slots__ = ()

    async def info(self) -> types.Thread:
        """Its name and its state."""
        return await self._session.api.thread.info(thread=self.id)

    async def registers(self, *names: str) -> dict[str, Any]:
        """The named registers, or the general ones: an int for up to 64 bits, else bytes."""
        result = await self._session.api.register.read(thread=self.id, names=names or None)
        return result.values

    async def register(self, name: str) -> int:
        """One register of any width, by name or by role (`pc`, `sp`, `fp`), as a number."""
        values = await self.registers(name)
        (value,) = values.values()
        return int.from_bytes(value, "little") if isinstance(value, bytes) else int(value)

    async def set_registers(self, **values: int | bytes) -> None:
        """Writes all of them, or none. A negative number is a 64-bit two's complement."""
        for name, value in values.items():
            if isinstance(value, int) and -_WORD // 2 <= value < 0:
                values[name] = value + _WORD
        await self._session.api.register.write(thread=self.id, values=values)

    async def step(
        self,
        mode: Literal["into", "over", "out"] = "into",
        *,
        count: int | None = None,
        others: Literal["run", "stay"] | None = None,
        registers: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> stops.Stop:
        """Steps by one instruction, or by `count`. A breakpoint or signal may end it early."""
        params = {
            "thread": self.id,
            "mode": mode,
            "count": count,
            "others": others,
            "registers": registers,
            "timeout": timeout,
        }
        return stops.Stop(self._session, await self._session.run("thread.step", params, self.id))

    async def run(
        self,
        *,
        signal: int | str | None = None,
        registers: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> stops.Stop:
        """Resumes this thread alone, and waits until it stops or ends."""
        params = {"thread": self.id, "signal": signal, "registers": registers, "timeout": timeout}
        return stops.Stop(self._session, await self._session.run("thread.resume", params, self.id))

    async def resume(self, *, signal: int | str | None = None) -> None:
        """Resumes this thread alone. `signal` replaces the one it stopped with; 0 is none."""
        await self._session.resume("thread.resume", {"thread": self.id, "signal": signal}, self.id)

    async def suspend(self) -> None:
        """Suspends this thread while the others run."""
        await self._session.api.thread.suspend(thread=self.id)

    async def terminate(self) -> None:
        """Makes it exit at once. No clean-up runs, and its locks stay held."""
        await self._session.api.thread.terminate(thread=self.id)

    async def send_signal(self, signal: int | str) -> None:
        await self._session.api.signal.send(signal=signal, thread=self.id)

    async def set_step_mode(self, mode: Literal["off", "into", "over", "out"]) -> None:
        """From now on it yields a `step` event for each instruction that it runs."""
        await self._session.api.thread.set_step_mode(thread=self.id, mode=mode)
