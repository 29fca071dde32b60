"""One thread of a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ncai import types
from ncai._core.spelling import as_expression, place_params
from ncai._options import Assignable, Place

from . import stop as stops
from .frames import Stack
from .session import Handle
from .variables import Scope, Variable


class Thread(Handle):
    """A thread. It can stand wherever the protocol wants a thread's id."""

    __slots__ = ()

    async def info(self) -> types.Thread:
        """Its name and its state."""
        return await self._session.api.thread.info(thread=self.id)

    async def stack(self, depth: int | None = None, *, start: int = 0) -> Stack:
        """Its frames from `start` on; by default up to 1,024."""
        params = {"thread": self.id, "start": start, "depth": depth}
        result, seq = await self._session.look("stack.trace", params)
        return Stack(self._session, result | {"thread": self.id}, seq, start)

    async def evaluate(self, expression: str, *, frame: int = 0) -> Variable:
        """Evaluates in one of its frames, as they are now."""
        params = {"thread": self.id, "frame": frame, "expression": expression}
        result, seq = await self._session.look("expression.evaluate", params)
        return Variable(result, Scope(self._session, self.id, frame, seq))

    async def registers(self, *names: str) -> dict[str, Any]:
        """The named registers, or the general ones: an int for up to 64 bits, else bytes."""
        result = await self._session.api.register.read(thread=self.id, names=names or None)
        return result.values

    async def register(self, name: str) -> int:
        """One register of any width, by name or by role (`pc`, `sp`, `fp`, `lr`), as a number."""
        values = await self.registers(name)
        (value,) = values.values()
        return self._session.log.cpu.number(value) if isinstance(value, bytes) else int(value)

    async def set_registers(self, **values: int | bytes) -> None:
        """Writes all of them, or none. A negative number is a word's two's complement."""
        cpu = self._session.log.cpu
        for name, value in values.items():
            if isinstance(value, int) and value < 0 and cpu.signed(cpu.unsigned(value)) == value:
                values[name] = cpu.unsigned(value)
        await self._session.api.register.write(thread=self.id, values=values)

    async def step(
        self,
        mode: Literal["into", "over", "out"] = "into",
        *,
        unit: Literal["instruction", "line"] | None = None,
        count: int | None = None,
        others: Literal["run", "stay"] | None = None,
        registers: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> stops.Stop:
        """Steps by one instruction or line, or by `count`. Another stop may end it early."""
        params = {
            "thread": self.id,
            "mode": mode,
            "unit": unit,
            "count": count,
            "others": others,
            "registers": registers,
            "timeout": timeout,
        }
        return stops.Stop(self._session, await self._session.run("thread.step", params, self.id))

    async def step_line(
        self, mode: Literal["into", "over"] = "over", *, timeout: float | None = None
    ) -> stops.Stop:
        """Runs to the next source line, over calls or into them."""
        return await self.step(mode, unit="line", timeout=timeout)

    async def step_out(self, *, timeout: float | None = None) -> stops.Stop:
        """Runs until the top frame returns. The stop has its `return_value`."""
        return await self.step("out", timeout=timeout)

    async def run_to(
        self,
        place: Place,
        *,
        others: Literal["run", "stay"] | None = None,
        registers: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> stops.Stop:
        """Runs until this thread reaches a place, or something else stops it."""
        params = {"thread": self.id, "others": others, "registers": registers, "timeout": timeout}
        event = await self._session.run("thread.runTo", params | place_params(place), self.id)
        return stops.Stop(self._session, event)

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

    async def force_return(self, value: Assignable | None = None) -> None:
        """Makes its innermost function return at once: a number, or an expression's value."""
        spelt = None if value is None else as_expression(value)
        await self._session.api.call("thread.return", thread=self.id, value=spelt)

    async def call(
        self,
        function: str | int,
        *arguments: Assignable,
        returns: str | None = None,
        timeout: float | None = None,
    ) -> Variable:
        """Has it call a function, and puts it back as it was. It must be suspended.

        An argument is a number, `bytes` for a C string, or a `str` with an expression. `returns`
        is the result's type, for a function without debug information.
        """
        params = {
            "thread": self.id,
            "function": as_expression(function),
            "arguments": [as_expression(argument) for argument in arguments],
            "returns": returns,
            "timeout": timeout,
        }
        result, seq = await self._session.look("thread.call", params)
        return Variable(result, Scope(self._session, self.id, 0, seq))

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
